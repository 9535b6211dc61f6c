"""Goes once the last importers have moved to errors.py and text.py."""

from profcollect.errors import LineError, UnknownValueError
from profcollect.text import suggest

__all__ = ["LineError", "UnknownValueError", "suggest"]
