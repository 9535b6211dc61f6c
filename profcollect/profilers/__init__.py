"""One file per profiler, each a subclass of `base.Profiler`. PROFILERS loads them, and plug-ins, by name."""

from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from profcollect.errors import ProfcollectError
from profcollect.profilers.base import Profiler

_ENTRY_POINT = "profcollect.profilers"
# In the order that `auto` runs them: a trace comes before the counters that are scaled by it.
BUILT_IN = {
    "nsys": "profcollect.profilers.nsys:Nsys",
    "torch": "profcollect.profilers.torch:Torch",
    "ncu": "profcollect.profilers.ncu:Ncu",
    "nvprof": "profcollect.profilers.nvprof:Nvprof",
    "rocprof": "profcollect.profilers.rocprof:Rocprof",
    "oclgrind": "profcollect.profilers.oclgrind:Oclgrind",
}


@cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow, and most runs name none

    return {point.name: f"{point.module}:{point.attr or ''}" for point in entry_points(group=_ENTRY_POINT)}


class _Registry(Mapping[str, type[Profiler[Any]]]):
    def __getitem__(self, name: str) -> type[Profiler[Any]]:
        reference = BUILT_IN.get(name) or _plug_ins()[name]
        failure = f"the profiler {name} cannot be loaded from {reference}"
        try:
            found = resolve_name(reference)
        except Exception as error:  # another package's import may raise anything
            raise ProfcollectError(f"{failure}: {error}") from None
        if not (isinstance(found, type) and issubclass(found, Profiler)):
            raise ProfcollectError(f"{failure}: it is no subclass of profcollect.profilers.base.Profiler")
        if missing := sorted({*found.__abstractmethods__, *({"name", "roles"} - set(dir(found)))}):
            raise ProfcollectError(f"{failure}: it lacks {', '.join(missing)}")
        return found

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN or name in _plug_ins()

    def __iter__(self) -> Iterator[str]:
        return iter(BUILT_IN | _plug_ins())

    def __len__(self) -> int:
        return len(BUILT_IN | _plug_ins())


PROFILERS = _Registry()
