"""The errors of a file that cannot be read as a profile, and what the profilers' own error messages mean."""

import re
from typing import NamedTuple

from profcollect.errors import ProfcollectError


class ParseError(ProfcollectError):
    """A file could not be read as a profile."""


class UnknownFormatError(ParseError):
    """A file holds nothing that a known profiler writes."""


class DeviceFileError(UnknownFormatError):
    """A file that describes a GPU for the files beside it, and holds no kernel itself."""


class BenchmarkFileError(UnknownFormatError):
    """The JSON of Google Benchmark or NVBench, which holds cases and no launches."""


BENCHMARK_KEY = re.compile(r'"benchmarks"\s*:\s*\[|"(num_cpus|global_memory_bus_width)"\s*:')
"""Found only in such a file."""


class ProfilerError(ParseError):
    """A file holds a profiler's error in place of data. `cause` is a key of `FAILURES`, or `unknown`."""

    def __init__(self, message: str, cause: str = "unknown") -> None:
        super().__init__(message)
        self.cause = cause


class SelectionError(ProfcollectError):
    """Kernels cannot be selected as asked: a bad pattern, or a file without the information."""


class Failure(NamedTuple):
    pattern: str
    explanation: str


# Causes come before their consequences: a denied counter also ends in "No kernels were profiled".
FAILURES = {
    "permission": Failure(
        r"ERR_NVGPUCTRPERM|permission to (access NVIDIA GPU Performance|profile)",
        "This user may not read the GPU's performance counters. Profile as root, or have an administrator "
        "load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0. Timing with nsys needs neither.",
    ),
    "old_driver": Failure(
        r"driver is not compatible|driver version is insufficient|incompatible CUDA driver",
        "The driver is too old for this profiler. Update the driver, or use an older profiler.",
    ),
    "no_driver": Failure(
        r"failed to connect to the CUDA driver|unable to locate cuda driver|Driver could not be loaded",
        "No NVIDIA driver was found. Check that nvidia-smi works where the profiler runs.",
    ),
    "unsupported_gpu": Failure(
        r"not supported on (devices with compute capability|device|this device)|ERR_NVGPU\b",
        "The profiler does not support this GPU. From compute capability 7.5 on, use ncu and nsys in place "
        "of nvprof; before 7.0, use nvprof.",
    ),
    "busy": Failure(
        r"driver resource was unavailable",
        "Another tool holds the counters. Pause DCGM, or wait for the other profiler.",
    ),
    "too_many_counters": Failure(
        r"out of HW limit|exceeded hardware block counters limit|exceeds the capabilities of the hardware",
        "The counters do not fit in one pass. Split them over several.",
    ),
    "no_counters": Failure(
        r"GFXIP is not supported",
        "rocprof has no counters for one of this machine's GPUs, often an integrated one. Disable that GPU, "
        "or use a newer rocprofv3.",
    ),
    "lost_records": Failure(
        r"records have invalid timestamps|Some profiling data are not recorded",
        "nvprof lost records. Give it a larger --device-buffer-size or --profiling-semaphore-pool-size if it "
        "names one; otherwise have the program call cudaProfilerStop() before it exits.",
    ),
    "no_program": Failure(
        r"does not exist or is not an executable|Error: application not found",
        "The program was not found. Check its path, and that it was built.",
    ),
    "bad_option": Failure(
        r"unrecognised option|Encountered invalid option",
        "This version of the profiler does not know an option that it was given.",
    ),
    "bad_report": Failure(
        r"Could not open report file|Failed to load report file|Unable to import nvprof|Exportation error",
        "The report is missing, damaged, or newer than the tool that tried to read it.",
    ),
    "launch_failed": Failure(r"==ERROR== LaunchFailed", "A kernel launch failed under the profiler."),
    "program_failed": Failure(
        r"application returned (an error|non-zero) code|Application received signal",
        "The program failed. Run it without the profiler to see why.",
    ),
    "no_kernels": Failure(
        r"No kernels were profiled|does not contain (CUDA kernel|GPU trace|CUDA trace) data"
        r"|No CUDA application was profiled|No profile data collected|No events/metrics were profiled",
        "The profiler saw no kernel. Check that the program launches one, that kernel filters match, and "
        "that child processes are followed.",
    ),
    # Last, since any C++ program can die with these words.
    "integrated_gpu": Failure(
        r"what\(\): +(unordered_map|_Map_base)::at",
        "rocprofv3 dies this way when the machine has a GPU without counters, such as an integrated one, "
        "even if HIP_VISIBLE_DEVICES hides it. Disable that GPU, or use a ROCm release after April 2026.",
    ),
}
_PATTERNS = {cause: re.compile(failure.pattern, re.IGNORECASE) for cause, failure in FAILURES.items()}
ANY_FAILURE = re.compile("|".join(failure.pattern for failure in FAILURES.values()), re.IGNORECASE)
LOSES_LAUNCHES = re.compile(
    "|".join(FAILURES[cause].pattern for cause in ("lost_records", "launch_failed", "program_failed"))
    + r"|==ERROR== (Failed to (prepare|profile|handle)"
    + r"|An error (occurred while trying to profile|was reported))",
    re.IGNORECASE,
)
"""A message beside a table that shows that the table lacks some of the program's launches."""
# A profiler that fails also ends the program, and then reports that as well.
_CONSEQUENCES = ("program_failed", "no_kernels")
_OWN_ERROR = re.compile(r"(?:==ERROR==|(?:==\d+==|={8}) Error:) +(.*\S)")
_EMPTY_WORDS = re.compile(
    r"An error occurred while trying to profile|For more information|CUDA profiling error"
)
_QUOTED_ERRORS = 3


def explain_log(log: str) -> tuple[str, str] | None:
    """The root cause in a profiler's log, as a key of `FAILURES`, and its line followed by the remedy."""
    for cause, pattern in _PATTERNS.items():
        if match := pattern.search(log):
            if cause in _CONSEQUENCES and (errors := _own_errors(log)):
                return (
                    "unknown",
                    f"{errors}\nThe profiler itself failed. Try fewer counters or another version.",
                )
            line = log[log.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
            return cause, f"{line.strip()[:300]}\n{FAILURES[cause].explanation}"
    return None


def _own_errors(log: str) -> str:
    """The first few errors that are about neither the program nor a cause that we know."""
    errors = dict.fromkeys(
        match[1][:200].rstrip(".")
        for match in _OWN_ERROR.finditer(log)
        if not ANY_FAILURE.search(match[0]) and not _EMPTY_WORDS.match(match[1])
    )
    return ". ".join(list(errors)[:_QUOTED_ERRORS])
