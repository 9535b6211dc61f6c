"""Showing a sweep's progress on stderr: a bar on a terminal, plain lines elsewhere."""

import shlex
import sys
import textwrap
import threading
import time
from contextlib import suppress
from pathlib import Path

from profcollect.model import Case, Pass
from profcollect.runner.observer import Observer
from profcollect.spec.values import show_case

_LINE_SECONDS = 5.0
_OUTPUT_LINES = 12


class Lines(Observer):
    def __init__(self) -> None:
        self.folder: Path | None = None
        self._lock = threading.Lock()
        self._done = self._total = 0
        self._start: float | None = None
        self._last_line = -_LINE_SECONDS
        self._shown: set[tuple[str, str]] = set()

    def say(self, text: str) -> None:
        with suppress(OSError):  # a closed pipe or a lost terminal must not end a long sweep
            sys.stderr.write(f"{text}\n")

    def close(self) -> None:
        pass

    def started(self, folder: Path, *, resumed: bool) -> None:
        self.folder = folder
        self.say(f"{'Resuming' if resumed else 'Results'}: {folder}")

    def preparing(self, kind: str, command: list[str]) -> None:
        self.say(f"{kind}: {shlex.join(command)}")

    def expect(self, passes: int) -> None:
        with self._lock:
            self._total += passes

    def ran(self) -> None:
        with self._lock:
            self._done += 1

    def time_left(self) -> str:
        now = time.monotonic()
        self._start = self._start or now
        if not self._done:
            return ""
        seconds = round((now - self._start) / self._done * (self._total - self._done))
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"

    def running(self, case: Case, name: str) -> None:
        if (now := time.monotonic()) - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            counts = ", ".join(filter(None, (f"{self._done + 1}/{self._total}", self.time_left())))
            self.say(f"[{counts}] {name}: {show_case(case.target, case.params)}")

    def fault(self, case: Case, result: Pass) -> None:
        self.say(f"{result.status}: {show_case(case.target, case.params)}: {result.cause}")
        # A build's output is the same for every case that it fails.
        if result.output and (result.cause, result.output) not in self._shown:
            self._shown.add((result.cause, result.output))
            self.say(
                textwrap.indent(
                    "\n".join(result.output.splitlines()[-_OUTPUT_LINES:]), "  | ", lambda _: True
                )
            )

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")


class Bar(Lines):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
        from rich.table import Column

        super().__init__()
        self._progress: Progress = Progress(
            BarColumn(bar_width=16),
            MofNCompleteColumn(),
            TextColumn("{task.fields[left]}", style="progress.remaining"),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=Console(stderr=True),
            expand=True,
            transient=True,
            refresh_per_second=2,  # drawing takes processor time from what is being measured
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("", left="")

    def say(self, text: str) -> None:
        with suppress(OSError):
            self._progress.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def close(self) -> None:
        with suppress(OSError):
            self._progress.stop()

    def running(self, case: Case, name: str) -> None:
        description = f"{name}: {show_case(case.target, case.params)}"
        self._progress.update(
            self._task,
            completed=self._done,
            total=self._total,
            description=description,
            left=self.time_left(),
        )
        self._progress.start()


def progress() -> Lines:
    return Bar() if sys.stderr.isatty() else Lines()
