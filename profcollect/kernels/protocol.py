"""How the runner starts the harness, and how the harness reports back."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

RESULT_MARK = "profcollect-result: "
HARNESS = "profcollect.kernels.harness"
SERVE = "--serve"
"""With a file descriptor: read requests from stdin, and write each one's exit status to that descriptor."""
MUST_END = b"x"
"""Follows that status if the process is ending, since the kernel may have damaged it."""
TRACED_ITERATIONS = 10
NVTX_RANGE = "profcollect"
"""Surrounds each measured call of a function under a profiler."""
CALLS_FILE = "calls.jsonl"
"""Lies beside the harness's input file. Each profiled process of a function appends a `Calls` to it."""

WARM_UP = "--warm-up"
"""Flag for a kernel: run one more iteration first, for a profiler that counts with warm caches."""
BY_CLOCK, UNMARKED = "--by-clock", "--unmarked"
"""Flags for a function, in place of the NVTX range: record the measured calls' times, or leave no mark."""
STOP_AFTER_WARM_UP, STOP_AFTER_RESET = "--stop-after-warm-up", "--stop-after-reset"
"""Flags for a function: exit before the first measured call, to show which launches must be left out."""
TORCH_TRACE = "--torch-trace="
"""Flag for a function, followed by a path: trace it with torch.profiler, with each call marked as a STEP."""
STEP = "ProfilerStep#"
PAUSE_NS = 2_000_000
"""The pause around calls marked BY_CLOCK. GPU and host timestamps agree to well within half of it."""


class Calls(NamedTuple):
    """How to tell the launches of a process's measured calls from those of its set-up and `reset`."""

    has_reset: bool
    in_range: bool
    """The NVTX range holds all their launches."""
    spans: list[tuple[int, int]]
    """The calls' times by CLOCK_BOOTTIME, from the middle of one pause to the middle of the next."""

    def append_to(self, path: Path) -> None:
        with path.open("a") as file:
            print(json.dumps(self), file=file)


def read_calls(path: Path) -> list[Calls]:
    return [Calls(*json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


def print_result(result: object) -> None:
    # On a line of its own, whatever a driver or a user's code has printed.
    print(f"\n{RESULT_MARK}{json.dumps(result)}", flush=True)


def read_result(output: str) -> Any:
    """What `print_result` last printed, or None."""
    _, mark, rest = output.rpartition(RESULT_MARK)
    return json.loads(rest.partition("\n")[0]) if mark else None


def python_command(module: str, *arguments: str) -> list[str]:
    # -P: a file in the working folder must not shadow one of our imports.
    return [sys.executable, "-P", "-m", module, *arguments]


def harness_command(input_file: str, mode: str, python: str | None = None) -> list[str]:
    """`python` is the user's own interpreter, if the spec names one."""
    if python:
        return [python, str(Path(__file__).with_name("standalone.py")), input_file, mode]
    return python_command(HARNESS, input_file, mode)


def profiled_iterations(mode: str, iterations: int | None) -> tuple[int, int]:
    """How many warm-up and measured iterations run under a profiler. Counters need only one."""
    return (1, iterations or TRACED_ITERATIONS) if mode == "trace" else (0, 1)
