"""A stored run, read with its derived figures."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profcollect import reports
from profcollect.analysis.assemble import assemble
from profcollect.reports.data import CaseData, RunData
from profcollect.reports.settings import ReportSettings
from profcollect.results.find import find_run
from profcollect.results.folder import RunFolder
from profcollect.results.journal import RunState
from profcollect.results.manifest import Manifest
from profcollect.spec.checks import check_spec
from profcollect.spec.limits import STORED, applying
from profcollect.spec.load import Spec, read_spec
from profcollect.spec.locate import locate
from profcollect.spec.report import report_settings
from profcollect.spec.stored import stored_spec

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """What `profcollect.run` and `profcollect.load` return."""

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
        state, self._state = self._state or self._store.state(), None
        plan = self._store.plan(self.manifest)
        with applying(STORED):
            return assemble(self._store.id, self.manifest, plan, state, self._spec, self._iterations)

    @property
    def cases(self) -> list[CaseData]:
        return self.data.cases

    @cached_property
    def settings(self) -> ReportSettings:
        return report_settings(self._spec, (case.params for case in self.cases))

    def to_frame(self) -> "pd.DataFrame":
        """A row per case: its target, parameters, status and metrics."""
        return reports.to_frame(self.data)

    def tables(self) -> Any:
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
    """Open a run by its folder or label, by default the newest. Nothing is executed.

    `spec` supplies edited formulas, baseline and report in place of the stored ones, and `iterations`
    replaces the spec's key of that name.
    """
    folder = find_run(run, Path(results))
    manifest = folder.manifest()
    told = None if iterations is None else str(iterations)
    if spec is None:
        return Run(folder, manifest, stored_spec(manifest.spec, Path(manifest.spec_file)), iterations=told)
    edited = read_spec(locate(spec))
    edited.known_params = list({name: None for case in folder.plan(manifest) for name in case.params})
    check_spec(edited, to_run=False)
    edited.check()
    return Run(folder, manifest, edited, iterations=told)
