"""Signs that builds which should differ have made the same code.

make goes by the times of files and not by its variables, so an object left among the sources serves them all.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from profcollect.reports.text import listing
from profcollect.results.entries import Pass
from profcollect.runner.build_inputs import code_made, files_nearby, source_folders, tools_of
from profcollect.runner.files import Stamp, readable, stamp
from profcollect.runner.workbench import Workbench
from profcollect.spec.recipe import Preparation

_REMEDY = "have the makefile write everything into {build_dir}, or use make -B"


def object_files(bench: Workbench, build: Preparation) -> dict[Path, Stamp | None]:
    """Those among a make build's sources, as they are now."""
    if tools_of(build).isdisjoint(("make", "gmake")):
        return {}
    nearby = files_nearby(source_folders(bench, build))
    return {path: stamp(str(path)) for path in nearby if path.suffix == ".o"}


def with_own_variables(builds: Iterable[Preparation]) -> set[str]:
    """The ids of the builds by a build tool, if they differ in variables and not just in their goals."""
    variables = {
        build.id: frozenset(word for word in _all_words(build) if "=" in word)
        for build in builds
        if tools_of(build)
    }
    return set(variables) if len(set(variables.values())) > 1 else set()


def reused_objects(before: Mapping[Path, Stamp | None], *, varies: bool) -> list[str]:
    """A warning, if a variant's build has left any of `object_files` as it was, or an edit all of them."""
    kept = [str(path) for path, earlier in before.items() if stamp(str(path)) == earlier]
    if not kept or not (varies or len(kept) == len(before)):
        return []
    when = (
        "for each variant, which may thus run another's code" if varies else "after an edit that it may need"
    )
    return [f"make did not compile {listing(kept, 3)} again {when}; {_REMEDY}"]


def twins(builds: Iterable[tuple[Preparation, Pass]]) -> Iterator[str]:
    """Warnings about those of these differing builds whose programs are the same to the byte."""
    by_code: dict[object, list[Preparation]] = {}
    for build, result in builds:
        code = tuple(code_made(result).items())
        if code and result.status == "ok":
            by_code.setdefault(code, []).append(build)
    groups = [same for same in by_code.values() if len(same) > 1]
    if groups:
        first, second = groups[0][:2]
        remedy = f"check that the source uses it{f'; {_REMEDY}' if tools_of(first) else ''}"
        others = sum(map(len, groups)) - 2
        yield (
            f"the builds with {_own_words(first, second)} and with {_own_words(second, first)} made the same "
            f"program{f', and {others} more have a twin too' * bool(others)}, "
            "so their cases run the same code. "
            f"If that setting should matter, {remedy}"
        )


def _all_words(build: Preparation) -> list[str]:
    variables = (f"{name}={value}" for name, value in build.env.items())
    return [readable(word) for word in (*variables, *(word for argv in build.steps for word in argv))]


def _own_words(build: Preparation, other: Preparation) -> str:
    theirs = _all_words(other)
    return shlex.join(word for word in _all_words(build) if word not in theirs) or "the rest alone"
