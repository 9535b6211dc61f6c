"""Running each setup and build once, and again when something that could reach it has changed."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from profcollect.model import Pass
from profcollect.results.journal import LEFT_DAEMONS, MADE, PRODUCT, Begin
from profcollect.runner.dependencies import libraries
from profcollect.runner.execution import Execution, NotOk
from profcollect.runner.files import content, is_code
from profcollect.runner.study import PlannedCase
from profcollect.runner.workbench import Workbench
from profcollect.spec.formulas import BUILD_DIR, with_placeholders
from profcollect.spec.plan import COMPILER_VARIABLE, SetupOrBuild, digest
from profcollect.spec.scripts import words_in
from profcollect.text import listing

# Where compilers that are given -MD list their headers, and CMake the libraries that it links.
_LISTS = (".d", "/link.txt", "/build.ninja")


def prepare_all(bench: Workbench, work: Iterable[PlannedCase]) -> bool:
    """Every setup, then every build, before anything is timed. Returns whether any ran."""
    prepared = [planned for planned in work if planned.recipe.setup or planned.recipe.build]
    setups = {setup.id: setup for planned in prepared if (setup := planned.recipe.setup)}
    ran = [_run(bench, setup) for setup in setups.values() if not is_reusable(bench, setup)]
    failed = {result.case for result in outcomes(bench, setups.values()) if result.status != "ok"}
    builds = {
        build.id: (build, recipe.setup)
        for recipe in (planned.recipe for planned in prepared)
        if (build := recipe.build) and not (recipe.setup and recipe.setup.id in failed)
    }
    for advice in (", so they run again", "; if a build writes it, list it under `ignore`"):
        edits = [_run(bench, *pair) for pair in builds.values() if not is_reusable(bench, *pair)]
        ran += edits
        if not any(edits):
            break
        bench.warn(f"{listing(sorted(set().union(*edits)), 3)} changed during the builds{advice}")
    if ran:
        bench.inputs.after_all_builds()
    for build, _ in builds.values():
        _fail_if_overwritten(bench, build)
    for warning in _twins(bench, prepared):
        bench.warn(warning)
    return bool(ran)


def outcomes(bench: Workbench, preparations: Iterable[SetupOrBuild]) -> list[Pass]:
    """Of those that have run. A build does not, after its setup has failed."""
    return [result for each in preparations for result in bench.state.case(each.id).results()]


def products(results: Iterable[Pass]) -> list[tuple[str, str | None]]:
    return [(result.case, result.sources.get(PRODUCT)) for result in results]


def _keys(bench: Workbench, preparation: SetupOrBuild, setup: SetupOrBuild | None) -> dict[str, str]:
    before = products(outcomes(bench, [setup] if setup else []))
    return {preparation.kind: digest(sorted(preparation.env.items()), preparation.inputs, before)}


def is_reusable(bench: Workbench, preparation: SetupOrBuild, setup: SetupOrBuild | None = None) -> bool:
    state = bench.state.case(preparation.id)
    begin, earlier = state.begin, next(state.results(), None)
    if not (begin and earlier and earlier.status == "ok"):
        return False
    if LEFT_DAEMONS in earlier.sources:  # what a setup starts lasts as long as the attempt
        return earlier.sources[LEFT_DAEMONS] == str(bench.attempt)
    is_same = begin.keys == _keys(bench, preparation, setup) and bench.state.is_current(begin)
    return is_same and not any(_lost(bench, preparation, earlier))


def _lost(bench: Workbench, preparation: SetupOrBuild, result: Pass) -> Iterator[str]:
    """The files that it made and that are gone, or hold something else."""
    folder, project = Path(bench.places.of_build(preparation).build), bench.inputs.snapshots.project
    for name, recorded in result.files.items():
        path = folder / name.removeprefix(MADE) if name.startswith(MADE) else project / name
        if content(path) != recorded if recorded else not os.path.lexists(path):
            yield name


def _run(bench: Workbench, preparation: SetupOrBuild, setup: SetupOrBuild | None = None) -> list[str]:
    """Returns the sources that were edited while it ran."""
    state, inputs = bench.state.case(preparation.id), bench.inputs
    # Forget the earlier build first, or one killed half-way could pass for it.
    begin = Begin("begin", preparation.id, _keys(bench, preparation, setup), inputs=inputs.snapshots.id)
    must_compile = preparation.kind == "build" or _has_new_flags(bench, state.begin, begin)
    bench.record(state, begin)
    places = bench.places.of_build(preparation).of_pass(preparation.id, f"{bench.attempt}-{preparation.kind}")
    bench.observer.preparing(preparation.kind, places.argv(preparation.steps[0]))
    folder, cwd = Path(places.build), Path(places.cwd(preparation.cwd))
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
    if preparation.has_folder:
        (cwd if BUILD_DIR in preparation.cwd else folder).mkdir(parents=True, exist_ok=True)
    result = Pass("pass", preparation.id, preparation.kind, "prepare")
    execution = Execution(bench.launcher, result, places, preparation.env, preparation.cwd)
    headers = _run_steps(bench, preparation, execution, cwd, must_compile=must_compile)

    made = {f"{MADE}{path.relative_to(folder)}": path for path in sorted(folder.rglob("*")) if path.is_file()}
    loaded = libraries(map(str, made.values()), cwd, os.environ | places.env(preparation.env))
    written, edited = inputs.after_preparing(headers, loaded)
    # Where a build has a folder, the rest is scratch that the next variant may overwrite.
    kept = (name for name in written if inputs.is_used(name) or not (made or name.endswith((".o", ".a"))))
    made |= {name: inputs.snapshots.project / name for name in kept}
    code = {name: content(path) for name, path in made.items() if is_code(path) or name in written}
    result.files = dict.fromkeys(made, "") | code
    makes_data = preparation.kind == "setup" and LEFT_DAEMONS not in result.sources
    result.sources[PRODUCT] = digest([code[name] for name in code if makes_data or is_code(made[name])])
    if not edited:  # this snapshot has the headers and libraries too
        bench.record(state, replace(begin, inputs=inputs.snapshots.id))
    bench.record(state, result)
    return edited


def _has_new_flags(bench: Workbench, earlier: Begin | None, begin: Begin) -> bool:
    if not earlier:
        return False
    variables = (name[1:] for name in bench.inputs.snapshots.since(earlier.inputs) or () if name[0] == "$")
    return earlier.keys != begin.keys or any(map(COMPILER_VARIABLE.fullmatch, variables))


def _run_steps(
    bench: Workbench, preparation: SetupOrBuild, execution: Execution, cwd: Path, *, must_compile: bool
) -> list[str]:
    """Returns the files that compilers say they have read."""
    places, ending = execution.places, None
    words = [word for step in preparation.steps for text in step for word in words_in(text)]
    folders = [cwd, *filter(os.path.isdir, (cwd / places.real(word.removeprefix("-C")) for word in words))]
    # gcc ends the name of its list at the first space.
    with tempfile.TemporaryDirectory(dir=None if " " in places.run else places.run) as scratch:
        listed = Path(scratch, "headers.d")
        env = {
            "SUNPRO_DEPENDENCIES": str(listed),
            "CCACHE_DISABLE": "1",  # given that variable, ccache 4.7 writes no object and reports success
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(listed),
        }
        is_cmake = "cmake" in words or any((folder / "CMakeCache.txt").exists() for folder in folders)
        if must_compile and not (is_cmake or "clean" in words) and bench.inputs.has_built_files():
            env |= _forcing_make(Path(scratch), os.environ | places.env(preparation.env))
        try:
            for argv in preparation.steps:
                ended = execution.run(argv, preparation.timeout, env=env)
                if ended.left_processes and preparation.kind == "setup":
                    execution.result.sources[LEFT_DAEMONS] = str(bench.attempt)
                if not ended.ok:
                    raise NotOk("failed", ended.describe())
        except NotOk as failure:
            ending = NotOk(failure.status, f"{preparation.kind}: {failure.cause}")
        own = (path for path in Path(places.build).rglob("*") if str(path).endswith(_LISTS))
        text = ""
        for path in filter(Path.is_file, (listed, *own, *bench.inputs.new_lists(_LISTS))):
            with suppress(OSError):
                text += f"{os.fsdecode(path.read_bytes())}\n"
    # Ours hold values from the shell, which are never stored.
    execution.result.env = places.env(preparation.env) | ({"MAKEFLAGS": "-B"} if "MAKEFLAGS" in env else {})
    execution.finish(ending)
    names = {name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", text)}.union(text.splitlines())
    return [
        path for path in {str(folder / name) for name in names for folder in folders} if os.path.isfile(path)
    ]


def _forcing_make(scratch: Path, env: dict[str, str]) -> dict[str, str]:
    """make goes by the times of files and not by its variables, so it would keep another variant's objects.

    Under -B it runs every rule, and the usual one that makes a folder must not fail.
    """
    (scratch / "mkdir").write_text(
        f'#!/bin/sh\nexec {shlex.quote(shutil.which("mkdir") or "/bin/mkdir")} -p "$@"\n'
    )
    (scratch / "mkdir").chmod(0o700)
    flags = re.sub(r"^(?=[A-Za-z]+( |$))", "-", env.get("MAKEFLAGS", ""))  # make's own have no first dash
    return {"MAKEFLAGS": f"-B {flags}".strip(), "PATH": f"{scratch}{os.pathsep}{env.get('PATH', os.defpath)}"}


def _fail_if_overwritten(bench: Workbench, build: SetupOrBuild) -> None:
    """Such as a library that each variant makes among the sources, where the last one's would serve all."""
    for result in outcomes(bench, [build] if build.has_folder else []):
        shared = replace(
            result, files={n: code for n, code in result.files.items() if not n.startswith(MADE)}
        )
        if result.status == "ok" and (name := next(_lost(bench, build, shared), None)):
            cause = (
                f"build: another build has overwritten {name}, which this one needs; put it in {{build_dir}}"
            )
            bench.record(bench.state.case(build.id), replace(result, status="failed", cause=cause))


def _twins(bench: Workbench, work: list[PlannedCase]) -> Iterator[str]:
    """A warning, if builds of one target or of make should differ and made the same program to the byte."""
    by_code: dict[object, dict[str, list[str]]] = {}
    for target, build in {b.id: (p.case.target, b) for p in work if (b := p.recipe.build)}.values():
        flags = [f"{name}={value}" for name, value in build.env.items() if COMPILER_VARIABLE.fullmatch(name)]
        words = [
            with_placeholders(word) for word in (*flags, *(word for step in build.steps for word in step))
        ]
        for result in outcomes(bench, [build]):
            if result.status == "ok" and any(
                code for name, code in result.files.items() if name.startswith(MADE)
            ):
                family = "" if {"make", "cmake"}.intersection(words) else target
                by_code.setdefault((family, result.sources[PRODUCT]), {})[str(words)] = words
    if groups := [list(same.values()) for same in by_code.values() if len(same) > 1]:
        first, second = groups[0][:2]
        own = [
            shlex.join(word for word in a if word not in b) or "the rest alone"
            for a, b in ((first, second), (second, first))
        ]
        others = sum(map(len, groups)) - 2
        yield (
            f"the builds with {own[0]} and with {own[1]} made the same program"
            f"{f', and {others} more have a twin too' * bool(others)}, so their cases run the same code. "
            "If that setting should matter, check that the build and the source use it"
        )
