"""One kernel launch, or one kernel's summary, in the common metrics model."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from profcollect.parsers.catalogue import Number

__all__ = ["Activity", "Busy", "Number", "Record"]


class Record(BaseModel):
    """A launch; or, where `metrics` has `calls`, the per-launch means of that many launches."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kernel: str
    short_name: str = ""
    metrics: dict[str, Number] = {}
    raw: dict[str, Number | str] = {}
    sources: dict[str, str] = {}
    """For each metric, the counters or the formula that gave it."""
    estimates: tuple[str, ...] = ()
    """Metrics that are approximations, such as per-thread counts made from warp counts."""
    withheld: dict[str, str] = {}
    """For a metric that is absent because its value would be wrong: the reason."""
    weights: dict[str, float] = {}
    """For a ratio, its per-launch denominator where known: its weight when kernels are combined."""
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


@dataclass(frozen=True, slots=True)
class Busy:
    """How long a device was busy with some launches. Of several devices, it is the slowest."""

    total_ns: float
    """Launches that overlap count once."""
    once_ns: float
    """The same for one mean launch of each kernel."""
    means_ns: float
    """Each kernel's mean launch over all devices, added up."""
    doubt: str = ""
    """Why `total_ns` is only an estimate, if it is."""


class Activity(BaseModel):
    """All the copies, API calls or NVTX ranges of one name."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    calls: int
    total_ns: float | None = None
    total_bytes: float | None = None
