"""Profiler files, read into one metrics model.

Names load on first use, so that importing the catalogue or the errors costs no NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from profcollect.errors import ProfcollectError
    from profcollect.parsers.catalogue import CATALOGUE, Metric
    from profcollect.parsers.errors import ParseError, ProfilerError, SelectionError
    from profcollect.parsers.load import parse
    from profcollect.parsers.model import Activity, Record
    from profcollect.parsers.profile import Profile

_HOMES = {
    "catalogue": ("CATALOGUE", "Metric"),
    "errors": ("ParseError", "ProfcollectError", "ProfilerError", "SelectionError"),
    "load": ("parse",),
    "model": ("Activity", "Record"),
    "profile": ("Profile",),
}

__all__ = [
    "CATALOGUE",
    "Activity",
    "Metric",
    "ParseError",
    "ProfcollectError",
    "Profile",
    "ProfilerError",
    "Record",
    "SelectionError",
    "parse",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
