"""The keys that choose profilers and kernels: `profilers` and `kernels`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from profcollect.spec.fields import Formulas, Model, Regexes, Text, Words, doc


class ProfilerSettings(Model):
    """What every profiler takes. Each profiler's own model adds to it."""

    where: Formulas = doc("Conditions that a case must meet to be profiled.", [])
    path: Text | None = doc("The tool's executable, where it is not found by itself.")
    args: Words = doc("More arguments for the tool.", [])
    launcher: Words = doc("A prefix such as sudo, srun or a container's command.", [])


class ProfilerUse(Model):
    """A profiler's name, and settings that only the profiler can check."""

    model_config = ConfigDict(extra="allow")

    name: Text

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class Profilers(Model):
    auto: bool = True
    uses: list[ProfilerUse] = Field(default_factory=list)
    """The profilers named, or with `auto`, the settings of those that it may pick."""


def _use(entry: object) -> object:
    if isinstance(entry, dict) and "name" not in entry:
        if len(entry) != 1:
            raise ValueError(
                "write each profiler as `- ncu` or `- ncu: {settings}`, settings indented under it"
            )
        ((name, settings),) = entry.items()
        if not isinstance(settings, dict | None):
            raise ValueError(f"the settings of {name} must be a mapping")
        return {"name": name, **(settings or {})}
    return entry if isinstance(entry, dict) else {"name": entry}


def _expand(value: object) -> object:
    if value in ("auto", ["auto"]):
        return {}
    if isinstance(value, dict):
        chosen = value["auto"] if list(value) == ["auto"] else value
        if not isinstance(chosen, dict):
            raise ValueError("`auto` takes a mapping of profiler names to their settings")
        return {"auto": chosen is not value, "uses": [_use({name: chosen[name]}) for name in chosen]}
    entries = value if isinstance(value, list) else [] if value == "none" else [value]
    return {"auto": False, "uses": [_use(entry) for entry in entries]}


# `profcollect schema` fills in the installed profilers.
PROFILERS_MARKER = "profilers"
ProfilersKey = Annotated[Profilers, BeforeValidator(_expand), WithJsonSchema({"$comment": PROFILERS_MARKER})]


class KernelChoice(Model):
    """Which kernels count."""

    include: Regexes = doc("Regular expressions, one of which must occur in a kernel's name.", [])
    exclude: Regexes = doc("Regular expressions of kernels to leave out.", [])
    nvtx: Text | None = doc("Only launches inside this NVTX range.")
    grid: Annotated[Formulas, Field(max_length=3)] = doc(
        "Only launches with this many blocks, in all or along each axis.", []
    )
    skip: Annotated[int, Field(ge=0)] = doc("Leave out the first launches of each kernel.", 0)

    @property
    def blocks(self) -> tuple[int, ...]:
        """`grid`, once a case's parameters have been filled in."""
        return tuple(int(size.text) for size in self.grid)
