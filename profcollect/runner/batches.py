"""What to measure next: a source yields batches of cases, and reads their results in between.

A source is a generator function. Each batch is built and measured before the source continues:

    def two_stages(plan: Plan, results: Results) -> Iterator[Batch]:
        yield Batch(candidates, samples=1, profiled=False)
        finalists = fastest(results.read(candidates).cases)
        yield Batch(finalists, samples=10)

A sweep is the source with one batch, and `search.py` has one with many. A resume runs the source again from
its start. Stored passes are reused, and the source sees only the samples that it has asked for so far.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from profcollect.analysis.assemble import assemble
from profcollect.model import FAULTS, Case, RunData
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.plan import Plan, PlannedCase


@dataclass(frozen=True)
class Batch:
    """Cases that are measured together, in interleaved rounds."""

    cases: list[Case] | None = None
    """In the first round's order. Those that the plan lacks are added to the run. None for a sweep."""
    samples: int | None = None
    """How many timed samples each case should have in all, earlier ones included. None for `repeats`."""
    profiled: bool = True
    """Whether to run the profilers. One that is the case's clock runs in any event."""
    drops_extra: bool = False
    """Whether stored samples beyond `samples` are void."""

    def work(self, plan: Plan) -> list[PlannedCase]:
        """The cases to run: not the skipped ones, and only one of those with equal settings."""
        if self.cases is None:
            return plan.work
        measured_as = {case.id: case.same_as or case.id for case in plan.selected}
        work = {planned.case.id: planned for planned in plan.work}
        wanted = dict.fromkeys(measured_as[case.id] for case in self.cases)
        return [work[identity] for identity in wanted if identity in work]


SWEEP = Batch()


class Results:
    """What a source's batches have measured so far."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._samples: dict[str, int] = {}
        """By a case's id, the number of samples that the source has asked for."""

    def read(self, cases: Sequence[Case]) -> RunData:
        """These cases as a report would show them, each with its `status`, `samples` and `metrics`."""
        folder, state = self._attempt.folder, self._attempt.state
        manifest, visible = folder.manifest(), dict(state.cases)
        recorded = {case.id: case for case in folder.plan(manifest)}
        listed = [recorded[case.id] for case in cases]
        for identity in {case.same_as or case.id for case in listed} & self._samples.keys() & visible.keys():
            count, stored = self._samples[identity], visible[identity]
            passes = {name: results[:count] for name, results in stored.passes.items()}
            visible[identity] = replace(stored, passes=passes)
        return assemble(folder.id, manifest, listed, replace(state, cases=visible), self._attempt.plan.spec)

    def add(self, batch: Batch) -> None:
        for planned in batch.work(self._attempt.plan):
            asked = batch.samples or planned.recipe.repeats
            self._samples[planned.case.id] = max(asked, self._samples.get(planned.case.id, 0))

    def has_failed(self, case: Case) -> bool:
        """Whether it failed in an earlier batch. Only a resume tries such a case again."""
        identity = case.id if case.id in self._samples else case.same_as
        results = self._attempt.state.case(identity).results() if identity in self._samples else ()
        return any(result.status in FAULTS for result in results)

    def are_outdated(self) -> bool:
        state = self._attempt.state
        stored = map(state.case, self._samples)
        return not all(state.is_current(case.begin) or "prepare" in case.passes for case in stored)


Source = Callable[[Plan, Results], Iterable[Batch]]


def sweep(plan: Plan, results: Results) -> Iterable[Batch]:
    return [SWEEP]


def measure_batches(
    source: Source, attempt: Attempt, measure: Callable[[Batch], bool], progress: ProgressListener
) -> bool:
    """Pass each batch to an executor's `measure`. Both functions return False if work was left undone."""
    results = Results(attempt)
    for batch in source(attempt.plan, results):
        if batch.cases is None:
            return measure(batch)
        cases = [case for case in batch.cases if not results.has_failed(case)]
        if cases and not measure(replace(batch, cases=cases)):
            return False
        results.add(batch)
        if results.are_outdated():
            progress.warn(
                "an input has changed, so earlier results no longer hold; --resume measures them again"
            )
            return False
    return True
