"""Measuring one spec at several commits, interleaved, so that a drift of the machine favours none.

Each commit gets a run of its own, inside the folder of the run that lists them.
"""

import os
import random
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from profcollect.analysis.assemble import assemble
from profcollect.devices.discovery import Devices
from profcollect.errors import ProfcollectError
from profcollect.model import COMMIT, Case, Commit, Pass, RunData
from profcollect.results.folder import FORMAT_VERSION, Manifest, Options, RunFolder, now, writing
from profcollect.runner.attempt import ProgressListener, open_attempt
from profcollect.runner.batches import Batch
from profcollect.runner.builds import outcomes, prepare_all
from profcollect.runner.checkouts import WORKING_TREE, Repository, is_environment, scratch_folder
from profcollect.runner.context import RunContext, open_context
from profcollect.runner.inputs import Inputs
from profcollect.runner.local import Local
from profcollect.runner.passes import CaseRun
from profcollect.runner.plan import Plan
from profcollect.runner.scheduler import Worker
from profcollect.runner.snapshots import content, is_code
from profcollect.spec.load import Spec, parse_spec, read_spec
from profcollect.text import listing


class _CommitProgress(ProgressListener):
    """Names the commit in each message."""

    def __init__(self, progress: ProgressListener, name: str) -> None:
        self._progress, self._name = progress, name

    def _named(self, case: Case) -> Case:
        return replace(case, params={COMMIT: self._name, **case.params})

    def preparing(self, kind: str, command: list[str]) -> None:
        self._progress.preparing(f"{kind} of {self._name}", command)

    def expect(self, passes: int) -> None:
        self._progress.expect(passes)

    def running(self, case: Case, name: str) -> None:
        self._progress.running(self._named(case), name)

    def ran(self) -> None:
        self._progress.ran()

    def fault(self, case: Case, result: Pass) -> None:
        self._progress.fault(self._named(case), result)

    def warn(self, message: str) -> None:
        self._progress.warn(f"{self._name}: {message}")


@dataclass
class Checkout:
    """A commit's files, and the spec as planned for them."""

    commit: Commit
    folder: Path
    plan: Plan


@contextmanager
def checked_out(
    spec: Spec,
    repository: Repository,
    commits: Sequence[Commit],
    options: Options,
    results: Path,
    *,
    own_specs: bool,
) -> Iterator[list[Checkout]]:
    """With `own_specs`, each commit is measured by its own version of the spec, and not by `spec`."""
    local = Local()
    if any(COMMIT in (*target.axes, *target.let) for target in spec.targets.values()):
        raise ProfcollectError(
            f"{spec.file} has a parameter named `{COMMIT}`, which the commits need; rename it"
        )
    if options.search or spec.top.search:
        raise ProfcollectError("a search tries other cases at each commit; use a spec without `search`")
    inputs = {each.text for target in spec.targets.values() for each in target.inputs}
    patterns = [_as_glob(text) for text in inputs]
    with scratch_folder() as scratch:
        checkouts = []
        for number, commit in enumerate(commits):
            # The names have one length, since a longer path can move a program's stack.
            folder = scratch / f"{number:03}"
            repository.copy(commit, folder, results)
            file = folder / repository.spec
            is_own = own_specs and commit.name != WORKING_TREE
            if is_own and not file.is_file():
                raise ProfcollectError(
                    f"the base, {commit.name}, has no {repository.spec}; "
                    f"commit the spec first, or use `run --commits`, which needs it only in the working tree"
                )
            repository.link_untracked(folder, patterns)
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                own = read_spec(file) if is_own else parse_spec(spec.text, file, spec.csv_files)
                plan = local.plan(own, options, None)
            except ProfcollectError as error:
                text = str(error).replace(f"{folder}/", "").replace(str(folder), ".")
                raise ProfcollectError(f"at {commit.name}: {text}") from None
            if not is_own and file.is_file() and file.read_bytes() != spec.file.read_bytes():
                plan.warnings.append(f"this commit has another {file.name}; the working tree's was used")
            checkouts.append(Checkout(commit, folder, plan))
        yield checkouts


def _as_glob(text: str) -> str:
    """An entry of `inputs`, with any value in place of each parameter."""
    first, *rest = text.replace("{spec_dir}/", "").split("{")
    return first + "".join(f"*{part.partition('}')[2]}" for part in rest)


class Interleaved:
    """The commits' runs while they are measured."""

    def __init__(self, folder: RunFolder, contexts: list[RunContext], devices: Devices) -> None:
        self.folder, self._contexts, self._devices = folder, contexts, devices
        self._random = random.Random()

    def measure(
        self, batch: Batch, only: Collection[str] | None = None, deadline: float | None = None
    ) -> None:
        """`only` are ids of cases. At the `deadline`, by time.monotonic, the round under way is the last."""
        for is_last in (False, True):
            self._measure(batch, only, deadline)
            edited = [
                name for context in self._contexts for name in context.inputs.finish(is_last=is_last)[0]
            ]
            if not edited:
                return
        raise ProfcollectError(
            f"{listing(edited, 3)} keeps changing while the commits are measured; "
            "if it cannot affect a result, list it under `ignore`"
        )

    def _measure(self, batch: Batch, only: Collection[str] | None, deadline: float | None) -> None:
        together: dict[str, list[tuple[Worker, CaseRun]]] = {}
        for context in self._contexts:
            plan, worker = context.attempt.plan, Worker.on_default_device(context, batch, self._devices)
            cases = None if only is None else [case for case in plan.selected if case.id in only]
            for run in worker.start(replace(batch, cases=cases).work(plan)):
                together.setdefault(run.planned.case.id, []).append((worker, run))
        groups = list(together.values())
        while groups := [group for group in groups if any(run.remaining for _, run in group)]:
            if deadline and time.monotonic() > deadline:
                for worker, run in (pair for group in groups for pair in group):
                    worker.cut_short(run)
                return
            self._random.shuffle(groups)
            for group in groups:
                # A random order makes the samples of one round a fair pair.
                for worker, run in self._random.sample(group, len(group)):
                    if run.remaining:
                        worker.advance(run)

    def read(self) -> list[RunData]:
        runs = []
        for attempt in (context.attempt for context in self._contexts):
            manifest = attempt.folder.manifest()
            plan = attempt.folder.plan(manifest)
            data = assemble(self.folder.id, manifest, plan, attempt.state, attempt.plan.spec)
            runs.append(replace(data, label=attempt.folder.id))
        return runs


@contextmanager
def open_commits(
    spec: Spec,
    repository: Repository,
    checkouts: list[Checkout],
    results: Path,
    label: str | None,
    resumed: RunFolder | None,
    progress: ProgressListener,
) -> Iterator[Interleaved]:
    """Start the run, and build every commit."""
    with writing(results, spec.name, resumed) as (folder, number), ExitStack() as stack:
        started, label = (
            (earlier.started, earlier.label)
            if (earlier := resumed and resumed.manifest())
            else (now(), label)
        )
        manifest = Manifest(
            FORMAT_VERSION, spec.name, str(spec.file), spec.text, started, now(), number, label
        )
        manifest.options, manifest.csv_files = checkouts[-1].plan.options, checkouts[-1].plan.spec.csv_files
        manifest.commits = [checkout.commit for checkout in checkouts]
        contexts: list[RunContext] = []
        for checkout in checkouts:
            own = folder.of_commit(checkout.commit)
            attempt = stack.enter_context(open_attempt(checkout.plan, results, None, own))
            inputs = Inputs(attempt, "main")
            _keep_off_working_tree(repository, checkout, inputs, results)
            attempt.save(commit=checkout.commit.id)
            named = _CommitProgress(progress, checkout.commit.name)
            contexts.append(stack.enter_context(open_context(attempt, named, inputs, "main")))
            contexts[-1].harness = contexts[0].harness  # two would both hold the GPU
        folder.save_manifest(manifest)
        progress.started(folder.path, resumed=resumed is not None)
        for context in contexts:
            prepare_all(context, context.attempt.plan.work)
        for checkout, context in zip(checkouts, contexts, strict=True):
            _keep_off_working_tree(repository, checkout, context.inputs, results)
        _refuse_shared_products(contexts)
        yield Interleaved(folder, contexts, Devices())


def _keep_off_working_tree(repository: Repository, checkout: Checkout, inputs: Inputs, results: Path) -> None:
    """A commit that ran the working tree's code would hide any change. Python's imports can be redirected."""
    top, files, plan = repository.top, inputs.snapshots, checkout.plan
    inside = {
        root: path
        for root in files.roots
        if os.path.isabs(root) and (path := Path(os.path.realpath(root))).is_relative_to(top)  # noqa: PTH117
        if not any(map(is_environment, (path, *path.parents[: len(path.parts) - len(top.parts)])))
    }
    searched = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(":") if each]
    installed = [
        path
        for path in inside.values()
        if str(path) not in plan.spec.text
        and any((path / name).exists() for name in ("pyproject.toml", "setup.py"))
    ]
    imported = [*searched, *(each for path in installed for each in (path / "src", path))]
    if any(path.is_relative_to(top) for path in imported):
        own = (checkout.folder / p.relative_to(top) if p.is_relative_to(top) else p for p in imported)
        env = {"PYTHONPATH": ":".join(map(str, dict.fromkeys(own)))}
        for target in plan.targets.values():
            target.device = target.device and replace(target.device, env=target.device.env | env)
    tracked = repository.tracked() if inside and checkout.commit.name != WORKING_TREE else set()
    for root in (root for root, path in inside.items() if tracked and path not in imported):
        for path in (Path(os.path.realpath(name)) for name in files.roots[root]):
            if not path.is_relative_to(top) or path.is_relative_to(results.resolve() / plan.spec.name):
                continue
            name = path.relative_to(top)
            if (str(name) in tracked or is_code(path)) and content(path) != content(checkout.folder / name):
                raise ProfcollectError(
                    f"{checkout.commit.name} would use {path} from the working tree, and not its own; "
                    "name it by a path relative to the spec"
                )


def _refuse_shared_products(contexts: list[RunContext]) -> None:
    """Every commit would run the program, or talk to the server, of whichever was built last."""
    results = [(context, outcomes(context, context.attempt.plan.preparations())) for context in contexts]
    writers = Counter(
        name
        for context, own in results
        for name in {name for result in own for name in result.files}
        if os.path.isabs(name) and is_code(name)  # noqa: PTH117
    )
    if shared := [name for name, count in writers.items() if count > 1]:
        raise ProfcollectError(f"every commit builds {shared[0]}; put it in {{build_dir}}")
    if sum(any(result.left_daemons for result in own) for _, own in results) > 1:
        raise ProfcollectError(
            "`setup` leaves a server running, which the commits would share; start it in `command`"
        )
