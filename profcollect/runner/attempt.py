"""Starting or resuming a run: its folder and its manifest."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from profcollect.errors import ProfcollectError
from profcollect.model import Case, Pass, SearchInfo
from profcollect.results.folder import (
    FORMAT_VERSION,
    Manifest,
    Options,
    RunFolder,
    TargetInfo,
    describe_machine,
    git_commit,
    list_runs,
    now,
    started_in,
    writing,
)
from profcollect.results.journal import RunState
from profcollect.runner.plan import Plan
from profcollect.spec.fields import names_in
from profcollect.spec.formulas import DEVICE_NAMES
from profcollect.spec.load import Spec
from profcollect.spec.values import show_case
from profcollect.text import counted
from profcollect.version import __version__


class ProgressListener:
    """Ignores everything; the command line's progress display overrides it."""

    def started(self, folder: Path, *, resumed: bool) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    def preparing(self, kind: str, command: list[str]) -> None:
        pass

    def expect(self, passes: int) -> None:
        """This many more passes are to come; negative when some turn out to be needless."""

    def running(self, case: Case, name: str) -> None:
        pass

    def ran(self) -> None:
        pass

    def fault(self, case: Case, result: Pass) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


@dataclass
class Attempt:
    """One start or resume of a run."""

    folder: RunFolder
    number: int
    plan: Plan
    label: str | None
    state: RunState

    def save(self, *, provisional: bool = False, commit: str | None = None) -> None:
        """Write the manifest and the plan. A provisional plan rests on devices that were only assumed."""
        folder, plan, spec, time = self.folder, self.plan, self.plan.spec, now()
        earlier = folder.manifest() if folder.exists() else None
        manifest = Manifest(
            FORMAT_VERSION, spec.name, str(spec.file), spec.text, time, time, self.number, self.label
        )
        manifest.options, manifest.tools = plan.options, {"profcollect": __version__}
        manifest.csv_files = spec.csv_files
        if search := spec.top.search:
            points = sum(len(target.points) for target in plan.targets.values() if not target.skipped)
            manifest.search = SearchInfo(points, search.metric, tuple(search.per))
        manifest.targets = {
            name: TargetInfo() if provisional else t.info() for name, t in plan.targets.items()
        }
        if not provisional:
            manifest.machine, manifest.warnings = describe_machine(), plan.warnings
            manifest.git_commit = commit or git_commit(spec.folder)
        listed = {case.id for case in plan.selected}
        if earlier:
            manifest.started, manifest.label = earlier.started, earlier.label
        if earlier and plan.options.only:  # the run still reports the cases that were planned before
            with suppress(ProfcollectError):
                listed |= {case.id for case in folder.plan(earlier)}
        folder.save(manifest, [case for case in plan.every if case.id in listed])


def run_to_resume(
    results: Path, spec: Spec, label: str | None, *, compile_only: bool, of_commits: bool = False
) -> RunFolder | None:
    """The newest run of this spec and kind, or the newest with this label."""
    for run in reversed(list_runs(results / spec.name, "*")):
        if not run.imported and label in (None, run.label) and not _is_of_another_spec(run.folder, spec):
            manifest = run.folder.manifest()
            if (manifest.options.compile_only, bool(manifest.commits)) == (compile_only, of_commits):
                return run.folder
    return None


def _is_of_another_spec(folder: RunFolder, spec: Spec) -> bool:
    """Whether a spec of the same name in another folder made the run. A moved or copied run is ours."""
    origin = Path(folder.manifest().spec_file)
    if not os.path.isfile(origin) or origin.parent.samefile(spec.folder):  # noqa: PTH113
        return False
    return started_in(folder) == str(folder.path.resolve())


def cases_left_out(plan: Plan, folder: RunFolder, earlier: Manifest) -> list[str]:
    """A warning, if a resume's grid no longer has cases that the run has."""
    try:
        planned = {case.id for case in plan.every}
        gone = [case for case in folder.plan(earlier) if case.id not in planned]
    except ProfcollectError:  # the resume writes the plan anew
        return []
    if not gone:
        return []
    return [
        f"the run no longer lists {counted(len(gone), 'case')}, "
        f"such as {show_case(gone[0].target, gone[0].params)}; "
        "what was measured stays stored, and returns on a resume whose grid has them"
    ]


def resumed_options(options: Options, earlier: Options, spec: Spec) -> Options:
    """A resume keeps the earlier options unless given new ones, except for --only."""
    usable = {*DEVICE_NAMES}.union(*({*t.axes, *t.let, *names_in(t)} for t in spec.targets.values()))
    kept = usable - options.settings.keys()
    return replace(
        options,
        set=[pair for name, pair in earlier.settings.items() if name in kept] + options.set,
        profilers=options.profilers or earlier.profilers,
        repeats=options.repeats or earlier.repeats,
        search=options.search
        or (None if spec.top.search and spec.top.search.budget > (earlier.search or 0) else earlier.search),
    )


@contextmanager
def open_attempt(
    plan: Plan, results: Path, label: str | None, resumed: RunFolder | None
) -> Iterator[Attempt]:
    if resumed and (jobs := resumed.jobs()):
        from profcollect.runner.slurm.client import refuse_while_active

        refuse_while_active(jobs, resumed.path)
    with writing(results, plan.spec.name, resumed) as (folder, number):
        yield Attempt(folder, number, plan, label, folder.state())
