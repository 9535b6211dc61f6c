"""The number of launches behind a kernel's summary."""

from profcollect.parsers.model import Record


def calls(record: Record) -> float:
    return record.calls
