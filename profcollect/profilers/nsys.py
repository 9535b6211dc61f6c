"""Nsight Systems: kernel times from a trace that barely slows the program."""

import re
from pathlib import Path
from typing import ClassVar

from profcollect.parsers.errors import ProfilerError
from profcollect.profilers.base import Invocation, Job, NoKernel, ProfilerFailure, Reading, listed
from profcollect.profilers.vendor import VendorTool, capability, escape_macros, known_failure
from profcollect.spec.profiling import ProfilerSettings

OLDEST_GPU = 6.0  # Pascal
# Each with its short form, if it has one.
_ALWAYS = {"--trace=cuda,nvtx": "-t", "--sample=none": "-s", "--cpuctxsw=none": ""}
# By default, kernels inside a CUDA graph go unlisted, and tracing events adds false dependencies.
# The environment can hold secrets.
_WHERE_KNOWN = ("--cuda-graph-trace=node", "--cuda-event-trace=false", "--discard-environment=true")
_FORCE = "--force-overwrite=true"


class Nsys(VendorTool[ProfilerSettings]):
    name = "nsys"
    roles = ("trace",)
    install = "Nsight Systems, which the CUDA toolkit includes"
    reserved: ClassVar = {"--output -o --export --force-overwrite -f": "profcollect places the report"}
    noise = re.compile(r"(?:^\[\d/\d\] \[.*\n+)+", re.MULTILINE)
    marks_calls_by = "range"

    def suits(self) -> bool:
        device = self.context.device
        return device.runtime == "cuda" and (capability(device) or OLDEST_GPU) >= OLDEST_GPU

    def probe(self) -> str:
        version = self.version(r"Nsight Systems version (\S+)")
        self.help = self.ask(self.program, "profile", "--help")
        return version

    def commands(self, job: Job) -> list[Invocation]:
        known = [flag for flag in _WHERE_KNOWN if self.knows(flag.partition("=")[0])]
        flags = [flag for flag, short in _ALWAYS.items() if not (short and self.is_given(short))]
        tool, report = [*self.launcher, self.program], job.folder / "report"
        options = [
            *self.unless_given(*flags, *known),
            *self.settings.args,
            _FORCE,
            f"--output={escape_macros(report)}",
        ]
        # The SQLite export holds plain integers, so the program keeps its locale.
        if "%" not in str(report):
            return [Invocation([*tool, "profile", *options, "--export=sqlite", *job.argv])]
        # --export would expand the name a second time, and then write to /tmp.
        export = [*tool, "export", "--type=sqlite", _FORCE, f"--output={report}.sqlite", f"{report}.nsys-rep"]
        return [Invocation([*tool, "profile", *options, *job.argv]), Invocation(export)]

    def needs_own_temp_in_ranks(self, job: Job) -> bool:
        return True  # it streams the environment into a file there, which all can read

    def fatal(self, job: Job) -> re.Pattern[str]:
        return re.compile(r"FATAL ERROR: .*QuadD")

    def read(self, job: Job, output: str) -> Reading:
        from profcollect.parsers import parse

        export = job.folder / "report.sqlite"
        if not export.exists():
            raise self.explain(job, output) or ProfilerFailure(_why_no_export(job.folder))
        try:
            profile = parse(export)
        except ProfilerError as error:
            if error.cause != "no_kernels":
                raise
            raise NoKernel(detail=_diagnostics(str(error))) from None
        ranges = [activity.name for activity in profile.nvtx_ranges]
        marked = f"NVTX ranges: {listed(ranges)}." if ranges else ""
        if not len(profile):
            hidden = [warning for warning in profile.warnings if "CUDA graph" in warning]
            raise NoKernel(detail=" ".join([marked, *hidden, _diagnostics(" ".join(profile.warnings))]))
        if job.kernels.nvtx is not None and not any(record.nvtx_range for record in profile):
            seen = [record.kernel for record in profile.summary()]
            raise NoKernel(seen, f"(none of them launched inside an NVTX range) {marked}")
        reading = Reading.of(profile, job)
        if not reading.kernels:
            raise NoKernel(reading.seen, f"({marked})" if job.kernels.nvtx is not None else "")
        reading.metrics = profile.process_totals()
        if job.own_range and reading.isolated:
            reading.processes = _launching_processes(export, job.own_range)
        return reading

    def explain(self, job: Job, output: str) -> ProfilerFailure | None:
        if (job.folder / "report.sqlite").exists():
            return None  # nsys did its part, and the output is the program's
        if stream := next(job.folder.glob("*.qdstrm"), None):
            return ProfilerFailure(
                f"it left only the raw stream {stream.name}, since its importer is missing or cannot start; "
                "check that its QdstrmImporter runs, which needs libdw.so.1 (Debian's libdw1), "
                "or install the whole of Nsight Systems",
                lasting=True,
            )
        return known_failure(re.sub(r"what\(\):.*", "", output))  # a C++ exception is the program's


def _launching_processes(export: Path, own_range: str) -> int:
    """How many processes launched a kernel once the range had first opened. Autotuning ends before that."""
    from profcollect.parsers.formats.database import open_database

    with open_database(export.absolute(), export.name) as database:
        text_id = database.column_or_null("NVTX_EVENTS", "textId")
        name = f"COALESCE(text, (SELECT value FROM StringIds WHERE id = {text_id}))"
        opened = f"SELECT MIN(start) FROM NVTX_EVENTS WHERE {name} = '{own_range}'"
        sql = f"SELECT COUNT(DISTINCT globalPid) FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE start >= ({opened})"
        return int(database.query(sql).fetchone()[0])


def _why_no_export(folder: Path) -> str:
    if any(folder.glob("report.*rep")):
        return "it wrote a report and no SQLite export; run `nsys export --type sqlite` on it to see why"
    return (
        "it ended without an error and left no report; a capture range may never have started, "
        "or a launcher may not share the results folder"
    )


def _diagnostics(message: str) -> str:
    """nsys's own account of an empty capture, which names a missing or unsupported driver."""
    found = re.search(r"nsys said: .*", message)
    return found[0] if found else ""
