"""Running a probe's commands behind a launcher, such as srun, which may first wait in a cluster's queue."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from profcollect.tools import NoAnswer

_WARN_AFTER_SECONDS = 5.0
_ENDING_SECONDS = 2
_END = "profcollect-exit-status"
# Every task of srun gets the input; one answer is enough.
_SHELL = ["sh", "-c", '[ "${SLURM_PROCID:-0}" = 0 ] && exec sh; exec cat >/dev/null']


@dataclass
class Probing:
    """What the probes of one run share."""

    warn: Callable[[str], None]
    sleep: Callable[[float], None] = time.sleep
    """Raises KeyboardInterrupt when the run is stopped, which a worker's thread would not notice."""
    answers: dict[tuple[str, ...], tuple[str, bool]] = field(default_factory=dict)
    """Cached by command, so that the next target's probe does not wait in the queue again."""


class LauncherSession(ExitStack):
    """Runs commands behind a launcher. Each srun would queue anew, so one shell behind it runs them all."""

    def __init__(self, launcher: Sequence[str], seconds: float, probing: Probing) -> None:
        super().__init__()
        self._launcher, self._seconds, self._probing = launcher, seconds, probing
        self._is_srun = any(Path(word).name == "srun" for word in launcher)
        # Not behind other launchers: sudo may allow the tool alone, and a container may have no shell.
        self._may_use_shell = self._is_srun
        self._process: subprocess.Popen[bytes] | None = None
        self._has_warned = False

    def ask(self, argv: Sequence[str]) -> tuple[str, bool]:
        """What the tool printed, and whether it succeeded."""
        command, answers = (*self._launcher, *argv), self._probing.answers
        if command not in answers:
            answers[command] = self._ask(argv)
        return answers[command]

    def _ask(self, argv: Sequence[str]) -> tuple[str, bool]:
        if self._may_use_shell:
            shell = self._process or self._start(_SHELL, subprocess.PIPE)
            assert shell.stdin
            with suppress(BrokenPipeError):
                shell.stdin.write(os.fsencode(f"{shlex.join(argv)} </dev/null 2>&1; echo {_END} $?\n"))
            text, status = self._answer(shell)
            if status is not None:
                return text, status == 0
            self._may_use_shell = False  # it ended without an answer
        process = self._start(argv, subprocess.DEVNULL)
        return self._answer(process)[0], process.returncode == 0

    def _start(self, argv: Sequence[str], stdin: int) -> subprocess.Popen[bytes]:
        self._output = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._bytes_read = 0
        try:
            self._process = subprocess.Popen(
                [*self._launcher, *argv],
                bufsize=0,
                stdin=stdin,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env=os.environ | {"LC_ALL": "C"},
            )
        except OSError as error:
            raise NoAnswer(f"cannot run {self._launcher[0]}: {error.strerror}") from None
        self.callback(_end, self._process)
        return self._process

    def _answer(self, process: subprocess.Popen[bytes]) -> tuple[str, int | None]:
        """The process's new output, and the command's exit status if the shell printed one."""
        start = time.monotonic()
        while True:
            has_ended, file = process.poll() is not None, self._output.fileno()
            unread = os.pread(file, os.fstat(file).st_size, self._bytes_read)
            text = unread.decode(errors="replace")
            if (found := re.search(rf"{_END} (\d+)\n", text)) or has_ended:
                self._bytes_read += len(unread)
                return (text[: found.start()], int(found[1])) if found else (text, None)
            waited, limit = time.monotonic() - start, f"the spec's `timeout` of {self._seconds:g} s"
            if waited > self._seconds:
                raise NoAnswer(self._delay_message(f"gave no answer in {limit}"))
            if waited > _WARN_AFTER_SECONDS and not self._has_warned:
                self._has_warned = True
                self._probing.warn(self._delay_message(f"is slow to answer, and is given {limit}"))
            self._probing.sleep(0.02)

    def _delay_message(self, what: str) -> str:
        if self._is_srun and not self._bytes_read:
            what += (
                ". srun waits in Slurm's queue until a node is free, and does so again for every pass; "
                "run profcollect inside `salloc`, or use --slurm in place of the launcher"
            )
        return f"`{shlex.join(self._launcher)}` {what}"


def _end(process: subprocess.Popen[bytes]) -> None:
    """End it gently first: a killed srun leaves its job in the queue, or on the GPU that a pass needs."""
    if process.stdin:
        process.stdin.close()
    for stop in (process.poll, process.terminate, process.kill):
        with suppress(subprocess.TimeoutExpired, PermissionError):
            stop()
            process.wait(_ENDING_SECONDS)
