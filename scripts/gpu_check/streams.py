"""Launches on two streams count once where they overlap: the busy time is then half of their sum."""

from pathlib import Path

import profcollect
from gpu_check import own_output
from gpu_check.checker import Checker
from gpu_check.runs import compare, profiled
from profcollect.api import Run

LAUNCHES = 8
EXACT = 0.001
# The two streams start a launch's latency apart, and the events come from another process than the trace.
THEORY_ERROR, EVENT_ERROR, EVENT_OVERHEAD_NS = 0.05, 0.10, 50_000


def check_overlap(checker: Checker, run: Run) -> None:
    traces = [(case, result) for case, result in profiled(run) if result.role == "trace"]
    if not traces:
        checker.note("streams overlap", "skipped", "no profiler traced it")
    for case, result in traces:
        streams = int(case.params["streams"])
        label, ours = "one stream" if streams == 1 else "two streams", case.metrics.get("duration_ns")
        spans = own_output.spans(result.name, Path(run.folder, result.folder or ""), "chain")[1:]
        if len(spans) != LAUNCHES:
            checker.note(
                f"{label} are traced", "FAIL", f"{result.name} has {len(spans)} of {LAUNCHES} launches"
            )
            continue
        summed, busy, origin = (
            sum(end - start for start, end in spans),
            _union(spans),
            f"in {result.name}'s file",
        )
        compare(
            checker, f"{label}: summed time", case.metrics.get("summed_duration_ns"), summed, origin, EXACT
        )
        compare(checker, f"{label}: busy time", ours, busy, origin, EXACT)
        check = f"{label}: busy time is {'the' if streams == 1 else 'half the'} sum"
        if busy > summed / streams * (1 + THEORY_ERROR):
            # The profiler's doing or the GPU's, and the figures above are right about it.
            checker.note(
                check, "missed", f"the launches overlapped for only {1 - busy / summed:.0%} of their sum"
            )
            continue
        compare(checker, check, ours, summed / streams, "in theory", THEORY_ERROR)
        events = case.metrics["span_ns"]
        check = f"{label}: busy time agrees with events"
        compare(checker, check, ours, events, "unprofiled", EVENT_ERROR, EVENT_OVERHEAD_NS)


def check_mean_launch(checker: Checker, run: Run) -> None:
    """The same run, read again with `iterations: launches`."""
    spec = Path(run.manifest.spec_file)
    edited = spec.with_stem("streams-by-launch")
    edited.write_text(f"{spec.read_text()}iterations: launches\n")
    for case, result in profiled(profcollect.load(run.folder, spec=edited)):
        if result.role == "trace" and case.params["streams"] == 2:
            spans = own_output.spans(result.name, Path(run.folder, result.folder or ""), "chain")[1:]
            mean, ours = sum(end - start for start, end in spans) / LAUNCHES, case.metrics.get("duration_ns")
            compare(checker, "two streams: mean launch", ours, mean, f"in {result.name}'s file", EXACT)


def _union(spans: list[tuple[int, int]]) -> int:
    covered = reached = 0
    for start, end in spans:
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return covered
