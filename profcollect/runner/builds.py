"""Runs each setup and build once, and again when something that could affect it has changed."""

import os
import re
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from profcollect.model import Pass
from profcollect.parsers.resources import PTXAS_LINE, read_ptxas
from profcollect.results.journal import Begin
from profcollect.runner.build_tools import BuildTools
from profcollect.runner.capture import Watch
from profcollect.runner.compile_only import amd_kernels, demangled
from profcollect.runner.context import RunContext
from profcollect.runner.dependencies import libraries, usable_cores
from profcollect.runner.execution import Execution, PassError
from profcollect.runner.plan import PlannedCase
from profcollect.runner.process import Launcher, end_tree, in_threads
from profcollect.runner.snapshots import content, file_stamp, is_code
from profcollect.spec.formulas import BUILD_DIR, with_placeholders
from profcollect.spec.plan import COMPILER_VARIABLE, SetupOrBuild, digest
from profcollect.text import listing

# Where compilers that are given -MD list their headers, and CMake the libraries that it links.
_DEPENDENCY_FILES = (".d", "/link.txt", "/build.ninja")
_MOST_AT_ONCE = 8  # since one nvcc can take gigabytes
_BUILDS_PER_CORE = 4  # between two recordings of results, which bounds what a kill can lose


def prepare_all(context: RunContext, work: Iterable[PlannedCase]) -> None:
    """Run every setup and then every build that cannot be reused, before anything is timed."""
    prepared = [planned for planned in work if planned.recipe.setup or planned.recipe.build]
    setups = {setup.id: setup for planned in prepared if (setup := planned.recipe.setup)}
    for advice in (", so they run again", "; if a build writes it, list it under `ignore`"):
        _stop_outdated_servers(context, setups.values())
        for setup in setups.values():
            if not is_reusable(context, setup):
                _Preparing(context, setup).run().finish()
        failed = {result.case for result in outcomes(context, setups.values()) if result.status != "ok"}
        builds = {
            build.id: (build, recipe.setup)
            for recipe in (planned.recipe for planned in prepared)
            if (build := recipe.build) and not (recipe.setup and recipe.setup.id in failed)
        }
        edits = _run_builds(context, builds.values())
        if not any(edits):
            break
        context.warn(f"{listing(sorted(set().union(*edits)), 3)} changed during the builds{advice}")
    if context.prepared:
        context.inputs.after_all_builds()
    _fail_overwritten(context, setups.values())
    _fail_overwritten(context, [build for build, _ in builds.values()])
    for warning in _identical_builds(context, prepared):
        context.warn(warning)


def _token(context: RunContext) -> str:
    return f"{context.token}.builds"


def _stop_outdated_servers(context: RunContext, setups: Iterable[SetupOrBuild]) -> None:
    """A server has read its files once, and would go on serving them after an edit."""
    started = [setup for setup in setups if setup.id in context.prepared]
    servers = [setup for setup in started if any(each.left_daemons for each in outcomes(context, [setup]))]
    if not all(is_reusable(context, server) for server in servers):
        end_tree(_token(context))
        context.prepared.difference_update(server.id for server in servers)


def outcomes(context: RunContext, preparations: Iterable[SetupOrBuild]) -> list[Pass]:
    """The results of those that have run. A build does not run if its setup has failed."""
    return [result for each in preparations for result in context.state.case(each.id).results()]


def products(results: Iterable[Pass]) -> list[tuple[str, str | None]]:
    return [(result.case, result.code_digest) for result in results]


def _keys(context: RunContext, preparation: SetupOrBuild, setup: SetupOrBuild | None) -> dict[str, str]:
    before = products(outcomes(context, [setup] if setup else []))
    return {preparation.kind: digest(sorted(preparation.env.items()), preparation.inputs, before)}


def is_reusable(context: RunContext, preparation: SetupOrBuild, setup: SetupOrBuild | None = None) -> bool:
    state = context.state.case(preparation.id)
    begin, earlier = state.begin, next(state.results(), None)
    if not (begin and earlier):
        return False
    if begin.keys != _keys(context, preparation, setup) or not context.state.is_current(begin):
        return False
    # A server ends with the attempt that started it, and a failure is tried again by the next attempt.
    if earlier.left_daemons or earlier.status != "ok":
        return preparation.id in context.prepared
    folder, project = Path(context.folders.of_build(preparation).build), context.inputs.snapshots.project
    return not (any(_altered(folder, earlier.build_dir_files)) or any(_altered(project, earlier.files)))


def _altered(folder: Path, digests: dict[str, str]) -> Iterator[str]:
    """The files that are gone or have other contents. One without a digest only has to exist."""
    for name, recorded in digests.items():
        if content(folder / name) != recorded if recorded else not os.path.lexists(folder / name):
            yield name


def _run_builds(
    context: RunContext, builds: Iterable[tuple[SetupOrBuild, SetupOrBuild | None]]
) -> list[list[str]]:
    """Returns, for each build, the sources that were edited meanwhile.

    A build's variants run side by side once one of them is seen to write only into its {build_dir}.
    """
    edits, isolated = [], set[str]()
    together: list[tuple[SetupOrBuild, SetupOrBuild | None]] = []
    for build, setup in builds:
        if is_reusable(context, build, setup):
            continue
        if build.family in isolated:
            together.append((build, setup))
            continue
        preparing = _Preparing(context, build, setup)
        before = preparing.folder_stamps()
        edits.append(preparing.run().finish())
        if preparing.is_isolated and before == preparing.folder_stamps():
            isolated.add(build.family)
    width = min(usable_cores(), _MOST_AT_ONCE)
    for start in range(0, len(together), _BUILDS_PER_CORE * width):
        some = [_Preparing(context, *pair) for pair in together[start : start + _BUILDS_PER_CORE * width]]
        in_threads([each.run for each in some], context.stop, width)
        found = [each.finish() for each in some]
        if any(found):  # an edit shows only once, and may have reached any of them
            for each in some:
                each.forget()
        edits += found
    return edits


class _Preparing:
    """One setup or build, from forgetting its last result to recording the new one."""

    def __init__(
        self, context: RunContext, preparation: SetupOrBuild, setup: SetupOrBuild | None = None
    ) -> None:
        self._context, self._preparation = context, preparation
        self._state, inputs = context.state.case(preparation.id), context.inputs
        # Forget the earlier build first, or one killed half-way could pass for it.
        self._begin = Begin(
            "begin", preparation.id, _keys(context, preparation, setup), inputs=inputs.snapshots.id
        )
        context.record(self._state, self._begin)
        context.prepared.add(preparation.id)
        folders = context.folders.of_build(preparation).of_pass(
            preparation.id, f"{preparation.kind}-{os.urandom(3).hex()}"
        )
        context.progress.preparing(
            preparation.kind, [with_placeholders(word) for word in preparation.steps[0]]
        )
        self._folder, self._cwd = Path(folders.build), Path(folders.cwd(preparation.cwd))
        if self._folder.is_symlink():
            self._folder.unlink()
        shutil.rmtree(self._folder, ignore_errors=True)
        if preparation.has_folder:
            (self._cwd if BUILD_DIR in preparation.cwd else self._folder).mkdir(parents=True, exist_ok=True)
        # A setup may start a server for the cases, and a build a compiler's cache.
        launcher = Launcher(f"{_token(context)}.{preparation.id}", context.stop, keeps_daemons=True)
        result = Pass("pass", preparation.id, preparation.kind, "prepare")
        self._execution = Execution(launcher, result, folders, preparation.env, preparation.cwd)
        plan = context.attempt.plan
        self._tools = BuildTools(
            preparation, folders, inputs, plan.spec.folder, whole=plan.options.compile_only
        )
        self._ptxas: list[str] | None = [] if plan.options.compile_only else None
        """With --compile-only, what ptxas has printed about the kernels."""
        self._failure: PassError | None = None
        self._headers: set[str] = set()
        self.is_isolated = False
        """After `finish`: it worked, and is not known to have written outside its {build_dir}."""

    def forget(self) -> None:
        self._context.record(self._state, self._begin)

    def folder_stamps(self) -> dict[str, str]:
        """These change if it writes a scratch file among the sources, even one that it removes again."""
        files = self._context.inputs.snapshots
        folders = {os.path.dirname(name) for name in files.stamps if not os.path.isabs(name)}
        paths = {*(str(files.project / name) for name in folders), *map(str, self._tools.folders)}
        return {path: file_stamp(path) for path in paths if not path.startswith(self._execution.folders.run)}

    def run(self) -> "_Preparing":
        """Only this may be called from several threads."""
        self._failure, self._headers = _run_steps(
            self._preparation, self._execution, self._tools, self._ptxas
        )
        return self

    def finish(self) -> list[str]:
        """Returns the sources that were edited meanwhile, after which it does not count as current."""
        context, preparation, tools, failure = self._context, self._preparation, self._tools, self._failure
        inputs, folder, execution = context.inputs, self._folder, self._execution
        made = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}
        lists = [path for path in made.values() if str(path).endswith(_DEPENDENCY_FILES)]
        listed = _files_listed_in([*lists, *inputs.rewritten_files(_DEPENDENCY_FILES)], tools.folders)
        if not failure and (cause := tools.stale_cmake_setting()):
            failure = PassError("failed", cause)
        execution.finish(failure and PassError(failure.status, f"{preparation.kind}: {failure.cause}"))
        loaded = libraries(
            map(str, made.values()), self._cwd, os.environ | execution.folders.env(preparation.env)
        )
        written, edited = inputs.after_preparing(self._headers | listed, loaded)
        if preparation.kind == "setup":
            # A forced make that stopped early has left some of the old objects.
            tools.remember_setup(
                written, self._headers, is_sound=not (edited or (failure and tools.forces_make))
            )
        _describe_products(context, execution.result, made, written)
        if self._ptxas is not None:
            self._read_kernels([*made.values(), *(inputs.snapshots.project / name for name in written)])
        if not edited:  # the snapshot now includes the headers and libraries
            context.record(self._state, replace(self._begin, inputs=inputs.snapshots.id))
        context.record(self._state, execution.result)
        self.is_isolated = bool(made) and not (failure or written or edited or tools.names_a_shared_folder())
        return edited

    def _read_kernels(self, products: list[Path]) -> None:
        result = self._execution.result
        try:
            result.kernels = demangled([*read_ptxas("\n".join(self._ptxas or ())), *amd_kernels(products)])
        except ValueError as error:
            result.incomplete = str(error)
        if self._tools.may_skip_files:
            result.incomplete = "CMake or ninja may skip the files that it built before; build in {build_dir}"


def _run_steps(
    preparation: SetupOrBuild, execution: Execution, tools: BuildTools, ptxas: list[str] | None
) -> tuple[PassError | None, set[str]]:
    """Returns the failure, if any, and the headers that compilers read."""
    folders, failure = execution.folders, None
    # gcc cuts the name of its header list at the first space.
    with tempfile.TemporaryDirectory(dir=None if " " in folders.run else folders.run) as scratch:
        header_list = Path(scratch, "headers.d")
        env = tools.make_environment(Path(scratch)) | {
            "SUNPRO_DEPENDENCIES": str(header_list),
            "CCACHE_DISABLE": "1",  # given that variable, ccache 4.7 writes no object and reports success
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(header_list),
        }
        watches = []
        if ptxas is not None:
            flags = (os.environ | preparation.env).get("NVCC_APPEND_FLAGS", "")
            env["NVCC_APPEND_FLAGS"] = f"{flags} -Xptxas -v"
            watches.append(Watch(PTXAS_LINE, lambda line: ptxas.append(line[0])))
        try:
            for argv in preparation.steps:
                ended = execution.run(argv, preparation.timeout, watches, env=env)
                if ended.left_processes and preparation.kind == "setup":
                    execution.result.left_daemons = True
                if not ended.ok:
                    raise PassError("failed", ended.describe() + tools.advice_on_failure())
        except PassError as error:
            failure = error
        headers = _files_listed_in([header_list], tools.folders)
    # The full MAKEFLAGS and PATH hold values from the shell, which are never stored.
    execution.result.env = folders.env(preparation.env) | ({"MAKEFLAGS": "-B"} if tools.forces_make else {})
    return failure, headers


def _files_listed_in(lists: Iterable[Path], folders: list[Path]) -> set[str]:
    """The files that compilers' dependency lists name, relative to any of the folders."""
    names: set[str] = set()
    for path in lists:
        with suppress(OSError):
            text = os.fsdecode(path.read_bytes())
            names.update(text.splitlines(), (n.replace("\\ ", " ") for n in re.findall(r"(?:\\ |\S)+", text)))
    return set(filter(os.path.isfile, {str(folder / name) for name in names for folder in folders}))


def _describe_products(context: RunContext, result: Pass, made: dict[str, Path], written: list[str]) -> None:
    """`made` are the files in {build_dir}, and `written` those that it wrote elsewhere."""
    inputs, project = context.inputs, context.inputs.snapshots.project
    # Objects, and whatever a build writes outside its {build_dir}, are scratch unless a case uses them.
    kept = (name for name in written if inputs.is_used(name) or not (made or name.endswith((".o", ".a"))))
    result.build_dir_files = {name: content(path) if is_code(path) else "" for name, path in made.items()}
    result.files = {name: content(project / name) for name in kept}
    makes_data = result.name == "setup" and not result.left_daemons
    outside = (code for name, code in result.files.items() if makes_data or is_code(project / name))
    result.code_digest = digest([*filter(None, result.build_dir_files.values()), *outside])


def _fail_overwritten(context: RunContext, preparations: Collection[SetupOrBuild]) -> None:
    """If several write one program, library or data file, the last one's would be measured for all."""
    inputs, results = context.inputs, outcomes(context, preparations)
    writers = Counter(name for result in results for name in result.files)
    for result in results:
        shared = {
            name: recorded
            for name, recorded in result.files.items()
            if writers[name] > 1 and (inputs.is_used(name) or name.endswith(".so"))
        }
        if result.status == "ok" and (name := next(_altered(inputs.snapshots.project, shared), None)):
            advice = (
                "put it in {build_dir}" if result.name == "build" else "make it in a `build`, in {build_dir}"
            )
            cause = (
                f"{result.name}: another {result.name} has overwritten {name}, which this one needs; {advice}"
            )
            context.record(context.state.case(result.case), replace(result, status="failed", cause=cause))


def _identical_builds(context: RunContext, work: list[PlannedCase]) -> Iterator[str]:
    """A warning, if builds with different settings made the same program."""
    by_code: dict[object, dict[str, list[str]]] = {}
    for target, build in {b.id: (p.case.target, b) for p in work if (b := p.recipe.build)}.values():
        flags = [f"{name}={value}" for name, value in build.env.items() if COMPILER_VARIABLE.fullmatch(name)]
        words = [
            with_placeholders(word) for word in (*flags, *(word for step in build.steps for word in step))
        ]
        for result in outcomes(context, [build]):
            if result.status == "ok" and any(result.build_dir_files.values()):
                # Targets that use make or CMake may share objects, so they are compared with each other too.
                family = "" if {"make", "cmake"}.intersection(words) else target
                by_code.setdefault((family, result.code_digest), {})[str(words)] = words
    if groups := [list(same.values()) for same in by_code.values() if len(same) > 1]:
        first, second = groups[0][:2]
        own = [
            shlex.join(word for word in a if word not in b) or "no such setting"
            for a, b in ((first, second), (second, first))
        ]
        others = sum(map(len, groups)) - 2
        yield (
            f"the builds with {own[0]} and with {own[1]} made the same program"
            f"{f', as did {others} more' * bool(others)}, so their cases run the same code. "
            "If that setting should matter, check that the build and the source use it"
        )
