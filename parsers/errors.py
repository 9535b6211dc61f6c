"""The errors of a file that cannot be read as a profile."""

from profcollect.errors import ProfcollectError


class ParseError(ProfcollectError):
    """A file could not be read as a profile."""


class UnknownFormatError(ParseError):
    """A file holds nothing that a known profiler writes."""


class DeviceFileError(UnknownFormatError):
    """A file that describes a GPU for the files beside it, and holds no kernel itself."""


class ProfilerError(ParseError):
    """A file holds a profiler's complaint in place of data. `cause` is a key of `FAILURES`, or `unknown`."""

    def __init__(self, message: str, cause: str = "unknown") -> None:
        super().__init__(message)
        self.cause = cause


class SelectionError(ProfcollectError):
    """Kernels cannot be selected as asked: a bad pattern, or a file that does not tell."""
