"""The errors that a user can cause, each with a message fit to print."""

from collections.abc import Iterable
from typing import NamedTuple


class ProfcollectError(Exception):
    """Bad usage or input. The command line prints the message and exits 2."""


class ReportError(ProfcollectError):
    """The report settings cannot be applied to this run."""


class FolderError(ReportError):
    """The report folder cannot be written."""


class Problem(NamedTuple):
    """One mistake in a spec."""

    line: int
    message: str


class SpecError(ProfcollectError):
    """All the mistakes in one spec, one per line."""

    def __init__(self, file: str, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(f"{file}:{line}: {message}" for line, message in self.problems))


class LineError(ValueError):
    """A mistake on a line of a spec. The caller adds its `problem` to the spec, which knows the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(line, message)


class UnknownValueError(LineError):
    """A name has no value. That is a mistake while planning, but under `metrics` only a missing figure."""
