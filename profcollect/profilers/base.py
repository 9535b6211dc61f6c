"""What a profiler must provide. Other packages register a subclass under `profcollect.profilers`."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from profcollect import tools
from profcollect.kernels.protocol import WARM_UP
from profcollect.model import Device, Role
from profcollect.parsers.model import AMD_COPY_KERNEL, COLLECTIVE, Busy, KernelTime, Record
from profcollect.parsers.names import short_name
from profcollect.profilers.launcher import LauncherSession, Probing
from profcollect.spec.profiling import KernelChoice, ProfilerSettings

if TYPE_CHECKING:
    from profcollect.parsers.profile import Profile

S = TypeVar("S", bound=ProfilerSettings)
_PROBE_SECONDS = 60
_NAMES_LISTED = 8


class ProfilerFailure(Exception):
    """Its message gives a cause and a remedy. `lasting` means that every case would fail the same way."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class NoKernel(ProfilerFailure):
    """The profiler worked, but no launch was selected. `seen` are the kernels that `kernels` rejected."""

    def __init__(self, seen: Sequence[str] = (), detail: str = "") -> None:
        message = "it saw no kernel; does the program launch one?"
        if seen:
            message = f"no launch matches `kernels`; it saw {listed(seen)}"
        super().__init__(f"{message} {detail}".rstrip())
        self.seen, self.detail = list(seen), detail


class NoGpuWork(ProfilerFailure):
    """The program is known not to have used a GPU, so there is nothing to profile, and no failure."""


def listed(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    first = ", ".join(name[:80] for name in names[:_NAMES_LISTED])
    return f"{first}, ..." if len(names) > _NAMES_LISTED else first


@dataclass(frozen=True)
class Context:
    """What a profiler knows of its target."""

    device: Device
    in_harness: bool = False
    """A `kernel` or `function` target, run by our own harness."""
    is_kernel: bool = False
    """A `kernel` target, whose launches are known."""
    metrics: frozenset[str] = frozenset()
    """The measured metrics that reports and formulas need."""
    counters: frozenset[str] = frozenset()
    """The raw counters that reports and formulas name."""
    auto: bool = False
    """`auto` picked this profiler, so it may skip the passes that another profiler does better."""
    times_by_counters: bool = False
    """The spec says `timing: counters`."""
    has_own_python: bool = False
    """A function that runs in the interpreter that the spec's `python` names."""
    folder: Path = Path()
    """The spec's folder, from which relative paths start."""
    timeout: float = _PROBE_SECONDS
    """The spec's `timeout`, which also limits a probe behind a launcher."""


class RankGroup(NamedTuple):
    """The ranks that run one program."""

    launcher: list[str]
    """The words of the command before the program, such as `mpirun -n 4`."""
    program: list[str]
    rank: str
    size: str
    """Shell expressions for a process's rank, and for the number of all ranks."""
    processes: int
    """How many ranks, where the options say; else 0."""


@dataclass(frozen=True)
class Job:
    """One program to measure once."""

    argv: list[str]
    role: Role
    folder: Path
    """An empty folder for the profiler's output. Under --dry-run it does not exist."""
    kernels: KernelChoice
    may_cap: bool = True
    """False where every launch must be counted, whatever the settings say."""
    launches: Sequence[dict[str, Any]] = ()
    """For a `kernel` target: the `name`, `blocks` and `threads` of each launch of one iteration."""
    warm_up: Mapping[str, int] = field(default_factory=dict)
    """For a `kernel` target: how many first launches of each kernel are the harness's warm-up."""
    traced: Sequence[Record] | None = None
    """The chosen kernels, if a trace has counted all their launches."""
    left_out: Sequence[str] = ()
    """Chosen kernels that the pass does not count, since they would hang it."""
    own_range: str | None = None
    """For a `function` target: the NVTX range around its measured calls."""
    measured: "Callable[[Profile], Profile | None] | None" = None
    """For a `function` target: keeps the launches of its measured calls, or gives None if it cannot tell."""
    ranks: Sequence[RankGroup] = ()
    """If the command starts several ranks. Each then gets a job with its own `argv` and `folder`."""

    def with_warm_up(self) -> "Job":
        """A `kernel` target's counter pass, with an iteration before the one that counts."""
        if not self.launches or self.role != "counters":
            return self
        warm_up = Counter(launch["name"] for launch in self.launches)
        return replace(self, argv=[*self.argv, WARM_UP], warm_up=warm_up)

    @property
    def may_drop_collectives(self) -> bool:
        """True for a counter pass, unless it excludes them already or `kernels.include` names one."""
        is_wanted = any(COLLECTIVE.search(regex.pattern) for regex in self.kernels.include)
        return self.role == "counters" and not is_wanted and COLLECTIVE not in self.kernels.exclude

    def without_collectives(self, launched: Collection[str]) -> "Job":
        """This job with collectives excluded. `launched` are kernels that the program is known to launch."""
        exclude = self.kernels.exclude
        chosen = [kernel for kernel in launched if not any(regex.search(kernel) for regex in exclude)]
        choice = self.kernels.model_copy(update={"exclude": [*exclude, COLLECTIVE]})
        return replace(self, kernels=choice, left_out=list(filter(COLLECTIVE.search, chosen)))

    def cap(self, launches: int | Literal["all"] | None, default: int) -> int | None:
        """How many launches of each kernel to count, given the `launches` setting; None for all."""
        if not self.may_cap or launches == "all":
            return None
        # Scaling up a sample needs a trace, which gives the launch count and shows that all have one shape.
        is_fair = self.traced is not None and all(record.grid and record.block for record in self.traced)
        # Launches outside an NVTX range may use up a kernel's count.
        return launches or (default if is_fair and self.kernels.nvtx is None else None)


class Invocation(NamedTuple):
    """One command of a pass. `env` adds to the case's."""

    argv: list[str]
    env: dict[str, str] = {}  # noqa: RUF012 (never changed)
    stdout: Path | None = None
    """Where to keep the whole standard output."""
    files: dict[Path, str] = {}  # noqa: RUF012
    """Files to write first, such as a list of counters; those that start with #! are made executable."""

    def write_files(self) -> None:
        for path, text in self.files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.fsencode(text))
            if text.startswith("#!"):
                path.chmod(0o755)


class Reply(NamedTuple):
    text: str
    ok: bool


@dataclass
class Reading:
    """A summary per selected kernel."""

    kernels: list[Record]
    seen: list[str] = field(default_factory=list)
    """Every kernel's name, selected or not, to show when none matched."""
    warnings: list[str] = field(default_factory=list)
    capped: bool = False
    """Some launches may have gone uncounted."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Figures for the whole process, outside any kernel."""
    busy: Busy | None = None
    """How long the selected launches kept the device busy. Without it, their times are added up."""
    incomplete: str = ""
    """Why launches are missing, if some are."""
    isolated: bool = False
    """`Job.measured` has picked the launches."""
    processes: int = 1
    """For a `function` target: how many processes used the GPU."""
    operators: list[KernelTime] = field(default_factory=list)

    @classmethod
    def of(cls, profile: "Profile", job: Job) -> "Reading":
        """The job's kernels out of a profile that holds every launch."""
        launched = {record.kernel: record.calls for record in profile.without_raw().summary()}
        chosen = chosen_launches(profile, job.kernels) if launched else profile
        if job.launches:  # a broad `include` must not let in the runtime's own kernels
            chosen = chosen.select(list({name_pattern(launch["name"]) for launch in job.launches}))
        if any(job.warm_up.values()):
            chosen = chosen.without_first({name: _warm_ups(name, launched, job.warm_up) for name in launched})
        measured = job.measured(chosen) if job.measured else None
        if measured is not None:
            chosen = measured
        # Without the pass's folder, the messages of different cases read the same, and are shown once.
        folder = f"{job.folder}{os.sep}"
        return cls(
            list(chosen.summary()),
            list(launched),
            [warning.replace(folder, "") for warning in profile.warnings],
            busy=chosen.busy(),
            incomplete="; ".join(profile.incomplete).replace(folder, ""),
            isolated=measured is not None,
            operators=chosen.operator_times(),
        )

    def mark_estimates(
        self, kernels: Collection[str], reason: str, exact: Collection[str] = ("calls",)
    ) -> None:
        """List the figures of these kernels as estimates, but for those in `exact`."""
        self.kernels = [
            record.as_estimate([name for name in record.metrics if name not in exact], reason)
            if record.kernel in kernels
            else record
            for record in self.kernels
        ]
        if kernels and self.busy and "duration_ns" not in exact:
            self.busy = replace(self.busy, estimate="; ".join(filter(None, [self.busy.estimate, reason])))


def name_pattern(declared: str) -> str:
    """Matches a kernel as any tool prints it: bare, demangled with its signature, or mangled."""
    name = short_name(declared)
    return rf"^(void )?(\w+::)*{re.escape(name)}\b|^_Z\w*{len(name)}{re.escape(name)}"


def _warm_ups(kernel: str, launched: Mapping[str, float], declared: Mapping[str, int]) -> int:
    """How many launches of a kernel, named as the tool prints it, are the harness's warm-up.

    Only a function's own name is the same in the spec and in every tool. Each iteration is alike, so the
    instances of a template share the function's warm-up launches as they share all of its launches.
    """

    def of_its_function(counts: Mapping[str, float]) -> float:
        return sum(count for name, count in counts.items() if short_name(name) == short_name(kernel))

    return round(of_its_function(declared) * launched[kernel] / of_its_function(launched))


def chosen_launches(profile: "Profile", choice: KernelChoice) -> "Profile":
    """The launches that `kernels` selects. AMD's copy kernels are among them only if `include` names them."""
    include, exclude = ([regex.pattern for regex in regexes] for regexes in (choice.include, choice.exclude))
    if profile.profiler == "rocprof" and not any("rocclr" in pattern for pattern in include):
        exclude.append(AMD_COPY_KERNEL.pattern)
    return profile.select(include, exclude, choice.nvtx, choice.skip, choice.blocks)


class Profiler(ABC, Generic[S]):
    """One tool, for one target. `settings` are the spec's keys for it, checked by `Settings`."""

    name: ClassVar[str]
    roles: tuple[Role, ...]
    """A pass for each: `trace` gives times, `counters` and `simulation` give counts."""
    Settings: ClassVar[type[ProfilerSettings]] = ProfilerSettings
    budget: float | None = None
    """Seconds that it may take over a whole run when `auto` picked it."""
    noise: ClassVar[re.Pattern[str] | None] = None
    """Matches output of its own, such as progress bars, to drop from the last lines that a pass stores."""
    marks_calls_by: ClassVar[Literal["range", "clock", "step"] | None] = None
    """How a function's measured calls are marked: by an NVTX range, CLOCK_BOOTTIME times, or steps."""
    can_share_a_process = False
    """Its output for a `kernel` case is whole once that case's launches end, so one process can do many."""
    is_fallback: ClassVar[bool] = False
    """`auto` uses it only if no other tracer works."""

    def __init__(self, settings: S, context: Context) -> None:
        self.settings, self.context = settings, context
        self.path = settings.path and self._absolute(settings.path)
        self.launcher = [*map(self._absolute, settings.launcher[:1]), *settings.launcher[1:]]
        self._session: LauncherSession | None = None

    def _absolute(self, program: str) -> str:
        """Resolve a relative path now, since probes and passes run in different folders."""
        if os.sep not in program:
            return program
        return str((self.context.folder / os.path.expanduser(program)).absolute())  # noqa: PTH111 (never raises)

    def suits(self) -> bool:
        """Whether `auto` and `doctor` should try it on this target and device."""
        return False

    def objection(self) -> str | None:
        """Why its settings cannot work for this target, if so. It is reported as a mistake in the spec."""
        return None

    @abstractmethod
    def probe(self) -> str:
        """Its version. Raises ProfilerFailure if it is not usable here."""

    def probe_for_run(self, probing: Probing) -> str:
        """`probe`, allowing for a launcher that first waits in a cluster's queue."""
        try:
            with LauncherSession(self.launcher, self.context.timeout, probing) as self._session:
                return self.probe()
        finally:
            self._session = None

    @abstractmethod
    def commands(self, job: Job) -> list[Invocation]:
        """What to run, in order, without running or writing anything. It must work after a failed probe."""

    @abstractmethod
    def read(self, job: Job, output: str) -> Reading:
        """Read the files that the commands wrote. Raises ProfilerFailure or ParseError."""

    def source_commands(self, job: Job) -> list[Invocation]:
        """What to run to count the source lines of the job's kernels, if the tool can."""
        return []

    def with_source_lines(self, job: Job, kernels: list[Record]) -> list[Record]:
        """The kernels with the lines that `source_commands` counted. Raises as `read` does."""
        return kernels

    def explain(self, job: Job, output: str) -> ProfilerFailure | None:
        """The known cause, if any, of a command that failed or a reading with no kernel."""
        return None

    def explain_hang(self, job: Job, output: str) -> str | None:
        """What may have made a command run out of time, beyond a slow program."""
        return None

    def fatal(self, job: Job) -> re.Pattern[str] | None:
        """Matches errors after which the tool may hang. It is ended a few seconds after printing one."""
        return None

    def can_leave_out_kernels(self) -> bool:
        """Whether its counter passes let the kernels in `Job.left_out` run undisturbed."""
        return False

    def needs_own_temp_in_ranks(self, job: Job) -> bool:
        """Whether each rank's profiler must have a TMPDIR of its own."""
        return False

    def kernels_begun(self, output: str) -> list[str]:
        """The kernels that it said it had begun to count, in order."""
        return []

    def adapt(self, output: str) -> None:
        """Learn from a failed command. If `commands` then gives others, the job is tried again."""
        return

    def requested(self, role: Role) -> object:
        """Plain data, beyond the settings, on which a pass's result depends: the counters asked for."""
        return None

    def ask(self, *argv: str) -> str:
        """Run the tool with quick arguments such as --version. Returns its output, whatever its status."""
        return self.reply(*argv).text

    def reply(self, *argv: str) -> Reply:
        """As `ask`, and whether the tool succeeded."""
        try:
            if self.launcher and self._session:
                return Reply(*self._session.ask(argv))
            answer = tools.ask([*self.launcher, *argv], _PROBE_SECONDS, os.environ | {"LC_ALL": "C"})
        except tools.NoAnswer as error:
            raise ProfilerFailure(str(error), lasting=True) from None
        return Reply(answer.output + answer.errors, answer.ok)
