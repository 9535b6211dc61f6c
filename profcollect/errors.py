"""The errors that a user can cause, each with a message fit to print."""


class ProfcollectError(Exception):
    """Bad usage or input. The command line prints the message and exits 2."""


class ReportError(ProfcollectError):
    """The report settings cannot be applied to this run."""


class FolderError(ReportError):
    """The report folder cannot be written."""
