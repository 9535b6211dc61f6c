"""What a sweep prints on stderr: its progress, as a bar or as plain lines, and then how its cases ended."""

import shlex
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from profcollect.analysis import axes
from profcollect.cli.options import RESULTS
from profcollect.cli.output import columns
from profcollect.model import FAULTS, Case, Pass, RunData, Status
from profcollect.reports.status import MAX_CAUSES, by_cause, measurement_warning_lines, status_line
from profcollect.runner.attempt import ProgressListener
from profcollect.spec.values import show_case
from profcollect.text import counted, format_value, joined

_LINE_SECONDS = 5.0
_OUTPUT_LINES = 12

_WARNINGS_SHOWN = 6
_STATUS_WORDS: dict[Status, str] = {
    "ok": "passed",
    "invalid": "wrong",
    "failed": "failed",
    "timeout": "timed out",
    "unsupported": "unsupported",
}


class Lines(ProgressListener):
    """Progress as plain lines, for a log."""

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
            counts = joined(", ", f"{self._done + 1}/{self._total}", self.time_left())
            self.say(f"[{counts}] {name}: {show_case(case.target, case.params)}")

    def fault(self, case: Case, result: Pass) -> None:
        self.say(f"{result.status}: {show_case(case.target, case.params)}: {result.cause}")
        # A build's output is the same for every case that it fails.
        if result.output and (result.cause, result.output) not in self._shown:
            self._shown.add((result.cause, result.output))
            self.say("\n".join(f"  | {line}" for line in result.output.splitlines()[-_OUTPUT_LINES:]))

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")


class Bar(Lines):
    """Progress as a bar, for a terminal."""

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
        done, left = self._done, self.time_left()
        self._progress.update(
            self._task, completed=done, total=self._total, description=description, left=left
        )
        self._progress.start()


def progress() -> Lines:
    return Bar() if sys.stderr.isatty() else Lines()


def _validation_table(data: RunData) -> list[str]:
    """The result of `--validate-only`: status counts by target and the first non-numeric axis, and causes."""
    tried = [case for case in data.cases if case.status != "skipped"]
    if not tried:
        return []
    named = [axis for axis in axes.varying(tried, data.axes) if not axes.numeric(axes.values(tried, axis))]
    by = [*axes.varying(tried, [axes.TARGET]), *named[:1]] or [axes.TARGET]
    present = {case.status for case in tried}
    shown = [status for status in _STATUS_WORDS if status in ("ok", "invalid", *present)]
    rows = [[*by, *(_STATUS_WORDS[status] for status in shown)]]
    for place, cases in axes.split(tried, by).items():
        counts = Counter(case.status for case in cases)
        labels = ("" if value is None else format_value(value) for value in place)
        rows.append([*labels, *(f"{counts[status]:,}" for status in shown)])
    checked = [case.status for case in tried if case.status != "unsupported"]
    passed = f"QA: {checked.count('ok'):,} of {counted(len(checked), 'supported case')} passed"
    return ["", columns(rows), "", *_causes(data), passed]


def _causes(data: RunData) -> list[str]:
    """Why cases did not end `ok`, grouped by status and cause."""
    lines: list[str] = []
    tried = [case for case in data.cases if case.status != "skipped"]
    for status in ("unsupported", "timeout", "failed", "invalid"):
        if not (causes := by_cause(tried, status)):
            continue
        lines.append(f"{_STATUS_WORDS[status].capitalize()}:")
        varying = axes.varying(tried, axes.all_axes(data))
        for cause, cases in causes[:MAX_CAUSES]:
            others = f" and {len(cases) - 1:,} more" * (len(cases) > 1)
            lines.append(f"  {axes.case_name(cases[0], varying)}{others}: {cause}")
        if rest := causes[MAX_CAUSES:]:
            lines.append(f"  and {counted(sum(len(cases) for _, cases in rest), 'other case')}")
    return lines


def conclusion(data: RunData, results: Path | None) -> list[str]:
    """The last lines of a command that made a run.

    `results` is the folder to name in the suggested `report` command. It is None for `--validate-only`.
    """
    warnings = Counter(warning for case in data.cases for warning in case.warnings)
    lines = [
        f"warning: {text} ({counted(count, 'case')})" for text, count in warnings.most_common(_WARNINGS_SHOWN)
    ]
    if len(warnings) > _WARNINGS_SHOWN:
        lines.append(f"warning: {len(warnings) - _WARNINGS_SHOWN} more; the report has them all")
    lines += [f"warning: {text}" for text in measurement_warning_lines(data)]
    lines += _validation_table(data) if results is None else _causes(data)
    lines.append(status_line(data))
    if not any(case.status == "ok" for case in data.cases):
        has_figures = any(case.metrics for case in data.cases)
        lines.append(
            "`profcollect show` has the figures that were kept." if has_figures else "Nothing was measured."
        )
    elif results:
        where = "" if results == RESULTS else f" --results {shlex.quote(str(results))}"
        lines.append(f"Next: profcollect report --summary{where}")
    return lines


def exit_status(data: RunData) -> int:
    statuses = {case.status for case in data.cases}
    faults = ("invalid",) if data.search else FAULTS  # a search expects some configurations not to work
    return int("ok" not in statuses or not statuses.isdisjoint(faults) or data.pending > 0)
