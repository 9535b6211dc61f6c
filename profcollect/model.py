"""The types that every layer shares: what is planned, what is measured, and what is computed from it.

`Case`, `Pass` and what a `Pass` holds are the stored format: add fields with defaults, and rename none.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from profcollect.parsers.catalogue import CATALOGUE, Metric, Number
from profcollect.parsers.model import Busy, KernelTime, Record, Uncounted, with_reason

if TYPE_CHECKING:
    from profcollect.parsers.diagnosis import Finding

Value = bool | int | float | str
Status = Literal["ok", "failed", "invalid", "timeout", "unsupported", "skipped"]
Timing = Literal["program", "trace", "counters", "wall"]
DeviceKind = Literal["gpu", "cpu"]
WarningKind = Literal[
    "spread", "outliers", "slow_first", "resolution", "precision", "above_peak", "throttled", "shared",
    "one_process",
]  # fmt: skip
# What a pass is for. `time` and `validate` run unprofiled, and `compile` runs nothing.
Role = Literal["prepare", "compile", "validate", "time", "trace", "counters", "simulation"]
PROFILED: tuple[Role, ...] = ("trace", "counters", "simulation")
FAULTS = ("invalid", "failed", "timeout")
COMMIT = "commit"
"""The parameter that a run of several commits adds."""
FILE = "file"
"""The parameter that names imported files, where no pattern gives others."""
RATES = ("gflops", "bandwidth_gbs", "items_per_s")


@dataclass(slots=True)
class Case:
    """One target at one grid point."""

    id: str
    target: str
    params: dict[str, Value]
    """The axes, then the `let` values."""
    same_as: str | None = None
    """An earlier case with the same settings, whose measurements serve this one too."""
    settings: str | None = None
    """A digest of what the spec says to run. Results stored under another digest are ignored."""


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU, or a CPU on which kernels or programs run."""

    name: str
    kind: DeviceKind
    runtime: str = ""
    """cuda, hip, opencl or webgpu; empty for the host's CPU."""
    vendor: str = "none"
    """nvidia, amd or none."""
    arch: str = ""
    driver: str = ""
    selector: str = ""
    """The value by which its runtime selects it."""
    env: dict[str, str] = field(default_factory=dict, hash=False)
    """Environment variables that a process needs in order to use it."""

    @property
    def model(self) -> tuple[str, str]:
        """Samples from devices of one model may be pooled."""
        return self.name, self.runtime


@dataclass(frozen=True, slots=True)
class Peaks:
    """The peak rates that small test kernels reached on a device, as stored with a run."""

    rates: dict[str, float] = field(default_factory=dict)
    """Any of bandwidth_gbs, fp32_gflops and fp64_gflops."""
    measured: str = ""
    """The date, which may be before the run's."""
    busy: bool = False
    """Other work was using the device, so they may be too low."""
    failure: str = ""
    estimate: str = ""
    """Why the rates are only approximate, if they are."""


@dataclass(frozen=True, slots=True)
class SearchInfo:
    """What a run searched, as stored with it."""

    points: int
    """The valid points of the grid."""
    metric: str | None = None
    per: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Commit:
    """One of the commits that a run measured."""

    name: str
    """Its short id, which is the value of the parameter `commit`."""
    id: str
    subject: str


@dataclass(slots=True)
class DeviceState:
    """The GPU's sensor readings during one process."""

    source: str
    readings: dict[str, float] = field(default_factory=dict)
    """The value of each sensor metric, such as `power_w`."""
    throttled: list[str] = field(default_factory=list)
    """The reasons for which the GPU was throttled."""
    others: list[int] = field(default_factory=list)
    """The ids of other processes on it."""
    estimates: dict[str, str] = field(default_factory=dict)
    """Those of `readings` that are approximate, each with the reason."""


@dataclass(slots=True)
class Row:
    """One row of a program's own sweep."""

    params: dict[str, Value]
    metrics: dict[str, Number]
    deviations: dict[str, float] = field(default_factory=dict)
    repetitions: list[dict[str, float]] = field(default_factory=list)
    """The metrics of each repetition that a benchmark library made. `metrics` holds their medians."""
    status: Status = "ok"
    cause: str = ""
    """The status and cause that the library gave it."""
    source: str = ""
    """What the library's time is."""
    gpu: str = ""
    by_host: bool = False


@dataclass(slots=True)
class Pass:
    """One execution of a case, a setup or a build. `case` is the id of whichever it is."""

    type: Literal["pass"]
    case: str
    name: str
    role: Role
    index: int = 0
    status: Status = "ok"
    cause: str = ""
    commands: list[list[str]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    """Only what the spec and the profiler set."""
    output: str = ""
    log: str | None = None
    folder: str | None = None
    metrics: dict[str, Number] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    kernels: list[Record] = field(default_factory=list)
    estimates: dict[str, str] = field(default_factory=dict)
    """Those of `metrics` that are approximate, each with the reason."""
    busy: Busy | None = None
    """How long the launches behind `kernels` kept the device busy."""
    operators: list[KernelTime] = field(default_factory=list)
    """Those launches by operator, where the profiler names operators."""
    incomplete: str = ""
    """Why launches are missing from `kernels`, whose totals would then be short."""
    used_gpu: bool | None = None
    """Whether an unprofiled process was seen to use a GPU; None if nothing could tell."""
    capped: bool = False
    """The profiler may have stopped before the last launch, so `calls` is not the program's count."""
    iterations: int | None = None
    """Iterations that the harness ran."""
    left_out: list[str] = field(default_factory=list)
    """Selected kernels that a counter pass skipped, since they would hang under the profiler."""
    isolated: bool = False
    """A function's `kernels` are those of its measured iterations alone, with none of its set-up."""
    rows: list[Row] = field(default_factory=list)
    parts: "dict[str, Pass]" = field(default_factory=dict)
    """For a profiled program that prints rows: each row's own kernels, by the row's parameters."""
    bounds: dict[str, float] = field(default_factory=dict)
    """The limits that `validate.max` sets on columns of `rows`. They are checked when the run is read."""
    warnings: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """For a setup or a build: the files that it made outside {build_dir}, with their digests."""
    build_dir_files: dict[str, str] = field(default_factory=dict)
    """The files that it made in {build_dir}. Only those that hold code have a digest."""
    code_digest: str | None = None
    """For a setup or a build: one digest of all the code that it made."""
    left_daemons: bool = False
    """A setup left a server running."""
    last: bool = False
    """This pass completes its case."""
    device_state: DeviceState | None = None
    reference_ns: int | None = None
    """How slow the CPU was just before: the time of a fixed workload, scaled up if the cores were crowded."""
    cpu_ns: int | None = None
    """The CPU time of a timed process. Only that part of its time can drift with the CPU's speed."""
    peaks: Peaks | None = None
    """The device's peaks. One pass of each case holds them, so they are replaced along with its samples."""


@dataclass(frozen=True, slots=True)
class MeasurementWarning:
    """A warning that quotes one case's own figure. Reports condense those of a kind into one line."""

    kind: WarningKind
    text: str
    size: float
    """Orders the warnings of one kind; the largest is quoted."""


@dataclass(frozen=True, slots=True)
class Peak:
    """The most that a device can do, in GB/s or GFLOP/s."""

    value: float
    source: Literal["measured", "spec", "ncu"]
    date: str = ""
    busy: bool = False
    """Other work was using the device when it was measured, so it may be too low."""
    estimate: str = ""
    """Why it is only approximate, if it is."""


@dataclass(frozen=True, slots=True)
class CacheRoof:
    """The peak bandwidth of the L1 or the L2 cache, and what a case drew from it."""

    level: str
    peak_gbs: float
    bandwidth_gbs: float


@dataclass(frozen=True, slots=True)
class Roofline:
    """A case under its device's roofs. What is not known is None."""

    precision: str
    """The kind of arithmetic whose peak is the compute roof: fp16, fp32, fp64 or tensor."""
    compute: Peak | None
    bandwidth: Peak | None
    bytes: Literal["counted", "declared"] | None
    bandwidth_gbs: float | None
    intensity: float | None
    """FLOPs per byte."""
    caches: tuple[CacheRoof, ...] = ()


@dataclass(slots=True, kw_only=True)
class Figures:
    """The metrics of a case or of one of its passes, with where each came from and how exact it is."""

    metrics: dict[str, Number] = field(default_factory=dict)
    """Its figures by metric name. Times are in nanoseconds."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each metric, the counters, capture or formula that gave it."""
    estimates: list[str] = field(default_factory=list)
    """The metrics that are approximate. `sources` has the reasons."""
    withheld: dict[str, str] = field(default_factory=dict)
    """For a metric that is absent because its value would be wrong: the reason."""
    uncounted: dict[str, Uncounted] = field(default_factory=dict)
    """How much the counters missed: see `Record.uncounted`."""
    raw: dict[str, Number | str] = field(default_factory=dict)
    """The profilers' own counters, under their own names."""
    shares: dict[str, float] = field(default_factory=dict)
    """Each kernel's part of `summed_duration_ns`, largest first. A template's instances count as one."""
    breakdown: list[KernelTime] = field(default_factory=list)
    """`summed_duration_ns` by operator and kernel, under the kernels' short names."""
    warnings: list[str] = field(default_factory=list)

    def mark_estimate(self, name: str, *reasons: str) -> None:
        """List a metric under `estimates`, and add the reasons to its source."""
        if name not in self.estimates:
            self.estimates.append(name)
        for reason in reasons:
            self.sources[name] = with_reason(self.sources.get(name, name), reason)

    def mark_estimates(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self.mark_estimate(name, reason)


@dataclass(slots=True)
class CaseData(Figures):
    """One target at one grid point, with its figures.

    Only `ok` cases are ranked or drawn, though a failed one may keep some metrics.
    """

    id: str
    target: str
    params: dict[str, Value]
    """The axes, then the `let` values."""
    status: Status
    cause: str = ""
    """Why it is not `ok`."""
    output: str = ""
    """What the process that was not `ok` printed."""
    planned_id: str = ""
    """The id of the case that was run to measure it. The rows of one program share it."""
    needs_iterations: bool = False
    """Some of `withheld` could be computed if `iterations` were given."""
    simulated: list[str] = field(default_factory=list)
    """Metrics that a simulator counted, or that derive from such counts."""
    samples: dict[str, list[float]] = field(default_factory=dict)
    """One value per process, for each metric that has repeats; `metrics` holds the median."""
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The 95% confidence interval of a metric, where there are enough samples."""
    deviations: dict[str, float] = field(default_factory=dict)
    """The standard deviation of a metric, where a program reports one in place of samples."""
    trial: dict[str, Number] = field(default_factory=dict)
    """For a search's finalist: the metrics of the trial that chose it, which `samples` leaves out."""
    timing: Timing | None = None
    """Where `duration_ns` came from."""
    by_host: bool = False
    """`duration_ns` is by the host's clock, with the cost of launching in it."""
    launch_counts: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """For a figure that is a whole process's total over repeated launches: how often each kernel ran."""
    device: Device | None = None
    device_id: str | None = None
    kernels: list[Record] = field(default_factory=list)
    """One summary per kernel, with the timing and counter passes merged."""
    passes: list[Pass] = field(default_factory=list)
    measurement_warnings: list[MeasurementWarning] = field(default_factory=list)
    findings: "list[Finding]" = field(default_factory=list)
    """What limits the case's kernels, most important first."""
    roofline: Roofline | None = None


@dataclass(slots=True)
class RunData:
    """A run's cases with all their figures computed: what reports, exports and comparisons read."""

    name: str
    id: str
    cases: list[CaseData]
    axes: list[str]
    """The parameters that identify a case, in grid order. A target need not have them all."""
    label: str | None = None
    started: str = ""
    machine: dict[str, str] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    """Versions of profcollect and the profilers."""
    git_commit: str | None = None
    custom_metrics: dict[str, Metric] = field(default_factory=dict)
    """The spec's own formulas and captures."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """For a metric that no case has: why not, and what would provide it."""
    pending: int = 0
    """Planned cases with nothing measured yet."""
    warnings: list[str] = field(default_factory=list)
    cpu_only: bool = False
    """Every target says `device: cpu`, so nobody expects a GPU's counters."""
    search: SearchInfo | None = None
    run_axis: str | None = None
    """In an overlay of runs, the axis that names each case's run."""
    parts: dict[str, "RunData"] = field(default_factory=dict)
    """In an overlay, the runs by their names on that axis."""
    history: Literal["commits", "runs"] | None = None
    """The parts are in order of time: commits that were measured together, or runs of one spec."""
    subject: str = ""
    """For one commit of a run: the first line of its message."""
    reference_ns: list[int] = field(default_factory=list)
    """The times of a fixed workload during the run, which show how fast the CPU was."""
    compile_only: bool = False
    imported: bool = False
    command: list[str] = field(default_factory=list)
    """The command line that measures the spec again, without --only. Empty for imported files."""
    grid_axes: dict[str, list[str]] = field(default_factory=dict)
    """By target, the axes that --only can name. The parameters of a program's own rows are not among them."""

    def metric(self, name: str) -> Metric:
        """Describe a catalogue metric, one of the spec's own, or a raw counter."""
        return self.custom_metrics.get(name) or CATALOGUE.get(name) or Metric(name, name)
