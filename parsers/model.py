"""What a profile is made of, as plain data: kernel records, busy time, and other activities."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict

from profcollect.parsers.catalogue import Number

_ESTIMATE = "; an estimate: "

Uncounted = Literal["little", "unknown", "much"]
"""How much work of one kind the counters missed."""
UNCOUNTED: tuple[Uncounted, ...] = get_args(Uncounted)
LITTLE, UNKNOWN, MUCH = range(len(UNCOUNTED))
"""The same amounts as a table's columns hold them."""

# The names of API calls and kernels, matched from their start.
KERNEL_LAUNCH_CALL = re.compile(r"cu(da)?Launch(Cooperative)?Kernel|cudaLaunch(_|$)")
"""A CUDA call that launches exactly one kernel."""
GRAPH_LAUNCH_CALL = re.compile(r"(cu|cuda|hip)GraphLaunch")
ANY_LAUNCH_CALL = re.compile(r"(cu|cuda|hip)\w*Launch(?!HostFunc)")
BEGIN_CAPTURE_CALL = re.compile(r"cu(da)?StreamBeginCapture")
END_CAPTURE_CALL = re.compile(r"cu(da)?StreamEndCapture")
AMD_COPY_KERNEL = re.compile(r"^__amd_rocclr_")
"""The kernels with which AMD's runtime copies and fills memory."""
COLLECTIVE = re.compile(
    r"nccl|rccl|msccl|nvshmem|rocshmem"
    r"|_on_stream_kernel|cross_device_reduce|_shot_all_reduce|multimem_all_|ShotAllReduce"
)
"""Kernels that wait for another GPU, and so hang when they are replayed or run one at a time.

The second line has NVSHMEM's barriers, and the collectives of vLLM, PyTorch and TensorRT-LLM.
"""


def with_reason(source: str, reason: str) -> str:
    """A metric's source, followed by a reason why its value is only an estimate."""
    return source if _ESTIMATE + reason in source else source + _ESTIMATE + reason


def most_uncounted(parts: Iterable[Mapping[str, Uncounted]]) -> dict[str, Uncounted]:
    """For each metric, the largest amount that any of the parts missed."""
    pairs = [pair for part in parts for pair in part.items()]
    return dict(sorted(pairs, key=lambda pair: UNCOUNTED.index(pair[1])))


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A line of a kernel's source, with its counters per launch."""

    file: str
    line: int
    code: str
    counters: dict[str, float]
    shares: dict[str, float]
    """Each counter's part of the kernel's total."""

    @property
    def place(self) -> str:
        return f"{PureWindowsPath(self.file).name}:{self.line}"  # which splits at either slash


class Record(BaseModel):
    """A launch; or, where `metrics` has `calls`, the per-launch means of that many launches."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kernel: str
    short_name: str = ""
    metrics: dict[str, Number] = {}
    raw: dict[str, Number | str] = {}
    sources: dict[str, str] = {}
    """For each metric, the counters or the formula that gave it. An estimate's also says why it is one."""
    estimates: tuple[str, ...] = ()
    """Metrics that are approximations, such as per-thread counts made from warp counts."""
    withheld: dict[str, str] = {}
    """For a metric that is absent because its value would be wrong: the reason."""
    weights: dict[str, float] = {}
    """For a ratio, its per-launch denominator where known: its weight when kernels are combined."""
    uncounted: dict[str, Uncounted] = {}
    """How much was missed of each kind of FLOPs that has no count, and of the DRAM bandwidth's bytes."""
    uncounted_tensor_work: bool = False
    start_ns: float | None = None
    """When a single launch began, on the profiler's clock."""
    min_duration_ns: float | None = None
    max_duration_ns: float | None = None
    grid: tuple[int, int, int] | None = None
    """In blocks, on every vendor."""
    block: tuple[int, int, int] | None = None
    nvtx_range: str | None = None
    device: str | None = None
    nvtx_stack: tuple[str, ...] = ()
    """Every range around the launch, outermost first; `nvtx_range` is the last."""
    process: int | None = None
    """The id of the process that made a single launch. Summaries leave it out, as it changes on each run."""
    rank: int | None = None
    """That process's rank in a distributed job."""
    operator: str | None = None
    """The innermost framework operator around the launch, such as `aten::mm`."""
    lines: list[SourceLine] | None = None
    """In a run, its hottest source lines, if they were counted. Empty if the build has no line table."""

    @property
    def name(self) -> str:
        """The name to show: the short one, if there is one."""
        return self.short_name or self.kernel

    @property
    def calls(self) -> Number:
        """How many launches it stands for."""
        return self.metrics.get("calls", 1)

    @property
    def total_ns(self) -> Number | None:
        """The summed time of those launches."""
        return self.metrics["duration_ns"] * self.calls if "duration_ns" in self.metrics else None

    def as_estimate(self, metrics: Iterable[str], reason: str) -> "Record":
        """A copy in which these metrics are listed under `estimates`, with the reason in their sources."""
        sources = {name: with_reason(self.sources.get(name, name), reason) for name in metrics}
        estimates = tuple(dict.fromkeys([*self.estimates, *sources]))
        return self.model_copy(update={"estimates": estimates, "sources": self.sources | sources})

    def without_reason(self, reason: str) -> "Record":
        """A copy without this reason for an estimate. A metric that had no other is then exact."""
        marked = [name for name in self.sources if _ESTIMATE + reason in self.sources[name]]
        sources = {name: self.sources[name].replace(_ESTIMATE + reason, "") for name in marked}
        estimates = tuple(name for name in self.estimates if _ESTIMATE in sources.get(name, _ESTIMATE))
        return self.model_copy(update={"estimates": estimates, "sources": self.sources | sources})


@dataclass(frozen=True, slots=True)
class Busy:
    """How long a device was busy with some launches. Of several devices or ranks, it is the slowest."""

    total_ns: float
    """Launches that overlap count once."""
    once_ns: float
    """The busy time if each kernel ran once, for as long as its mean launch."""
    means_ns: float
    """Each kernel's mean launch over all devices, added up."""
    estimate: str = ""
    """Why `total_ns` is only an estimate, if it is."""
    ranks_ns: tuple[float, ...] = ()
    """Where several ranks launched kernels, each one's busy time."""


class KernelTime(NamedTuple):
    """The launches of one kernel by one operator."""

    operator: str
    """Empty if no operator is known to have launched them."""
    kernel: str
    calls: float
    total_ns: float


def in_sequence(steps: Sequence[Busy | None]) -> Busy | None:
    """The busy time of processes that ran one after another; None if any of them is unknown."""
    known = [step for step in steps if step]
    if not known or len(known) < len(steps):
        return None
    return Busy(
        sum(step.total_ns for step in known),
        sum(step.once_ns for step in known),
        sum(step.means_ns for step in known),
        "; ".join(dict.fromkeys(step.estimate for step in known if step.estimate)),
        tuple(map(sum, zip(*(step.ranks_ns for step in known), strict=False))),
    )


class Activity(BaseModel):
    """All the copies, API calls or NVTX ranges of one name."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    calls: int
    total_ns: float | None = None
    total_bytes: float | None = None
