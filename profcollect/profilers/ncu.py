"""Nsight Compute: hardware counters on NVIDIA GPUs from Volta on."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from profcollect.model import Role
from profcollect.parsers.counters import ncu as table
from profcollect.parsers.model import COLLECTIVE, Record
from profcollect.profilers.base import Invocation, Job, NoKernel, ProfilerFailure, Reading
from profcollect.profilers.counting import (
    CounterSettings,
    check_counts,
    name_filters,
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
from profcollect.spec.fields import Texts, doc
from profcollect.spec.profiling import KernelChoice
from profcollect.tools import find_tool

if TYPE_CHECKING:
    from profcollect.parsers.profile import Profile

OLDEST_GPU = 7.0  # Volta
_TURING, _LAST_FOR_VOLTA = 7.5, (2025, 2)
# Each counted launch is replayed several times. Launches of one shape count alike, so a few are enough.
_DEFAULT_LAUNCHES = 3
_UNITS = ("base", "auto")
_SOURCE = "source-page.csv"
_RANGE_FILTERS = ("--nvtx-include", "--nvtx-exclude")
_OWN_FILTERS = (
    *("--kernel-id", "--kernel-name", "-k", "--kernel-regex", "--kernel-name-base", "--filter-mode"),
    *("--launch-count", "-c", "--launch-skip", "-s", "--launch-skip-before-match", "--range-filter"),
    *(*_RANGE_FILTERS, "--profile-from-start"),
)
# These also leave launches out, and work beside our filters.
_OTHER_LIMITS = (
    *("--devices", "--target-processes-filter", "--exclude-processes", "--app-replay-mode"),
    *("--native-include", "--native-exclude", "--python-include", "--python-exclude"),
)
# Options to drop if an old release refuses them. The filters only save time, and a release that does not
# know --config-file reads no such file.
_FILTERS = ("--kernel-id", "--kernel-name-base")
_REFUSAL = re.compile(rf"(?:unrecogni[sz]ed|unknown|invalid) .*?({'|'.join(_FILTERS)}|--config-file)", re.I)
_ATTRIBUTE = re.compile(r"(device|numa|nvlink|c2clink|profiler)__")

_NVTX_QUANTIFIER = re.compile(r"[@,\[\]/*+]")


class NcuSettings(CounterSettings):
    sections: Texts = doc("Sections to collect as well, such as SpeedOfLight.", [])
    cache: Literal["cold", "warm"] = doc(
        "`cold` flushes caches before each replay of a kernel; `warm` reruns the program in its place.",
        "cold",
    )
    launches: Annotated[int, Field(ge=1)] | Literal["all"] | None = doc(
        f"Launches to count of each kernel; by default {_DEFAULT_LAUNCHES} where that is a fair sample."
    )


class Ncu(VendorTool[NcuSettings]):
    name = "ncu"
    roles = ("counters",)
    Settings = NcuSettings
    install = "Nsight Compute, which the CUDA toolkit includes"
    reserved: ClassVar = {
        "--metrics": "list them under `counters`",
        "--export -o --import -i --log-file --force-overwrite -f": "profcollect places the report",
    }
    marks_calls_by = "range"
    _refused: frozenset[str] = frozenset()
    _available: frozenset[str] = frozenset()

    def suits(self) -> bool:
        device = self.context.device
        is_needless = times_suffice(self.settings, self.context) and not self.settings.sections
        return (
            device.runtime == "cuda"
            and (capability(device) or OLDEST_GPU) >= OLDEST_GPU
            and not (is_needless and find_tool("nsys"))
        )

    @property
    def _chip(self) -> str | None:
        return table.chip_of(str(capability(self.context.device) or ""))

    def probe(self) -> str:
        version = self.version(r"Nsight Compute[\s\S]*Version (\S+)")
        if (found := capability(self.context.device)) and found < OLDEST_GPU and not self.launcher:
            raise ProfilerFailure(
                f"it does not support compute capability {found}; use nvprof, from CUDA 12 or older",
                lasting=True,
            )
        release = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if found and found < _TURING and release > _LAST_FOR_VOLTA and not self.launcher:
            raise ProfilerFailure(
                f"version {version} does not support compute capability {found}; install Nsight Compute "
                "2025.2 or older and give its `path`, or use nvprof",
                lasting=True,
            )
        self.help = self.ask(self.program, "--help")
        # --query-metrics aborts without a driver, so it is run only where there may be one.
        if self._chip is None and (self.launcher or self.context.device.vendor == "nvidia"):
            listing = self.ask(self.program, "--query-metrics")
            self._available = frozenset(re.findall(r"^\w+__\w+", listing, re.MULTILINE))
        return version

    def _counters(self) -> list[str]:
        wanted = wanted_metrics(self.settings, self.context)
        names = table.request(wanted, self._chip)
        if self._available:
            # The chip that is most like this one, going by the counters that it has.
            requests = [table.request(wanted, chip) for chip in table.CHIPS]
            whole = [request for request in requests if all(map(self._has, request))]
            names = max(whole, key=len, default=list(filter(self._has, names)))
        return list(dict.fromkeys([*names, *self._raw()]))

    def _has(self, counter: str) -> bool:
        return counter.startswith("launch__") or counter.partition(".")[0] in self._available

    def _raw(self) -> list[str]:
        return raw_counters(self.settings, self.context, r"\w+__[\w.]+")

    def requested(self, role: Role) -> object:
        return [*table.request(wanted_metrics(self.settings, self.context), self._chip), *self._raw()]

    @property
    def _may_filter(self) -> bool:
        return self._refused.isdisjoint(_FILTERS) and not self.is_given(*_OWN_FILTERS)

    def adapt(self, output: str) -> None:
        self._refused |= set(_REFUSAL.findall(output))

    def fatal(self, job: Job) -> re.Pattern[str]:
        """Any error fails the pass. A collective is ended too, so that the rest is counted without it."""
        if job.may_drop_collectives and self.can_leave_out_kernels():
            return re.compile(rf'==ERROR== |==PROF== Profiling "[^"\n]*(?:{COLLECTIVE.pattern})')
        return re.compile("==ERROR== ")

    def can_leave_out_kernels(self) -> bool:
        return self._may_filter and not self.is_given("--communicator")  # that replays the ranks in step

    def needs_own_temp_in_ranks(self, job: Job) -> bool:
        """Its lock is there, and a rank that held it while waiting for a collective would block its peers."""
        return job.traced is None or bool(job.left_out)

    def kernels_begun(self, output: str) -> list[str]:
        return re.findall(r'==PROF== Profiling "([^"\n]*)', output)

    def _cap(self, job: Job) -> int | None:
        return job.cap(self.settings.launches, _DEFAULT_LAUNCHES) if self._may_filter else None

    def _range(self, job: Job) -> str | None:
        """The NVTX range to filter by. Two filters would add up, so a second range is left to reading."""
        if job.kernels.nvtx is not None and not self.is_given(*_OWN_FILTERS):
            return job.kernels.nvtx
        return None if self.is_given(*_RANGE_FILTERS) else job.own_range

    def _warms_up(self, job: Job) -> bool:
        """Whether a `kernel` target needs a warm-up to fill the caches. A user's filter would count it."""
        return self.settings.cache == "warm" and bool(job.launches) and not self.is_given(*_OWN_FILTERS)

    def _no_config_files(self) -> list[str]:
        """Options that ignore ncu's files in the working folder and home, which could rename kernels."""
        options = [] if "--config-file" in self._refused else ["--config-file off"]
        return [*options, "--rename-kernels off"] if self.knows("--rename-kernels") else options

    def commands(self, job: Job) -> list[Invocation]:
        defaults = [*self._no_config_files(), "--target-processes all", "--clock-control none"]
        if self.settings.cache == "warm" and job.ranks:  # one rank cannot be run again without the others
            defaults.append("--cache-control none")
        elif self.settings.cache == "warm":
            defaults += ["--replay-mode application", "--cache-control none"]
        if job.kernels.nvtx is not None or job.own_range:
            defaults.append("--nvtx")
        if job.kernels.nvtx is not None and self.knows("--nvtx-push-pop-scope"):
            defaults.append("--nvtx-push-pop-scope process")  # a backward pass launches from other threads
        options = [*self.unless_given(*defaults), "--metrics", ",".join(self._counters())]
        options += [word for section in self.settings.sections for word in ("--section", section)]
        if self._warms_up(job):
            job = job.with_warm_up()  # unfiltered, since reading needs every launch to tell the warm-up
        elif self._may_filter:
            options += launch_filters(job.kernels, self._cap(job))
        if (name := self._range(job)) is not None:
            options += _range_filters(name)
        options += [
            *self.settings.args,
            "--export",
            escape_macros(job.folder / "report"),
            "--force-overwrite",
        ]
        tool = [*self.launcher, self.program]
        collect = Invocation([*tool, *options, *job.argv])
        printing = [*tool, *" ".join(self._no_config_files()).split()]
        printing += ["--import", str(_report(job)), "--csv", "--page", "raw"]
        # Base units round ratios to two decimals and scaled units round counts, so both are printed.
        pages = [["--print-units", units, "--log-file", str(_page(job, units))] for units in _UNITS]
        return [collect, *(Invocation([*printing, *page], {"LC_ALL": "C"}) for page in pages)]

    def source_commands(self, job: Job) -> list[Invocation]:
        """One launch of each kernel is enough to rank its lines."""
        from profcollect.parsers.formats.ncu.source import SOURCE_PAGE

        if not self._may_filter:
            return []
        tool = [*self.launcher, self.program, *" ".join(self._no_config_files()).split()]
        options = [*self.unless_given("--target-processes all", "--clock-control none"), *self.settings.args]
        options += ["--section", "SourceCounters", *self.unless_given("--import-source on")]
        options += [*launch_filters(job.kernels, 1), "--export", escape_macros(job.folder / "source")]
        page = [
            "--import",
            str(job.folder / "source.ncu-rep"),
            *SOURCE_PAGE,
            "--log-file",
            str(job.folder / _SOURCE),
        ]
        return [
            Invocation([*tool, *options, "--force-overwrite", *job.argv]),
            Invocation([*tool, *page], {"LC_ALL": "C"}),
        ]

    def with_source_lines(self, job: Job, kernels: list[Record]) -> list[Record]:
        from profcollect.parsers.formats.ncu.source import read_source_page, with_hottest_lines

        if not (job.folder / _SOURCE).exists():
            raise ProfilerFailure("it printed no source page")
        lines = read_source_page(job.folder / _SOURCE)
        # Without line information, the page has no table for a kernel.
        return [with_hottest_lines(record.model_copy(update={"lines": []}), lines) for record in kernels]

    def read(self, job: Job, output: str) -> Reading:
        from profcollect.parsers.formats.ncu import write_most_exact

        base, auto = (_page(job, units) for units in _UNITS)
        if not (base.exists() and auto.exists()):
            raise self.explain(job, output) or ProfilerFailure("it printed no table from its report")
        # A failed launch leaves the earlier ones valid, but the sum would be short.
        if failure := _failure(_own_lines(output, "ERROR")):
            raise failure
        merged = job.folder / "counters.csv"
        write_most_exact(base, auto, merged)
        if not merged.stat().st_size or (profile := parse_output(merged)) is None:
            return Reading([])
        reading = self._chosen(profile, job.with_warm_up() if self._warms_up(job) else job)
        reading.processes = len(set(re.findall(r"==PROF== Connected to process (\d+)", output)))
        asked = self._counters()
        if self._chip is None and not self._available:
            # Both spellings of the DRAM counters were tried, and a chip has one.
            asked = [name for name in asked if not name.startswith("dram__") or name in self._raw()]
        check_counts(reading, asked, table.FORMULAS, self.settings, self.context)
        reading.kernels = [self._without_attributes(record) for record in reading.kernels]
        if cap := self._cap(job):
            _note_cap(reading, profile, job.kernels.skip + cap)
        if job.kernels.nvtx is not None and job.traced is None and not self.knows("--nvtx-push-pop-scope"):
            reason = "before 2024.4, ncu leaves other threads' launches out of a pushed range"
            reading.mark_estimates([record.kernel for record in reading.kernels], reason)
        if self.settings.cache == "warm" and job.ranks:
            reason = "ranks cannot be rerun, so kernels were replayed, with their own data in the caches"
            reading.mark_estimates([record.kernel for record in reading.kernels], reason)
        is_in_range = bool(cap) and job.kernels.nvtx is not None
        reading.capped |= is_in_range or self.is_given(*_OWN_FILTERS, *_OTHER_LIMITS)
        return reading

    def _chosen(self, profile: "Profile", job: Job) -> Reading:
        """Select launches, trusting ncu's range filter: a range pushed by another thread is not printed."""
        if (name := self._range(job)) is None:
            return Reading.of(profile, job)
        stacks = [record.nvtx_stack for record in profile.without_raw()]
        profile = profile.take([row for row, stack in enumerate(stacks) if not _only_resembles(stack, name)])
        if name == job.own_range:
            return Reading.of(profile, replace(job, measured=lambda chosen: chosen))
        return Reading.of(profile, replace(job, kernels=job.kernels.model_copy(update={"nvtx": None})))

    def _without_attributes(self, record: Record) -> Record:
        """Drop the two hundred device attributes that the raw page repeats for each launch."""
        named = self._raw()
        raw = {
            name: value for name, value in record.raw.items() if name in named or not _ATTRIBUTE.match(name)
        }
        return record.model_copy(update={"raw": raw})

    def explain(self, job: Job, output: str) -> ProfilerFailure | None:
        if _report(job).exists():
            said = _own_lines(f"{output}\n{log_text(_page(job, units) for units in _UNITS)}", "ERROR")
        else:
            # The import's complaint about the missing report is a consequence, not the cause.
            said = re.sub(r".*Could not open report file.*", "", _own_lines(output, "ERROR|WARNING"))
        if failure := _failure(said):
            return failure
        if _report(job).exists():
            return None
        if re.search(r"No \w+ were profiled", said):
            available = output.partition("Available Kernels:")[2]
            return NoKernel(re.findall(r"^\s*\d+\. (.*\S)", available, re.MULTILINE))
        reached_the_import = _page(job, _UNITS[0]).exists() or "Could not open report" in output
        if reached_the_import:
            return ProfilerFailure(
                "it ended without an error and left no report; a launcher must share the results folder"
            )
        return None

    def explain_hang(self, job: Job, output: str) -> str | None:
        causes = [super().explain_hang(job, output)]
        if job.may_cap and not self._cap(job):
            causes.append("Every launch was being replayed; `launches` or `kernels` can limit that.")
        return " ".join(filter(None, causes)) or None


def _only_resembles(ranges: tuple[str, ...], name: str) -> bool:
    """Whether the filter's pattern for any domain may have matched a range of a longer name."""
    similar = [each for each in ranges if name in each]
    return bool(similar) and not any(each == name or each.endswith(f":{name}") for each in similar)


def _report(job: Job) -> Path:
    return job.folder / "report.ncu-rep"


def _page(job: Job, units: str) -> Path:
    return job.folder / f"{units}-units.csv"


def _own_lines(output: str, levels: str) -> str:
    """ncu's messages, without the program's."""
    return "\n".join(re.findall(f"==(?:{levels})==.*", output))


def _failure(said: str) -> ProfilerFailure | None:
    """ncu kills the program after an error of its own, so its own errors outrank the program's status."""
    own = re.sub(r".*application returned an error code.*", "", said)
    if failure := known_failure(own):
        return failure
    errors = dict.fromkeys(re.findall(r"==ERROR== (.*\S)", own))
    return ProfilerFailure(" ".join(list(errors)[:3])[:500]) if errors else known_failure(said)


def _note_cap(reading: Reading, profile: "Profile", limit: int) -> None:
    """ncu numbers a kernel's launches per shape, so a capped kernel of several shapes has a skewed mean."""
    # Counting by function errs towards `capped`, however a release numbers shapes and template instances.
    counts = Counter(record.short_name for record in profile.without_raw())
    cut = [record for record in reading.kernels if counts[record.short_name] >= limit]
    reading.capped = bool(cut)
    reading.mark_estimates(
        [record.kernel for record in cut if not (record.grid and record.block)],
        "it ran in several launch shapes, and only the first launches of each were counted",
    )


def launch_filters(choice: KernelChoice, cap: int | None) -> list[str]:
    """ncu's options for `kernels` and for the cap on each kernel's launches.

    --launch-count counts all kernels together, so the cap is a pattern on --kernel-id's invocation number.
    """
    names = _name_pattern(choice)
    options = []
    if names or cap:
        # Beside --kernel-id, --kernel-name is ignored.
        invocations = f"^({numbers_up_to(choice.skip + cap)})$" if cap else ""
        identifier = f"::regex:{names}:{invocations}" if names else f":::{invocations}"
        options += ["--kernel-name-base", "demangled", "--kernel-id", identifier]
    return options


def _name_pattern(choice: KernelChoice) -> str:
    wanted, unwanted = name_filters(choice)
    pattern = f"^(?!.*({unwanted})).*({wanted or '.'})" if unwanted else wanted
    return pattern.replace(":", r"\x3a")  # a colon ends the field


def numbers_up_to(limit: int) -> str:
    """A pattern for the numbers from 1 to `limit`."""
    digits = str(limit)
    if len(digits) == 1:
        return "|".join(map(str, range(1, limit + 1)))
    parts = ["[1-9]" + "[0-9]" * count for count in range(len(digits) - 1)]
    for place, digit in enumerate(map(int, digits)):
        if digit > (lowest := int(place == 0)):
            parts.append(f"{digits[:place]}[{lowest}-{digit - 1}]" + "[0-9]" * (len(digits) - place - 1))
    return "|".join([*parts, digits])


def _range_filters(name: str) -> list[str]:
    """Options for an NVTX range, pushed (with a slash) or started, in the default, named or any domain."""
    spellings = [_escaped(name)]
    domain, colon, rest = name.partition(":")
    if colon and domain and rest:
        spellings.append(f"{_escaped(domain)}@{_escaped(rest)}")
    if re.fullmatch(r"[\w .:-]+", name):
        spellings.append(f"regex:.*@{name}")
    return [word for text in spellings for end in ("/", "") for word in ("--nvtx-include", text + end)]


def _escaped(name: str) -> str:
    return _NVTX_QUANTIFIER.sub(r"\\\g<0>", name)
