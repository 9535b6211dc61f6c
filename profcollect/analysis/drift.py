"""How much of a difference between two runs may come from the machine, and not from the program."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, stdev
from typing import NamedTuple

from profcollect.analysis.figures import figure
from profcollect.model import CaseData, RunData

_FEWEST_READINGS, _FEWEST_RERUNS = 2, 3
# A program may feel a busy neighbour more than the reference workload does.
_MARGIN = 1.1
# Five samples can understate the noise by this factor.
_NOISE_MARGIN = 1.5
# For normal drift, a difference is this many times the median difference once in 100, and once in 10.
_RARE, _UNUSUAL = 3.5, 1.9


class Drift(NamedTuple):
    """How much slower, and how much faster, the machine may have been for the new run, as logarithms."""

    slower: float = 0.0
    faster: float = 0.0
    source: str = ""


NO_DRIFT = Drift()


class Evidence:
    """What two runs, and earlier runs of the same spec, show of the machine's speed."""

    def __init__(self, base: RunData, new: RunData, earlier: Sequence[RunData] = ()) -> None:
        before, after = (sorted(map(math.log, run.reference_ns)) for run in (base, new))
        self._cpu, self._cpu_noise = NO_DRIFT, 0.0
        if min(len(before), len(after)) >= _FEWEST_READINGS:
            # A few samples may catch the machine at its best in one run, and at its worst in the other.
            slower = _quantile(after, 0.9) - _quantile(before, 0.1)
            faster = _quantile(before, 0.75) - _quantile(after, 0.25)
            self._cpu = Drift(_MARGIN * max(slower, 0), _MARGIN * max(faster, 0), "a reference workload")
            self._cpu_noise = min(_spread(before), _spread(after))
        self._reruns = [
            ({case.id: case for case in one.cases}, {case.id: case for case in other.cases})
            for one, other in pairwise(earlier)
            if _are_reruns(one, other)
        ]

    def drift(self, base: CaseData, new: CaseData, metric: str) -> Drift:
        """The largest drift that any evidence shows."""
        is_on_gpu = (
            new.device is not None and new.device.kind == "gpu" and not (new.by_host or metric == "wall_ns")
        )
        found = [
            _by_clocks(base, new),
            NO_DRIFT if is_on_gpu else self._by_reference(base, new, metric),
            self._by_reruns(base, metric),
        ]
        source = max(found, key=lambda each: each.slower + each.faster).source
        return Drift(max(each.slower for each in found), max(each.faster for each in found), source)

    def _by_reference(self, base: CaseData, new: CaseData, metric: str) -> Drift:
        """A case that stayed steady while the reference varied, or that mostly waits, drifts less."""
        noise = max(stdev(map(math.log, case.samples[metric])) for case in (base, new))
        share = min(_NOISE_MARGIN * noise / self._cpu_noise, 1) if self._cpu_noise else 1
        timed = [each.metrics for each in (*base.passes, *new.passes) if "wall_ns" in each.metrics]
        if any(each.get("duration_ns", 0) > each["wall_ns"] for each in timed):
            return NO_DRIFT  # a time longer than its process was not spent on this CPU
        busy = [each.cpu_ns for case in (base, new) for each in case.passes if each.cpu_ns is not None]
        if busy and metric.endswith("_ns"):
            share = min(share, median(busy) / min(base.metrics[metric], new.metrics[metric]))
        return Drift(share * self._cpu.slower, share * self._cpu.faster, self._cpu.source)

    def _by_reruns(self, case: CaseData, metric: str) -> Drift:
        steps = []
        for one, other in self._reruns:
            values = [figure(run[case.id], metric) or 0 for run in (one, other) if case.id in run]
            if len(values) == 2 and min(values) > 0:
                steps.append(abs(math.log(values[1] / values[0])))
        typical = median(steps) if len(steps) >= _FEWEST_RERUNS else 0
        return Drift(_RARE * typical, _UNUSUAL * typical, "the spread of earlier runs")


def _by_clocks(base: CaseData, new: CaseData) -> Drift:
    changes = [
        math.log(base.metrics[name] / new.metrics[name])
        for name in ("gpu_clock_mhz", "memory_clock_mhz")
        if base.metrics.get(name) and new.metrics.get(name)
    ]
    return Drift(max([0, *changes]), -min([0, *changes]), "the GPU's clocks")


def _are_reruns(one: RunData, other: RunData) -> bool:
    """Runs under one label, such as those of a main branch, mostly measure the same code too."""
    is_one_commit = (
        one.git_commit and one.git_commit == other.git_commit and not one.git_commit.endswith("-dirty")
    )
    is_one_machine = all(one.machine.get(key) == other.machine.get(key) for key in ("cpu", "cores"))
    return is_one_machine and one.label == other.label and bool(one.label or is_one_commit)


def _quantile(ordered: list[float], share: float) -> float:
    return ordered[round(share * (len(ordered) - 1))]


def _spread(ordered: list[float]) -> float:
    """The standard deviation that the middle of the values implies."""
    return (_quantile(ordered, 0.84) - _quantile(ordered, 0.16)) / 2
