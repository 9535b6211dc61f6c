"""The lines of a journal. Their fields are the stored format: add to them, with defaults, and rename none."""

from dataclasses import dataclass, field
from typing import Literal

from profcollect.parsers.record import Busy, Number, Record
from profcollect.reports.data import DeviceKind, Status
from profcollect.spec.values import Value

# What a pass is for. `time` and `validate` run unprofiled.
Role = Literal["prepare", "validate", "time", "trace", "counters", "simulation"]
PROFILED: tuple[Role, ...] = ("trace", "counters", "simulation")
FAULTS = ("invalid", "failed", "timeout")

# Entries of `Pass.sources` that describe no metric.
PRODUCT = "inputs"
"""Of a setup or a build: a digest of the code that it made."""
LEFT_DAEMONS = "daemons"
"""Present where a setup left a server running."""
BOUND = "bound:"
"""Before a column's name: the bound by which its rows are judged."""
MADE = "made:"
"""In `Pass.files`, before the name of each file in {build_dir}. Only those that hold code have a digest."""


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    kind: DeviceKind
    runtime: str = ""
    """cuda, hip, opencl or webgpu; empty for the host's CPU."""
    vendor: str = "none"
    """nvidia, amd or none."""
    arch: str = ""
    driver: str = ""
    selector: str = ""
    """How its runtime finds it again."""
    env: dict[str, str] = field(default_factory=dict)
    """What a process needs set in order to use it."""

    @property
    def model(self) -> tuple[str, str]:
        """Samples from devices of one model may be pooled."""
        return self.name, self.runtime


@dataclass(frozen=True, slots=True)
class Peaks:
    """What small kernels reached on a device."""

    rates: dict[str, float] = field(default_factory=dict)
    """Any of bandwidth_gbs, fp32_gflops and fp64_gflops."""
    measured: str = ""
    """The date, which may be before the run's."""
    busy: bool = False
    """Other work was using the device, so they may be too low."""
    failure: str = ""
    estimate: str = ""
    """Why the rates are only approximate, if they are."""


@dataclass(slots=True)
class DeviceState:
    """What the GPU's sensors showed while one process ran."""

    source: str
    readings: dict[str, float] = field(default_factory=dict)
    """By the name of a metric."""
    throttled: list[str] = field(default_factory=list)
    """Why its clocks were held down."""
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


@dataclass(slots=True)
class Begin:
    """A writer takes up a case: what its passes now depend on, and which earlier results still hold."""

    type: Literal["begin"]
    case: str
    keys: dict[str, str]
    """By the name of a pass, its fingerprint: a digest of what the spec and the device decide of it."""
    inputs: str = ""
    """The id of a snapshot of the files and the environment."""
    keep: dict[str, int] = field(default_factory=dict)
    """By the name of a pass, how many of its earlier results still hold."""
    device: Device | None = None
    device_id: str | None = None
    preparations: list[str] = field(default_factory=list)
    cpu: str = ""
    """Set where the spec names no device: the host's CPU, which stands for `device` unless passes used it."""


@dataclass(slots=True)
class Pass:
    """One execution of a case, or of a setup or build, whose id then stands in `case`."""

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
    incomplete: str = ""
    """Why launches are missing from `kernels`, whose totals would then be short."""
    used_gpu: bool | None = None
    """Whether an unprofiled process was seen to use a GPU; None if nothing could tell."""
    capped: bool = False
    """The profiler may have stopped before the last launch, so `calls` is not the program's count."""
    iterations: int | None = None
    """Iterations that the harness ran."""
    left_out: list[str] = field(default_factory=list)
    """Kernels that `kernels` selects and a counter pass left out, since they would hang under it."""
    isolated: bool = False
    """A function's `kernels` are those of its measured iterations alone, with none of its set-up."""
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """For a setup or a build: the files that it made, with the digests of those that matter."""
    last: bool = False
    """The case needs nothing more."""
    device_state: DeviceState | None = None
    peaks: Peaks | None = None
    """The device's, on one pass of each case, so that they are superseded along with its samples."""


@dataclass(slots=True)
class Done:
    """The case needs nothing more, though no pass said so."""

    type: Literal["done"]
    case: str


@dataclass(slots=True)
class Note:
    """Something about the whole run: a warning, a tool's version, or why a profiler was dropped."""

    type: Literal["note"]
    kind: Literal["warning", "tool", "dropped"]
    text: str
    subject: str = ""


@dataclass(slots=True)
class Watched:
    """What one process of an attempt knows of the run's inputs. It has a file of its own."""

    current: list[str]
    """The snapshots from which nothing has changed."""
    outputs: dict[str, str]
    """The files that cases write, each with its size and time."""
    products: list[str]
    """The files that setups and builds write outside {build_dir}."""
    is_final: bool
    """No pass has run since."""


Entry = Begin | Pass | Done | Note
