"""Running a spec and opening a stored run, from Python or the command line."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from profcollect import reports
from profcollect.analysis.assemble import assemble
from profcollect.analysis.edits import manifest_spec
from profcollect.errors import ProfcollectError
from profcollect.model import CaseData, RunData, Value
from profcollect.results.folder import (
    Manifest,
    Options,
    RunFolder,
    check_new_run,
    find_run,
    list_runs,
)
from profcollect.results.journal import RunState
from profcollect.runner.attempt import (
    Attempt,
    ProgressListener,
    cases_left_out,
    open_attempt,
    resumed_options,
    run_to_resume,
)
from profcollect.runner.batches import SWEEP, Source, sweep
from profcollect.spec.checks import check_spec
from profcollect.spec.formulas import BuiltIns, Scope
from profcollect.spec.limits import MAX_CASES, STORED, using_limits
from profcollect.spec.load import Spec, locate, read_spec
from profcollect.spec.report import ReportSettings, report_settings
from profcollect.spec.values import plain, show
from profcollect.text import one_line

if TYPE_CHECKING:
    import pandas as pd

    from profcollect.runner.local import Local
    from profcollect.runner.slurm.executor import Slurm


class Run:
    """A stored run, as `run`, `load` and `import_files` return it. Its figures are computed on first use.

    Attributes:
        folder: The run's folder, which `load` accepts.
        manifest: The spec's text, the options and the machine that the run was made with.
    """

    def __init__(
        self,
        folder: RunFolder,
        manifest: Manifest,
        spec: Spec,
        state: RunState | None = None,
        iterations: str | None = None,
    ) -> None:
        self.folder = folder.path
        self.manifest = manifest
        self._store, self._spec, self._state, self._iterations = folder, spec, state, iterations

    def __repr__(self) -> str:
        return f"<Run {self.manifest.name} {self._store.id}>"

    @cached_property
    def data(self) -> RunData:
        """The cases, with the run's axes, machine and warnings, and why each absent metric is absent."""
        if self.manifest.commits:
            return self._data_of_commits()
        state, self._state = self._state or self._store.state(), None
        plan = self._store.plan(self.manifest)
        with using_limits(STORED):
            return assemble(self._store.id, self.manifest, plan, state, self._spec, self._iterations)

    def _data_of_commits(self) -> RunData:
        from profcollect.analysis.history import history_of_commits

        manifest, parts = self.manifest, {}
        for commit in manifest.commits:
            folder = self._store.of_commit(commit)
            own = folder.manifest()
            spec = manifest_spec(own) if self._spec.text == manifest.spec else self._spec
            parts[commit] = data = Run(folder, own, spec, iterations=self._iterations).data
            data.command[2:3] = [
                manifest.spec_file,
                *["--commits", commit.name] * commit.id.startswith(commit.name),
            ]
        return history_of_commits(
            RunData(manifest.name, self._store.id, [], [], manifest.label, manifest.started), parts
        )

    @property
    def cases(self) -> list[CaseData]:
        """The cases in grid order, each with its `params`, `status` and `metrics`."""
        return self.data.cases

    @cached_property
    def settings(self) -> ReportSettings:
        """The spec's `report` section."""
        return report_settings(self._spec, (case.params for case in self.cases))

    def to_frame(self) -> "pd.DataFrame":
        """A pandas DataFrame with a row per case: its target, parameters, status and metrics."""
        return reports.to_frame(self.data)

    def defines(self, case: CaseData, tuned: Iterable[str]) -> dict[str, Value]:
        """A case's compile-time constants: its kernel's `defines`, or else its values of these parameters."""
        target = self._spec.targets.get(case.target)
        if not (target and target.kernel and target.kernel.defines):
            return {name: case.params[name] for name in tuned if name in case.params}
        facts = BuiltIns(case.target, self.manifest.targets[case.target].facts, {}, self._spec.first_mention)
        scope = Scope(case.params, target.let, facts)
        with using_limits(STORED):
            return {name: formula.value(scope) for name, formula in target.kernel.defines.items()}

    def tables(self) -> "dict[str, pd.DataFrame]":
        """The report's tables as pandas DataFrames, unrounded, by name."""
        return reports.tables(self.data, self.settings)

    def charts(self) -> dict[str, Any]:
        """The report's Altair charts, by name."""
        return reports.charts(self.data, self.settings)


def load(
    run: str | Path | None = None,
    *,
    results: str | Path = "results",
    spec: str | Path | None = None,
    iterations: int | str | None = None,
) -> Run:
    """Open a stored run. Nothing is executed.

    Args:
        run: The run's folder, label or id, or its spec's name. By default, the run last written to.
        results: The folder in which to look for it.
        spec: An edited spec, whose formulas, baseline and report replace the stored ones.
        iterations: Replaces the spec's `iterations`: a number, a formula or `"launches"`.

    Raises:
        ProfcollectError: There is no such run, it is damaged, or `spec` has a mistake.
    """
    folder = find_run(run, Path(results))
    manifest = folder.manifest()
    count = None if iterations is None else str(iterations)
    if spec is None:
        return Run(folder, manifest, manifest_spec(manifest), iterations=count)
    edited = read_spec(locate(spec), manifest.csv_files)
    planned = folder.of_commit(manifest.commits[-1]) if manifest.commits else folder
    edited.known_params = list(
        {name: None for case in planned.plan(planned.manifest()) for name in case.params}
    )
    check_spec(edited, to_run=False)
    edited.check()
    return Run(folder, manifest, edited, iterations=count)


def runs_like(
    last: Path,
    most: int,
    *,
    same_label: bool = False,
    spec: Path | None = None,
    iterations: str | None = None,
) -> list[Run]:
    """Up to `most` readable runs of one spec and with the same --set, oldest first, ending with `last`."""
    wanted, found = RunFolder(last).manifest(), list[Run]()

    def kind(manifest: Manifest) -> object:
        options = manifest.options
        return (
            options.set,
            options.compile_only,
            options.validate_only,
            same_label and manifest.label,
        )

    for listed in reversed(list_runs(last.parent, "*")):
        if listed.started <= wanted.started and len(found) < most:
            with suppress(ProfcollectError):
                if kind(manifest := listed.folder.manifest()) == kind(wanted) and not manifest.commits:
                    run = load(listed.folder.path, spec=spec, iterations=iterations)
                    found += [run] * any(case.status == "ok" for case in run.cases)
    return found[::-1]


Pairs = Mapping[str, object] | Iterable[str]


def run(
    spec: str | Path,
    *,
    results: str | Path = "results",
    only: Pairs = (),
    set: Pairs = (),
    profilers: Iterable[str] | None = None,
    repeats: int | None = None,
    label: str | None = None,
    resume: bool = False,
    validate_only: bool = False,
    devices: str | int | Iterable[int] | None = None,
    slurm: bool | Mapping[str, object] = False,
    search: int | None = None,
    compile_only: bool = False,
    commits: str | None = None,
) -> Run:
    """Measure a spec, as `profcollect run` does, and print nothing.

    A case that fails raises nothing: it is returned with its `status` and `cause`.

    Args:
        spec: A spec file, or the name of a built-in study.
        results: The folder in which the run is stored.
        only: Measure only the cases with these values. It maps each parameter to a value or a list.
        set: Replace the values of these parameters, given in the same way.
        profilers: The profilers to use in place of the spec's. An empty list means none.
        repeats: How many processes to time for each case, in place of the spec's `repeats`.
        label: A name by which `load` and the commands can find the run.
        resume: Continue this spec's last run, and measure only what is missing or has changed.
        validate_only: Check each case's result, and time nothing.
        devices: The GPUs to spread the cases over: an index, several, or `"all"`.
        slurm: True to measure in Slurm jobs, or keys that replace those of the spec's `slurm`.
        search: Search the grid with this budget of trials, in place of the spec's `search.budget`.
        compile_only: Only build, and record each kernel's registers, spills, shared memory and occupancy.
        commits: The git commits to measure, as `"A,B"` or `"A..B"`.

    Raises:
        ProfcollectError: The spec or an argument has a mistake, or the run cannot be stored.
    """
    names = (
        [] if profilers is None else [profilers] if isinstance(profilers, str) else [*profilers] or ["none"]
    )
    for name, count in (("repeats", repeats), ("search", search)):
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise ProfcollectError(f"{name}: expected a whole number of 1 or more, not {count!r}")
    options = Options(_pairs(only), _pairs(set), names, repeats and int(repeats), validate_only)
    options.search, options.compile_only = search and int(search), compile_only
    refuse_combinations(options, commits, is_spread=bool(slurm) or devices is not None)
    executor = choose_executor(devices, {} if slurm is True else slurm or None)
    if commits is not None:
        return run_commits(
            locate(spec), options, Path(results), label, commits, ProgressListener(), resume=resume
        )
    planned = PlannedRun(locate(spec), options, Path(results), label, executor, resume=resume)
    return planned.measure(ProgressListener())[0]


def refuse_combinations(options: Options, commits: str | None, *, is_spread: bool) -> None:
    if is_spread and (commits is not None or options.compile_only):
        flag = "--compile-only" if options.compile_only else "--commits"
        raise ProfcollectError(
            f"{flag} works on this machine's first device; leave out --devices and --slurm"
        )
    if options.compile_only and (options.validate_only or options.search):
        raise ProfcollectError("--compile-only runs nothing, so leave out --validate-only and --search")


def run_commits(
    file: Path,
    options: Options,
    results: Path,
    label: str | None,
    commits: str,
    progress: ProgressListener,
    *,
    resume: bool,
) -> Run:
    from profcollect.runner.checkouts import Repository
    from profcollect.runner.commits import checked_out, open_commits

    check_new_run(file, options, results, label)
    spec, repository = read_spec(file), Repository(file)
    resumed = (
        run_to_resume(results, spec, label, compile_only=options.compile_only, of_commits=True)
        if resume
        else None
    )
    options = resumed_options(options, resumed.manifest().options, spec) if resumed else options
    with (
        checked_out(
            spec, repository, repository.commits(commits), options, results, own_specs=False
        ) as checkouts,
        open_commits(spec, repository, checkouts, results, label, resumed, progress) as runs,
    ):
        runs.measure(SWEEP)
    return load(runs.folder.path)


def describe_commits(file: Path, options: Options, results: Path, commits: str) -> list[str]:
    """For --dry-run: the commits, and the commands as they are in the working tree."""
    from profcollect.runner.checkouts import Repository

    listed = [
        f"commit {commit.name}: {one_line(commit.subject)}" for commit in Repository(file).commits(commits)
    ]
    local = choose_executor(None, None)
    return [*listed, *local.describe(local.plan(read_spec(file), options, None), results)]


def require_posix() -> None:
    if find_spec("fcntl") is None:
        raise ProfcollectError(
            "running a spec needs Linux or another POSIX system, such as WSL; "
            "parse, import, report and compare work here"
        )


def choose_executor(
    devices: str | int | Iterable[int] | None, slurm: Mapping[str, object] | None, *, detach: bool = False
) -> "Local | Slurm":
    require_posix()
    if slurm is None:
        from profcollect.runner.local import Local

        if isinstance(devices, Iterable) and not isinstance(devices, str):
            devices = ",".join(map(str, devices))
        return Local(None if devices is None else str(devices))
    if devices is not None:
        raise ProfcollectError("--devices and --slurm do not combine: Slurm gives each task its GPU")
    from profcollect.runner.slurm.executor import Slurm

    return Slurm(slurm, detach=detach)


class PlannedRun:
    """A spec that has been planned, and the run that it continues, if any."""

    def __init__(
        self,
        file: Path,
        options: Options,
        results: Path,
        label: str | None,
        executor: "Local | Slurm",
        *,
        resume: bool,
        source: Source = sweep,
        most: int = MAX_CASES,
    ) -> None:
        """A plan with more than `most` cases is only good for describing."""
        check_new_run(file, options, results, label)
        self._results, self._label, self._executor, self._source = results, label, executor, source
        spec = read_spec(file)
        self.resumed = (
            run_to_resume(results, spec, label, compile_only=options.compile_only) if resume else None
        )
        earlier = self.resumed.manifest() if self.resumed else None
        self.plan = executor.plan(
            spec, resumed_options(options, earlier.options, spec) if earlier else options, earlier, most
        )
        if earlier and bool(earlier.search) != bool(self.plan.spec.top.search):
            was = "a search" if earlier.search else "a sweep of the whole grid"
            raise ProfcollectError(f"the run to resume is {was}, and this is not; leave out --resume")
        if self.plan.spec.top.search:
            from profcollect.runner.search import Search

            tried = self.resumed.plan(earlier) if self.resumed and earlier else []
            self._source = Search(self.plan, tried, executor.width(self.plan))
        elif self.resumed and earlier and source is sweep and not self.plan.is_partial:
            self.plan.warnings += cases_left_out(self.plan, self.resumed, earlier)

    def describe_reuse(self, *, with_environment: bool) -> str:
        """Describe what a resume would reuse, for --dry-run."""
        from profcollect.runner.scheduler import describe_reuse, reasons_to_measure

        assert self.resumed
        attempt = Attempt(self.resumed, self.resumed.last_attempt(), self.plan, None, self.resumed.state())
        return describe_reuse(reasons_to_measure(attempt, SWEEP, with_environment=with_environment))

    def measure(self, progress: ProgressListener) -> tuple[Run, bool]:
        """Returns the run, and whether all of its work was done."""
        with open_attempt(self.plan, self._results, self._label, self.resumed) as attempt:
            progress.started(attempt.folder.path, resumed=self.resumed is not None)
            finished = self._executor.execute(attempt, self._source, progress)
        return Run(attempt.folder, attempt.folder.manifest(), self.plan.spec, attempt.state), finished


def _pairs(given: Pairs) -> list[str]:
    """`only` or `set` as the command line writes it: NAME=VALUE,VALUE."""
    if not isinstance(given, Mapping):
        return [given] if isinstance(given, str) else list(given)
    pairs = []
    for name, value in given.items():
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        try:
            items = [show(plain(item)) for item in cast(Iterable[object], value if is_list else [value])]
        except ValueError as error:
            raise ProfcollectError(f"{name}: {error}") from None
        if is_list and any("," in item for item in items):
            if len(items) > 1:
                raise ProfcollectError(f"{name}: a value with a comma must be the only one")
            items = [f"'{items[0]}'"]
        pairs.append(f"{name}={','.join(items)}")
    return pairs
