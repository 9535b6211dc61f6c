from itertools import islice

import pytest
from runner.two_stages import SEEN, SPEC, TwoStages, cases_at, outcome, run_source

from profcollect.errors import ProfcollectError
from profcollect.parsers import Record
from profcollect.results.folder import find_run
from profcollect.runner.batches import Batch


@pytest.fixture(autouse=True)
def spec(project, logger):
    project.write("spec.yaml", SPEC)


def test_each_batch_builds_only_its_cases_and_adds_interleaved_samples(project, logger):
    assert run_source(project, source := TwoStages())
    assert logger() == [
        *("build 5", "run 5"),
        *("build 4", "build 3", "build 2", "run 3", "run 2"),
        *("run 2", "run 3", "run 3", "run 2"),
    ]
    assert source.seen == SEEN
    assert outcome(project.cases()) == SEEN[-1]


def test_a_resume_shows_the_source_what_it_saw_before_and_measures_the_rest(project, logger):
    run_source(project, lambda plan, results: islice(TwoStages()(plan, results), 2))
    logger()
    for calls in (["build 4", "run 2", "run 3", "run 3", "run 2"], ["build 4"]):
        assert run_source(project, source := TwoStages(), resume=True)
        assert (source.seen, logger()) == (SEEN, calls)
    assert outcome(project.cases()) == SEEN[-1]


def test_several_devices_share_each_batch_and_a_case_stays_on_its_own(project, logger):
    project.write("spec.yaml", SPEC.replace("log run {n}", "log run {n} $CUDA_VISIBLE_DEVICES"))
    assert run_source(project, source := TwoStages(), devices="0,1")
    runs = [call.split()[1:] for call in logger() if call.startswith("run")]
    assert (source.seen, len(runs), len({(n, gpu) for n, gpu in runs})) == (SEEN, 7, 3)
    assert outcome(project.cases()) == SEEN[-1]


def test_an_edit_between_batches_stops_the_run_before_old_and_new_times_are_compared(project):
    project.write("data.txt", "old")

    def source(plan, results):
        yield Batch(plan.selected, samples=1)
        project.write("data.txt", "newer")
        yield Batch(cases_at(plan, [3]), samples=1)
        pytest.fail("the source went on")

    assert not run_source(project, source)
    assert outcome(project.cases()) == {3: [3e6]}


def test_slurm_cannot_be_left_alone_with_a_source_that_reads_results(project):
    with pytest.raises(ProfcollectError, match="--detach cannot"):
        run_source(project, TwoStages(), slurm={}, detach=True)


@pytest.mark.parametrize(
    ("capture", "first", "then"),
    [
        ("capture: {duration: {regex: (.+), unit: ms}}", {"time": 2}, {"time": 2, "nsys": 1, "ncu": 1}),
        ("", {"time": 1, "nsys": 2}, {"time": 1, "nsys": 2, "ncu": 1}),
    ],
)
def test_a_batch_without_profilers_keeps_only_one_that_is_the_clock(
    project, monkeypatch, capture, first, then
):
    def profile(context, planned, profiler, execution, **_):
        """A synthetic reading: only which passes run matters here."""
        execution.result.kernels = [Record(kernel="k", metrics={"duration_ns": 7, "calls": 1})]

    monkeypatch.setattr("profcollect.runner.passes.profile", profile)
    project.write("spec.yaml", f"command: echo 1\nprofilers: [nsys, ncu]\n{capture}")
    seen = []

    def source(plan, results):
        for profiled in (False, True, False):
            yield Batch(plan.selected, samples=2, profiled=profiled)
            (stored,) = find_run(None, project.folder / "results").state().cases.values()
            seen.append({name: len(passes) for name, passes in stored.passes.items()})

    assert run_source(project, source)
    assert seen == [first, then, then]
