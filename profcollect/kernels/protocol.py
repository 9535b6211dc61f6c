"""What the runner and the harness agree on."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

RESULT_MARK = "profcollect-result: "
TRACED_ITERATIONS = 10
NVTX_RANGE = "profcollect"
"""Surrounds each measured call of a function under a profiler."""
CALLS_FILE = "calls.jsonl"
"""Beside the harness_input. Each profiled process of a function adds a `Calls` to it."""
# Flags of a profiled function.
BY_CLOCK, UNMARKED = "--by-clock", "--unmarked"
"""In place of the NVTX range: pause around the measured calls and note their times, or do neither."""
STOP_AFTER_WARM_UP, STOP_AFTER_RESET = "--stop-after-warm-up", "--stop-after-reset"
"""End before the first measured call, so that a profiler shows the launches that are not to count."""
PAUSE_NS = 2_000_000
"""The GPU's and the host's timestamps agree to well within half of this."""


class Calls(NamedTuple):
    """What tells a process's measured calls from the rest."""

    has_reset: bool
    in_range: bool
    """The NVTX range holds all their launches."""
    spans: list[tuple[int, int]]
    """By CLOCK_BOOTTIME, from the middle of the pause before them to the middle of the one after."""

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
    # -P: a file in the working folder must not stand in for one of our imports.
    return [sys.executable, "-P", "-m", module, *arguments]


def harness_command(input_file: str, mode: str) -> list[str]:
    return python_command("profcollect.kernels.harness", input_file, mode)


def profiled_iterations(mode: str, iterations: int | None) -> tuple[int, int]:
    """A kernel's warm-up iterations under a profiler, and the measured ones. Counts need no repeating."""
    return (1, iterations or TRACED_ITERATIONS) if mode == "trace" else (0, 1)
