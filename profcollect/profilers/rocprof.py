"""AMD's profiler, in whichever generation is installed: rocprofv3, rocprofv2 or rocprof."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from profcollect.model import Role
from profcollect.parsers.counters import rocprof as table
from profcollect.parsers.model import AMD_COPY_KERNEL
from profcollect.profilers.base import (
    Context,
    Invocation,
    Job,
    ProfilerFailure,
    Reading,
    chosen_launches,
)
from profcollect.profilers.counting import (
    TRACED_METRICS,
    CounterSettings,
    check_counts,
    name_filters,
    raw_counters,
    times_suffice,
    wanted_metrics,
)
from profcollect.profilers.vendor import VendorTool, known_failure, parse_output
from profcollect.spec.fields import doc
from profcollect.tools import find_tool

if TYPE_CHECKING:
    from profcollect.parsers.profile import Profile

_PROGRAMS = {3: "rocprofv3", 2: "rocprofv2", 1: "rocprof"}
# What survives the shell scripts of v1 and v2, which split words again and pass them to `eval`.
_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_FOLDER = "\0"  # stands for the pass's folder; no real argument can hold it
# Hidden, so that a parser of the folder passes over them.
_COUNTERS, _SCRIPT = ".counters.txt", ".program.sh"

# Nothing is replayed, so it can count far more launches than ncu, and most programs are counted in full.
_DEFAULT_LAUNCHES = 100
_FILTERS = ("--kernel-include-regex", "--kernel-exclude-regex", "--kernel-iteration-range")
_OTHER_LIMITS = ("--collection-period", "-P", "--selected-regions")
_LISTINGS = {3: ("-L",), 2: ("--list-counters",), 1: ("--list-basic", "--list-derived")}
# What precedes a name, by release: v1, v2 and v3 of ROCm 6.2; 6.4; 7.0. Descriptions mention other counters.
_LISTED_NAME = re.compile(
    r"^\s*(?:gpu-agent\d+|gfx\w+:\d+|Name|Counter_Name)[ \t]*:[ \t]*(\w+)", re.MULTILINE
)
_SYSFS = Path("/sys/class")
_ON_EVERY_CHIP = "SQ_WAVES"
# Where matrix FLOPs cannot be counted, this tells whether any matrix instruction ran.
_MATRIX_RAN = "SQ_INSTS_MFMA"
_OCCUPANCY = ("SQ_WAVE_CYCLES", "GRBM_GUI_ACTIVE")
_REMEDIES = {
    r"Unable to open /dev/kfd|/dev/kfd.*Permission denied": (
        "Check that the amdgpu driver is loaded, and that this user is in the `render` and `video` groups."
    ),
    r"ROCk module is NOT loaded|hipErrorNoDevice": (
        "No usable AMD GPU or driver was found. Check that rocminfo works where the profiler runs."
    ),
    r"rocprof\(v1\) is not supported on this device": "Install rocprofv3, from ROCm 6.2 or newer.",
    r"rocprofv3\S*: error: unrecognized arguments|Wrong option": (
        "This version of the profiler does not know an option that it was given."
    ),
}
# A fatal line of its log, or an abort, after which its signal handler can deadlock.
_FATAL = re.compile(
    r"^F\d{4,8} [\d:.]+ |^F .*error code \d|^terminate called |rocprofv3\w* caught signal (6|11)\b"
    r"|exceeds the capabilities of the hardware|exceeded hardware block counters limit|out of HW limit",
    re.MULTILINE,
)
_UNKNOWN_COUNTER = re.compile(r"Unable to find (all )?counter|metric '\w+' is not (found|supported)")


class RocprofSettings(CounterSettings):
    version: Literal[1, 2, 3] | None = doc("The generation to use; by default the newest installed.")
    launches: Annotated[int, Field(ge=1)] | Literal["all"] | None = doc(
        f"Launches to count of each kernel; by default {_DEFAULT_LAUNCHES} where that is a fair sample."
    )


class Rocprof(VendorTool[RocprofSettings]):
    name = "rocprof"
    roles: tuple[Role, ...] = ("trace", "counters")
    Settings = RocprofSettings
    install = "ROCm's rocprofiler-sdk"
    reserved: ClassVar = {
        "--pmc -i --input": "list them under `counters`",
        "-d --output-directory -o --output-file --output-format --": "profcollect places the output",
    }
    marks_calls_by = "clock"

    def __init__(self, settings: RocprofSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._chip = table.chip_of(context.device.arch)
        self._listed_chip: str | None = None
        self._available: frozenset[str] | None = None
        if times_suffice(settings, context):
            self.roles = ("trace",)

    def find(self) -> str | None:
        version = self.settings.version
        tools = map(find_tool, [_PROGRAMS[version]] if version else _PROGRAMS.values())
        return next((str(tool) for tool in tools if tool), None)

    @property
    def program(self) -> str:
        return self.found or _PROGRAMS[self.settings.version or 3]

    @property
    def generation(self) -> int:
        name = Path(self.program).name
        return self.settings.version or next((key for key, text in _PROGRAMS.items() if text in name), 3)

    def suits(self) -> bool:
        return self.context.device.runtime == "hip"

    def objection(self) -> str | None:
        if prefixed := [name for name in self.settings.counters if ":" in name]:
            return f"`counters`: '{prefixed[0]}' is in a form that only ncu knows"
        return super().objection()

    def probe(self) -> str:
        self.require()
        # A failing exit status says nothing: v1 and v2 give 1 for help, and the first v3 has no --version.
        usage = self.reply(self.program, "-h" if self.generation == 1 else "--help")
        answer = self.reply(self.program, "--version")
        version = re.search(r"rocm[ _]version: *(\d\S*)", answer.text, re.IGNORECASE)
        banners = " ".join(reply.text for reply in (usage, answer) if reply.ok)
        is_named = re.search(r"roc[mp]|version|usage", banners, re.IGNORECASE)
        if not (version or is_named or re.search(r"--kernel-trace|--timestamp|(?i:usage): *roc", usage.text)):
            raise self.wrong_program(usage.text)
        self.help = usage.text
        if "counters" in self.roles:
            listing = "\n".join(self.ask(self.program, option) for option in _LISTINGS[self.generation])
            names = frozenset(_LISTED_NAME.findall(listing))
            self._available = names if _ON_EVERY_CHIP in names else None
            chips = {table.chip_of(name) for name in re.findall(r"^\W*(?:Name\W+)?(gfx\w+)", listing, re.M)}
            self._listed_chip = chips.pop() if len(chips) == 1 else None
        return f"v{self.generation}" + (f", ROCm {version[1]}" if version else "")

    def _passes(self, chip: str | None, available: frozenset[str] | None) -> list[list[str]]:
        """The counters of each pass. `available` is what the installed tool lists, if it could be asked."""
        if available is None:
            # On an unknown chip, what all the recent Instinct GPUs have.
            chips = [chip] if chip else table.CDNA[1:]
            usable = [formula for formula in table.FORMULAS if all(map(formula.asked_on, chips))]
            available = frozenset(name for formula in usable for name in formula.counters)
        if self.generation < 3:
            # Only v3 describes the device, which occupancy needs; the others must derive it themselves.
            available -= {"SQ_WAVE_CYCLES"}
        if chip is None:
            # gfx906 lists these too, but there they cover one of two memory interfaces.
            available -= {"TCC_EA_RDREQ_sum", "TCC_EA_WRREQ_sum"}
        if chip == "gfx942" and "TCC_BUBBLE_sum" not in available:
            available -= {"FETCH_SIZE"}  # such a release cannot tell 64-byte reads from 128-byte ones
        groups = table.request(wanted_metrics(self.settings, self.context), chip, available)
        names = " ".join(name for group in groups for name in group)
        if "SQ_INSTS_VALU_FMA" in names and "MFMA_MOPS" not in names:
            groups.append((_MATRIX_RAN,))
        if chip is None and "OccupancyPercent" in names and set(_OCCUPANCY) <= available:
            groups.append(_OCCUPANCY)  # the output tells the chip, and then these are the more exact
        groups += [(name,) for name in raw_counters(self.settings, self.context, r"[A-Z]\w*(\[\d+\])?")]
        return table.pack(groups or [(_ON_EVERY_CHIP,)], chip, in_each=[table.CLOCK])

    def _asked(self) -> list[list[str]]:
        return self._passes(self._chip or self._listed_chip, self._available)

    def requested(self, role: Role) -> object:
        return self._passes(self._chip, None) if role == "counters" else None

    def _may_filter(self) -> bool:
        return self.generation == 3 and all(map(self.knows, _FILTERS)) and not self.is_given(*_FILTERS)

    def can_leave_out_kernels(self) -> bool:
        return self._may_filter()

    def _cap(self, job: Job) -> int | None:
        """The number of a kernel's last counted launch."""
        cap = job.cap(self.settings.launches, _DEFAULT_LAUNCHES) if self._may_filter() else None
        return cap and job.kernels.skip + cap

    def _filters(self, job: Job) -> list[str]:
        if job.role == "trace" or not self._may_filter():
            return []
        cap = self._cap(job)
        values = (*name_filters(job.kernels), f"[1-{cap}]" if cap else "")
        return [word for pair in zip(_FILTERS, values, strict=True) if pair[1] for word in pair]

    def commands(self, job: Job) -> list[Invocation]:
        job = job.with_warm_up()  # it flushes no cache, so a first iteration is unlike the rest
        args = [*self.settings.args, *self._filters(job)]
        if job.role == "trace":
            return [self._invocation(args, job.argv, job.folder, ())]
        # A process for each pass: v1 would report only the last one's exit status.
        return [
            self._invocation(args, job.argv, job.folder / f"pmc_{number}", counters)
            for number, counters in enumerate(self._asked(), 1)
        ]

    def _invocation(
        self, args: list[str], argv: list[str], folder: Path, counters: Sequence[str]
    ) -> Invocation:
        """One run of the program, written into `folder`: a counter pass, or without `counters` a trace."""
        files = {folder / _COUNTERS: f"pmc: {' '.join(counters)}\n"} if counters else {}
        if self.generation == 3:
            command = [*self.launcher, self.program, *args, *self._v3_options(folder, counters), "--", *argv]
            # Its scratch files would otherwise stay in the working folder when it is killed.
            return Invocation(command, {"ROCPROF_TMPDIR": str(folder)}, files=files)
        if not all(map(_PLAIN.fullmatch, argv)):
            files[folder / _SCRIPT] = f"#!/bin/sh\nexec {shlex.join(argv)}\n"
            argv = ["/bin/sh", f"{_FOLDER}/{_SCRIPT}"]
        options = ["-i", f"{_FOLDER}/{_COUNTERS}"] if counters else []
        if self.generation == 2:
            # Without -o, each process names its file after its id.
            options = [*(options or ["--kernel-trace"]), "--plugin", "file", "-d", _FOLDER]
        else:
            scratch = ["-t", _FOLDER] if self.knows("-t") else []
            options += ["--timestamp", "on", *scratch, "-o", f"{_FOLDER}/results.csv"]
        command = _with_folder([self.program, *args, *options, *argv], folder)
        return Invocation([*self.launcher, *command], files=files)

    def _v3_options(self, folder: Path, counters: Sequence[str]) -> list[str]:
        if not counters:
            options = ["--kernel-trace", "--memory-copy-trace", *filter(self.knows, ["--hip-runtime-trace"])]
        elif not self.knows("--pmc") and (self.knows("--input") or self.knows("-i")):  # ROCm 6.2
            options = ["-i", str(folder / _COUNTERS)]
        else:
            options = ["--pmc", *counters]
        # The default format is a database from ROCm 7 on, and child processes would share a fixed name.
        return [*options, "--output-format", "csv", "-d", str(folder), "-o", "run_%pid%"]

    def fatal(self, job: Job) -> re.Pattern[str]:
        return _FATAL

    def read(self, job: Job, output: str) -> Reading:
        if job.kernels.nvtx is not None:
            raise ProfilerFailure("it cannot tell which launches lie in `kernels.nvtx`; choose by name")
        if job.measured and job.role == "counters":
            reading = _function_reading(job)
        elif (profile := _dispatches(job.folder)) is None:
            return Reading([])
        else:
            reading = Reading.of(profile, job.with_warm_up())
            if job.role == "trace":
                reading.metrics = profile.process_totals()
        if all(map(AMD_COPY_KERNEL.search, reading.seen)):
            reading.seen = []  # the runtime's copy kernels are not worth suggesting
        if job.role == "counters":
            self._check(reading)
            cap = self._cap(job)
            is_cut = cap and any(record.calls + job.kernels.skip >= cap for record in reading.kernels)
            reading.capped = bool(is_cut) or self.is_given(*_FILTERS, *_OTHER_LIMITS)
        return reading

    def _check(self, reading: Reading) -> None:
        asked = list(dict.fromkeys(name for counters in self._asked() for name in counters))
        check_counts(reading, asked, table.FORMULAS, self.settings, self.context)
        if _may_stop_counting(self.context.device.arch):
            reason = (
                "at the `auto` power level this GPU can stop some counters' clock; "
                "`amd-smi set -g N -l stable_std` prevents that"
            )
            reading.mark_estimates([record.kernel for record in reading.kernels], reason, TRACED_METRICS)

    def explain(self, job: Job, output: str) -> ProfilerFailure | None:
        for pattern, remedy in _REMEDIES.items():
            if found := re.search(f"(?:{pattern}).*", output):
                return ProfilerFailure(f"{found[0].strip()[:200].rstrip('.')}. {remedy}", lasting=True)
        if found := _UNKNOWN_COUNTER.search(output):
            line = output[found.start() :].partition("\n")[0][:300]
            listing = f"{_PROGRAMS[self.generation]} {_LISTINGS[self.generation][-1]}"
            return ProfilerFailure(f"{line}. `{listing}` lists the counters of this GPU.")
        # The program already ran without the profiler, so an exception while counting is the profiler's.
        words = r"HW limit|hardware|GFXIP" + r"|what\(\):" * (job.role == "counters")
        if failure := known_failure("\n".join(re.findall(f".*(?:{words}).*", output))):
            return failure
        found = re.search(r"^F\d{4,8} [\d:.]+ .*?\] (.*)", output, re.MULTILINE)
        return ProfilerFailure(found[1].strip()[:300]) if found else None

    def explain_hang(self, job: Job, output: str) -> str | None:
        failure = self.explain(job, output)
        return str(failure) if failure else super().explain_hang(job, output)


def _with_folder(words: list[str], folder: Path) -> list[str]:
    """Fill the folder into a command. One that v1's and v2's scripts would mangle is passed as fd 9."""
    if _PLAIN.fullmatch(str(folder)):
        return [word.replace(_FOLDER, str(folder)) for word in words]
    quoted = (
        word.replace(_FOLDER, "/proc/$$/fd/9") if word.startswith(_FOLDER) else shlex.quote(word)
        for word in words
    )
    return ["/bin/sh", "-c", f'exec 9<"$0" && exec {" ".join(quoted)}', str(folder)]


def _dispatches(folder: Path) -> "Profile | None":
    """The profile in a folder, or None if no kernel ran, which leaves no file or an empty one."""
    tables = [path for path in folder.rglob("*.csv") if not path.name.endswith("agent_info.csv")]
    return parse_output(folder) if any(map(_has_rows, tables)) else None


def _function_reading(job: Job) -> Reading:
    """Autotuning launches differently in each pass, so the measured calls are picked before the join."""
    from profcollect.parsers.merge import join_passes

    assert job.measured
    passes = [each for each in map(_dispatches, sorted(job.folder.glob("pmc_*"))) if each is not None]
    if not passes:
        return Reading([])
    picked = [job.measured(chosen_launches(profile, job.kernels)) for profile in passes]
    measured = [profile for profile in picked if profile]
    if len(measured) < len(passes):
        return Reading.of(join_passes(passes), replace(job, measured=None))
    return Reading.of(join_passes(measured), replace(job, measured=lambda chosen: chosen))


def _may_stop_counting(arch: str) -> bool:
    """Whether an RDNA 3 or 4 GPU of this machine is at the power level at which its counters can stop."""
    if not arch.startswith(("gfx11", "gfx12")):
        return False
    for node in _SYSFS.glob("kfd/kfd/topology/nodes/*"):
        with suppress(OSError, KeyError):
            properties = dict(re.findall(r"(\w+) (\d+)", (node / "properties").read_text()))
            # 110001 stands for gfx1101.
            major, rest = divmod(int(properties["gfx_target_version"]), 10000)
            if arch.startswith(f"gfx{major}{rest // 100:x}{rest % 100:x}"):
                card = _SYSFS / f"drm/renderD{properties['drm_render_minor']}/device"
                if (card / "power_dpm_force_performance_level").read_text().strip() == "auto":
                    return True
    return False


def _has_rows(table_file: Path) -> bool:
    with table_file.open("rb") as file:
        lines = filter(bytes.strip, file)
        return bool(next(lines, None) and next(lines, None))
