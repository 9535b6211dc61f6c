"""nvprof: times below compute capability 8.0, and counters below 7.5."""

import re
from typing import ClassVar

from profcollect.model import Role
from profcollect.parsers.counters import nvprof as table
from profcollect.profilers import ncu, nsys
from profcollect.profilers.base import Context, Invocation, Job, ProfilerFailure, Reading
from profcollect.profilers.counting import (
    CounterSettings,
    check_counts,
    raw_counters,
    times_suffice,
    wanted_metrics,
)
from profcollect.profilers.vendor import (
    VendorTool,
    capability,
    escape_macros,
    known_failure,
    log_text,
    parse_output,
)
from profcollect.tools import find_tool

_NO_COUNTERS_FROM, _REFUSED_FROM = 7.5, 8.0


class Nvprof(VendorTool[CounterSettings]):
    name = "nvprof"
    roles: tuple[Role, ...] = ("trace", "counters")
    Settings = CounterSettings
    install = "the CUDA toolkit, version 12 or older"
    reserved: ClassVar = {
        "--metrics -m --events -e": "list them under `counters`",
        "--log-file --export-profile -o": "profcollect places the output",
    }

    def __init__(self, settings: CounterSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._capability = capability(context.device)
        self._chip = table.chip_of(str(self._capability)) if self._capability else None
        self._events: frozenset[str] = frozenset()
        self._metrics: frozenset[str] = frozenset()
        self.roles = self._needed_roles()

    def _needed_roles(self) -> tuple[Role, ...]:
        known = self._capability or 0
        # Under `auto` it does only what nsys and ncu cannot, or are not installed to do.
        is_fallback = self.context.auto and known < _REFUSED_FROM
        roles: list[Role] = []
        if not (is_fallback and known >= nsys.OLDEST_GPU and find_tool("nsys")):
            roles.append("trace")
        can_count = known < _NO_COUNTERS_FROM and not times_suffice(self.settings, self.context)
        if can_count and not (is_fallback and known >= ncu.OLDEST_GPU and find_tool("ncu")):
            roles.append("counters")
        return tuple(roles)

    def suits(self) -> bool:
        known = self._capability
        # Where nsys and ncu support the GPU, a missing nvprof is not worth a warning.
        is_needed = known is not None and known < ncu.OLDEST_GPU
        return (
            self.context.device.runtime == "cuda"
            and (known or 0) < _REFUSED_FROM
            and bool(self.roles and (is_needed or self.found))
        )

    def probe(self) -> str:
        version = self.version(r"Release version (\S+)")
        if (self._capability or 0) >= _REFUSED_FROM and not self.launcher:
            raise ProfilerFailure(
                f"it refuses compute capability {_REFUSED_FROM} and above, and this GPU has "
                f"{self._capability}; use nsys and ncu",
                lasting=True,
            )
        self.help = self.ask(self.program, "--help")
        if "counters" in self.roles:
            self._events, self._metrics = (
                frozenset(re.findall(r"^\s+(\w+):", self.ask(self.program, question), re.MULTILINE))
                for question in ("--query-events", "--query-metrics")
            )
        return version

    def _request(self, available: frozenset[str] | None) -> table.Request:
        events, metrics = table.request(wanted_metrics(self.settings, self.context), self._chip, available)
        for name in raw_counters(self.settings, self.context, r"(?!.*__)[a-z]\w*"):
            if name not in (*events, *metrics):
                is_event = available and name in self._events and name not in self._metrics
                (events if is_event else metrics).append(name)
        return table.Request(events, metrics if events or metrics else ["inst_executed"])

    def _asked(self) -> table.Request:
        return self._request(self._events | self._metrics if self._events and self._metrics else None)

    def requested(self, role: Role) -> object:
        return list(self._request(None)) if role == "counters" else None

    def fatal(self, job: Job) -> re.Pattern[str]:
        return re.compile(r"(==\d+==|={8}) Error: ")

    def can_leave_out_kernels(self) -> bool:
        return not self.is_given("--kernels")

    def commands(self, job: Job) -> list[Invocation]:
        job = job.with_warm_up()  # it flushes no cache, so a first iteration is unlike the rest
        options = ["--csv", "--profile-child-processes"]
        # Unified-memory profiling, which we do not read, fails for some users and takes the pass with it.
        if self.knows("--unified-memory-profiling"):
            options.append("--unified-memory-profiling off")
        if job.role == "trace":
            options.append("--normalized-time-unit ns")
        if job.role == "trace" or job.kernels.skip or job.warm_up or job.measured:
            options.append("--print-gpu-trace")  # a row per launch
        argv = [*self.launcher, self.program, *self.unless_given(*options), *self.settings.args]
        if job.left_out:
            # --kernels cannot exclude, and applies only to the counters that follow it.
            kept = {record.short_name for record in job.traced or () if record.kernel not in job.left_out}
            argv += ["--kernels", f"::{'|'.join(sorted(map(_name_part, kept)))}:"]
        if job.role == "counters":
            for option, names in zip(("--events", "--metrics"), self._asked(), strict=True):
                argv += [option, ",".join(names)] if names else []
        return [
            Invocation([*argv, "--log-file", f"{escape_macros(job.folder)}/{job.role}-%p.csv", *job.argv])
        ]

    def read(self, job: Job, output: str) -> Reading:
        # It exits 0 even when it refuses the GPU, or finds no driver.
        if failure := self.explain(job, output):
            raise failure
        if job.kernels.nvtx is not None:
            raise ProfilerFailure("it cannot tell which launches lie in `kernels.nvtx`; use nsys and ncu")
        if not any(path.stat().st_size for path in job.folder.glob("*.csv")):
            return Reading([])
        if (profile := parse_output(job.folder)) is None:
            return Reading([])
        reading = Reading.of(profile, job.with_warm_up())
        if job.role == "trace":
            reading.metrics = profile.process_totals()
        else:
            events, metrics = self._asked()
            check_counts(reading, [*events, *metrics], table.FORMULAS, self.settings, self.context)
            reading.capped = self.is_given(
                "--kernels", "--devices", "--profile-from-start", "--timeout", "-t"
            )
        return reading

    def explain(self, job: Job, output: str) -> ProfilerFailure | None:
        log = f"{output}\n{log_text(sorted(job.folder.glob('*.csv')))}"
        said = "\n".join(re.findall(r"(?:==\d+==|={8}) (?:Error|Warning).*", log))
        if failure := known_failure(said):
            return failure
        if error := re.search(r"Error: (.*)", said):
            hint = ""
            if error[1].startswith("internal error"):
                hint = " That is how it reports a missing driver; check that nvidia-smi works."
            return ProfilerFailure(error[1].strip() + hint, lasting=bool(hint))
        return None


def _name_part(kernel: str) -> str:
    """A pattern for a kernel's name. It has no colon, which would end the field in --kernels."""
    return re.sub(r"\W", ".", kernel)
