"""Sweep GPU programs under profilers and report one set of metrics.

Names load on first use, so that importing the parsers loads nothing above them.
"""

from profcollect.version import __version__

# Importing `typing` would lengthen the moment at start-up in which Ctrl-C still gives a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from profcollect.api import Run, load, run
    from profcollect.errors import ProfcollectError
    from profcollect.importing import import_files

__all__ = ["ProfcollectError", "Run", "__version__", "import_files", "load", "run"]

_HOMES = {
    "ProfcollectError": "errors",
    "Run": "api",
    "import_files": "importing",
    "load": "api",
    "run": "api",
}


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
