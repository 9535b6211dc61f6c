"""Running outside programs for a quick answer, and the user's cache folder.

Measured processes go through the runner instead.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class NoAnswer(Exception):
    """The program could not be started, or ran out of time."""


class Answer(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def ok(self) -> bool:
        return self.status == 0


def ask(
    argv: Sequence[str],
    seconds: float,
    env: Mapping[str, str] | None = None,
    *,
    own_session: bool = False,
    cwd: Path | None = None,
) -> Answer:
    """Run a program and return its output, whatever its exit status. `own_session` keeps Ctrl-C from reaching it."""
    try:
        done = subprocess.run(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            start_new_session=own_session,
        )
    except OSError as error:
        raise NoAnswer(f"cannot run {argv[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{' '.join(argv)} gave no answer in {seconds:g} s") from None
    return Answer(done.returncode, done.stdout, done.stderr)


def cache_folder() -> Path | None:
    """profcollect's folder in the user's cache, which may not exist yet. None if the user has no home."""
    try:
        root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    except RuntimeError:
        return None
    return Path(root, "profcollect")
