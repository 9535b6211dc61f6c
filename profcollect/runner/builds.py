"""Running each setup and build once, and reusing it on a resume while its inputs are unchanged."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from profcollect.kernels.sources import C_SUFFIXES
from profcollect.results.entries import LEFT_DAEMONS, PRODUCT, Begin, Pass
from profcollect.runner.arguments import words
from profcollect.runner.execution import Execution, NotOk
from profcollect.runner.files import MISSING, Dependency, stamp
from profcollect.runner.study import PlannedCase
from profcollect.runner.workbench import Workbench
from profcollect.spec.plan import digest
from profcollect.spec.recipe import Preparation
from profcollect.spec.scope import BUILD_DIR

# These find their own sources, so without `inputs` only running them tells whether anything changed.
_BUILD_TOOLS = frozenset(("bazel", "cargo", "cmake", "gmake", "make", "meson", "ninja", "scons"))
_LOADED_SUFFIXES = frozenset((".so", ".dylib", ".cubin", ".fatbin", ".ptx", ".hsaco", ".co", ".spv"))
_MOST_FILES = 5000
_MADE = "made:"


def prepare_all(bench: Workbench, work: Iterable[PlannedCase]) -> bool:
    """Every setup, then every build, before anything is timed. Returns whether there were any."""
    recipes = [planned.recipe for planned in work if planned.recipe.setup or planned.recipe.build]
    setups = {recipe.setup.id: recipe.setup for recipe in recipes if recipe.setup}
    for setup in setups.values():
        _prepare(bench, setup)
    failed = {result.case for result in outcomes(bench, setups.values()) if result.status != "ok"}
    ready = (recipe.build for recipe in recipes if not (recipe.setup and recipe.setup.id in failed))
    for build in {build.id: build for build in ready if build}.values():
        _prepare(bench, build)
    return bool(recipes)


def _prepare(bench: Workbench, preparation: Preparation) -> None:
    if is_reusable(bench, preparation):
        return
    state, before = bench.state.case(preparation.id), _dependencies(bench, preparation)
    earlier = next(state.results(), None)
    places = bench.places.of_build(preparation).of_pass(preparation.id, f"{bench.attempt}-{preparation.kind}")
    bench.observer.preparing(preparation.kind, places.argv(preparation.steps[0]))
    # Forget the earlier build first, or one killed half-way could pass for it.
    bench.record(state, Begin("begin", preparation.id, {}))
    if preparation.has_folder:
        Path(places.cwd(preparation.cwd) if BUILD_DIR in preparation.cwd else places.build).mkdir(
            parents=True, exist_ok=True
        )
    # A source saved during the build keeps its earlier digest, and so is built again.
    sources = bench.files.digests({name: file for name, file in before.items() if file.certain})
    stamps = {name: stamp(file.path) for name, file in before.items()}
    result = Pass("pass", preparation.id, preparation.kind, "prepare")
    _run(preparation, Execution(bench.launcher, result, places, preparation.env, preparation.cwd))
    bench.files.look_again()
    after = _dependencies(bench, preparation)
    result.files = bench.files.digests(after) | sources
    result.wrote = [
        name for name, file in after.items() if name not in sources and stamp(file.path) != stamps.get(name)
    ]
    made = {str(path.relative_to(places.build)): path for path in islice(_files(places.build), _MOST_FILES)}
    result.files |= {f"{_MADE}{name}": "" for name in made}
    # What the cases depend on: the sources, and the programs and libraries, named in a command or not.
    code = [path for path in made.values() if path.suffix in _LOADED_SUFFIXES or os.access(path, os.X_OK)]
    read = [result.files[name] for name, file in after.items() if file.runnable or name not in result.wrote]
    result.sources[PRODUCT] = digest(read, [bench.files.digest(Dependency(str(path), True)) for path in code])
    if (
        earlier
        and earlier.status == "ok"
        and earlier.sources != result.sources
        and _finds_own_sources(preparation)
    ):
        bench.observer.warn(
            f"{preparation.steps[0][0]} made a new program, so its cases are measured again; "
            "with its sources listed under `inputs`, it runs only when they change"
        )
    bench.record(state, result)


def _run(preparation: Preparation, execution: Execution) -> None:
    ending = None
    try:
        for argv in preparation.steps:
            ended = execution.run(argv, preparation.timeout)
            if ended.left_processes and preparation.kind == "setup":
                execution.result.sources[LEFT_DAEMONS] = "yes"
            if not ended.ok:
                raise NotOk("failed", ended.describe())
    except NotOk as failure:
        ending = NotOk(failure.status, f"{preparation.kind}: {failure.cause}")
    execution.finish(ending)


def outcomes(bench: Workbench, preparations: Iterable[Preparation]) -> list[Pass]:
    """Of those that have run. A build does not, after its setup has failed."""
    return [result for each in preparations for result in bench.state.case(each.id).results()]


def _files(folder: str, ignored: str = "") -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        skipped = ("CMakeFiles", "__pycache__", "node_modules", "site-packages")
        folders[:] = sorted(
            n for n in folders if n[0] != "." and n not in skipped and f"{parent}/{n}" != ignored
        )
        yield from (Path(parent, name) for name in sorted(names))


def _finds_own_sources(preparation: Preparation) -> bool:
    programs = (Path(word.text).name for argv in preparation.steps for word in words(argv) if word.is_program)
    return preparation.kind == "build" and not preparation.inputs and not _BUILD_TOOLS.isdisjoint(programs)


def _dependencies(bench: Workbench, preparation: Preparation) -> dict[str, Dependency]:
    places = bench.places.of_build(preparation)
    found = bench.files.named(
        preparation.steps, preparation.inputs, places.cwd(preparation.cwd), preparation.env, places.real
    )
    is_script = any(file.certain and Path(file.path).suffix in (".sh", ".py") for file in found.values())
    if preparation.kind == "build" and is_script and not preparation.inputs:
        # A script names its sources where we cannot see, so all those beside the spec count.
        for path in islice(_files(places.spec, str(Path(places.run).parents[1])), _MOST_FILES):
            if path.suffix in C_SUFFIXES:
                found.setdefault(str(path.relative_to(places.spec)), Dependency(str(path), True))
    return found


def is_reusable(bench: Workbench, preparation: Preparation) -> bool:
    earlier = next(bench.state.case(preparation.id).results(), None)
    # What a setup started has ended with the attempt.
    if (
        earlier is None
        or earlier.status != "ok"
        or LEFT_DAEMONS in earlier.sources
        or _finds_own_sources(preparation)
    ):
        return False
    files, folder = _dependencies(bench, preparation), Path(bench.places.of_build(preparation).build)
    if any(file.certain and name not in earlier.files for name, file in files.items()):
        return False
    for name, recorded in earlier.files.items():
        if name.startswith(_MADE):
            unchanged = os.path.lexists(folder / name.removeprefix(_MADE))
        else:
            now = bench.files.digest(files[name]) if name in files else MISSING
            # A log may have grown, but a program built outside {build_dir} must still be this one.
            is_log = name in earlier.wrote and now != MISSING and not files[name].runnable
            unchanged = now == recorded or is_log
        if not unchanged:
            return False
    return True
