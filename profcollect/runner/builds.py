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
from profcollect.results.journal import Begin
from profcollect.runner.context import RunContext
from profcollect.runner.dependencies import libraries
from profcollect.runner.execution import Execution, PassError
from profcollect.runner.plan import PlannedCase
from profcollect.runner.process import Launcher
from profcollect.runner.snapshots import content, is_code
from profcollect.spec.formulas import BUILD_DIR, with_placeholders
from profcollect.spec.plan import COMPILER_VARIABLE, SetupOrBuild, digest
from profcollect.spec.scripts import words_in
from profcollect.text import listing

# Where compilers that are given -MD list their headers, and CMake the libraries that it links.
_LISTS = (".d", "/link.txt", "/build.ninja")


def prepare_all(context: RunContext, work: Iterable[PlannedCase]) -> None:
    """Every setup, then every build, before anything is timed."""
    # A setup may start a server for the cases, and a build a compiler's cache.
    context = replace(context, launcher=Launcher(f"{context.token}.builds", context.stop, keeps_daemons=True))
    prepared = [planned for planned in work if planned.recipe.setup or planned.recipe.build]
    setups = {setup.id: setup for planned in prepared if (setup := planned.recipe.setup)}
    ran = [_run(context, setup) for setup in setups.values() if not is_reusable(context, setup)]
    failed = {result.case for result in outcomes(context, setups.values()) if result.status != "ok"}
    builds = {
        build.id: (build, recipe.setup)
        for recipe in (planned.recipe for planned in prepared)
        if (build := recipe.build) and not (recipe.setup and recipe.setup.id in failed)
    }
    for advice in (", so they run again", "; if a build writes it, list it under `ignore`"):
        edits = [_run(context, *pair) for pair in builds.values() if not is_reusable(context, *pair)]
        ran += edits
        if not any(edits):
            break
        context.warn(f"{listing(sorted(set().union(*edits)), 3)} changed during the builds{advice}")
    if ran:
        context.inputs.after_all_builds()
    for build, _ in builds.values():
        _fail_if_overwritten(context, build)
    for warning in _twins(context, prepared):
        context.warn(warning)


def outcomes(context: RunContext, preparations: Iterable[SetupOrBuild]) -> list[Pass]:
    """Of those that have run. A build does not, after its setup has failed."""
    return [result for each in preparations for result in context.state.case(each.id).results()]


def products(results: Iterable[Pass]) -> list[tuple[str, str | None]]:
    return [(result.case, result.code_digest) for result in results]


def _keys(context: RunContext, preparation: SetupOrBuild, setup: SetupOrBuild | None) -> dict[str, str]:
    before = products(outcomes(context, [setup] if setup else []))
    return {preparation.kind: digest(sorted(preparation.env.items()), preparation.inputs, before)}


def is_reusable(context: RunContext, preparation: SetupOrBuild, setup: SetupOrBuild | None = None) -> bool:
    state = context.state.case(preparation.id)
    begin, earlier = state.begin, next(state.results(), None)
    if not (begin and earlier and earlier.status == "ok"):
        return False
    if earlier.left_daemons:  # what a setup starts lasts as long as the attempt
        return preparation.id in context.prepared
    is_same = begin.keys == _keys(context, preparation, setup) and context.state.is_current(begin)
    return is_same and not any(_lost(context, preparation, earlier))


def _lost(context: RunContext, preparation: SetupOrBuild, result: Pass) -> Iterator[str]:
    """The files that it made and that are gone, or hold something else."""
    folder, project = Path(context.folders.of_build(preparation).build), context.inputs.snapshots.project
    for parent, files in ((folder, result.build_dir_files), (project, result.files)):
        for name, recorded in files.items():
            if content(parent / name) != recorded if recorded else not os.path.lexists(parent / name):
                yield name


def _run(context: RunContext, preparation: SetupOrBuild, setup: SetupOrBuild | None = None) -> list[str]:
    """Returns the sources that were edited while it ran."""
    state, inputs = context.state.case(preparation.id), context.inputs
    # Forget the earlier build first, or one killed half-way could pass for it.
    begin = Begin("begin", preparation.id, _keys(context, preparation, setup), inputs=inputs.snapshots.id)
    must_compile = preparation.kind == "build" or _has_new_flags(context, state.begin, begin)
    context.record(state, begin)
    context.prepared.add(preparation.id)
    folders = context.folders.of_build(preparation).of_pass(
        preparation.id, f"{context.attempt.number}-{preparation.kind}"
    )
    context.progress.preparing(preparation.kind, folders.argv(preparation.steps[0]))
    folder, cwd = Path(folders.build), Path(folders.cwd(preparation.cwd))
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
    if preparation.has_folder:
        (cwd if BUILD_DIR in preparation.cwd else folder).mkdir(parents=True, exist_ok=True)
    result = Pass("pass", preparation.id, preparation.kind, "prepare")
    execution = Execution(context.launcher, result, folders, preparation.env, preparation.cwd)
    headers = _run_steps(context, preparation, execution, cwd, must_compile=must_compile)

    made = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}
    loaded = libraries(map(str, made.values()), cwd, os.environ | folders.env(preparation.env))
    written, edited = inputs.after_preparing(headers, loaded)
    # Where a build has a folder, the rest is scratch that the next variant may overwrite.
    kept = (name for name in written if inputs.is_used(name) or not (made or name.endswith((".o", ".a"))))
    project = inputs.snapshots.project
    result.build_dir_files = {name: content(path) if is_code(path) else "" for name, path in made.items()}
    result.files = {name: content(project / name) for name in kept}
    makes_data = preparation.kind == "setup" and not result.left_daemons
    outside = (code for name, code in result.files.items() if makes_data or is_code(project / name))
    result.code_digest = digest([*filter(None, result.build_dir_files.values()), *outside])
    if not edited:  # this snapshot has the headers and libraries too
        context.record(state, replace(begin, inputs=inputs.snapshots.id))
    context.record(state, result)
    return edited


def _has_new_flags(context: RunContext, earlier: Begin | None, begin: Begin) -> bool:
    if not earlier:
        return False
    variables = (name[1:] for name in context.inputs.snapshots.since(earlier.inputs) or () if name[0] == "$")
    return earlier.keys != begin.keys or any(map(COMPILER_VARIABLE.fullmatch, variables))


def _run_steps(
    context: RunContext, preparation: SetupOrBuild, execution: Execution, cwd: Path, *, must_compile: bool
) -> list[str]:
    """Returns the files that compilers say they have read."""
    folders, ending = execution.folders, None
    words = [word for step in preparation.steps for text in step for word in words_in(text)]
    places = [cwd, *filter(os.path.isdir, (cwd / folders.real(word.removeprefix("-C")) for word in words))]
    # gcc ends the name of its list at the first space.
    with tempfile.TemporaryDirectory(dir=None if " " in folders.run else folders.run) as scratch:
        listed = Path(scratch, "headers.d")
        env = {
            "SUNPRO_DEPENDENCIES": str(listed),
            "CCACHE_DISABLE": "1",  # given that variable, ccache 4.7 writes no object and reports success
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(listed),
        }
        is_cmake = "cmake" in words or any((folder / "CMakeCache.txt").exists() for folder in places)
        if must_compile and not (is_cmake or "clean" in words) and context.inputs.has_built_files():
            env |= _forcing_make(Path(scratch), os.environ | folders.env(preparation.env))
        try:
            for argv in preparation.steps:
                ended = execution.run(argv, preparation.timeout, env=env)
                if ended.left_processes and preparation.kind == "setup":
                    execution.result.left_daemons = True
                if not ended.ok:
                    raise PassError("failed", ended.describe())
        except PassError as failure:
            ending = PassError(failure.status, f"{preparation.kind}: {failure.cause}")
        own = (path for path in Path(folders.build).rglob("*") if str(path).endswith(_LISTS))
        text = ""
        for path in filter(Path.is_file, (listed, *own, *context.inputs.new_lists(_LISTS))):
            with suppress(OSError):
                text += f"{os.fsdecode(path.read_bytes())}\n"
    # Ours hold values from the shell, which are never stored.
    execution.result.env = folders.env(preparation.env) | ({"MAKEFLAGS": "-B"} if "MAKEFLAGS" in env else {})
    execution.finish(ending)
    names = {name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", text)}.union(text.splitlines())
    return [
        path for path in {str(folder / name) for name in names for folder in places} if os.path.isfile(path)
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


def _fail_if_overwritten(context: RunContext, build: SetupOrBuild) -> None:
    """Such as a library that each variant makes among the sources, where the last one's would serve all."""
    for result in outcomes(context, [build] if build.has_folder else []):
        shared = replace(result, build_dir_files={})
        if result.status == "ok" and (name := next(_lost(context, build, shared), None)):
            cause = (
                f"build: another build has overwritten {name}, which this one needs; put it in {{build_dir}}"
            )
            context.record(context.state.case(build.id), replace(result, status="failed", cause=cause))


def _twins(context: RunContext, work: list[PlannedCase]) -> Iterator[str]:
    """A warning, if builds of one target or of make should differ and made the same program to the byte."""
    by_code: dict[object, dict[str, list[str]]] = {}
    for target, build in {b.id: (p.case.target, b) for p in work if (b := p.recipe.build)}.values():
        flags = [f"{name}={value}" for name, value in build.env.items() if COMPILER_VARIABLE.fullmatch(name)]
        words = [
            with_placeholders(word) for word in (*flags, *(word for step in build.steps for word in step))
        ]
        for result in outcomes(context, [build]):
            if result.status == "ok" and any(result.build_dir_files.values()):
                family = "" if {"make", "cmake"}.intersection(words) else target
                by_code.setdefault((family, result.code_digest), {})[str(words)] = words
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
