"""Finding outside programs and running them for a quick answer, and the user's cache folder.

Measured processes go through the runner instead.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

_HOMES = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "CONDA_PREFIX")
_UNDER_A_HOME = ("bin", "nsight-compute*", "nsight-systems*/bin")
_INSTALLS = {
    "/usr/local": ("cuda/bin", "cuda-*/bin", "NVIDIA-Nsight-Compute*", "cuda*/nsight-compute*"),
    "/opt": ("cuda/bin", "nvidia/nsight-compute/*", "nvidia/nsight-systems*/*/bin", "rocm/bin", "rocm-*/bin"),
}
_PROGRAM_FILES = ("NVIDIA Corporation/Nsight Compute*", "NVIDIA Corporation/Nsight Systems*/target-windows-*")
_SCRIPT_BYTES = 4096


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
    """Run a program and return its output, whatever its exit status. `own_session` hides Ctrl-C from it."""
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


def find_tool(name: str) -> Path | None:
    """The tool on PATH, else under CUDA_HOME or ROCM_PATH, else in the newest of the usual folders."""
    for folder in chain(_folders(), _inside_nsight_compute() if name == "nsys" else ()):
        if (found := shutil.which(name, path=folder)) and not _is_npms(Path(found)):
            return Path(found).absolute()
    return None


def _is_npms(program: Path) -> bool:
    """npm-check-updates installs an `ncu` too: a link into its package, or a script that names it."""
    try:
        with program.open("rb") as file:
            return b"npm-check-updates" in os.fsencode(program.resolve()) + file.read(_SCRIPT_BYTES)
    except OSError:  # a program may be executable and not readable
        return False


def _folders() -> Iterator[str]:
    """The folders to search, in order."""
    yield from os.get_exec_path()
    roots: dict[str, tuple[str, ...]] = {os.environ.get(home, ""): _UNDER_A_HOME for home in _HOMES}
    roots |= _INSTALLS | {os.environ.get("PROGRAMFILES", ""): _PROGRAM_FILES}
    for root, patterns in roots.items():
        for pattern in patterns if root else ():
            yield from map(str, sorted(Path(root).glob(pattern), key=_version, reverse=True))


def _inside_nsight_compute() -> Iterator[str]:
    """Folders that may hold Nsight Compute's own nsys. The `ncu` in a `bin` is only a link or a script."""
    homes = [Path(folder) for folder in _folders() if "nsight" in folder.lower()]
    if ncu := find_tool("ncu"):
        real = ncu.resolve()
        beside = sorted(real.parent.parent.glob("nsight-compute*"), key=_version, reverse=True)
        homes = [*real.parents[:3], *beside, *homes]
    for home in homes:
        yield from map(str, sorted(home.glob("host/target-*")))


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]


@contextmanager
def resting_threads() -> Iterator[None]:
    """Load NumPy or SciPy in here, or their idle threads spin and slow the program being timed."""
    name = "OPENBLAS_THREAD_TIMEOUT"
    was_set = name in os.environ
    os.environ.setdefault(name, "4")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[name]
