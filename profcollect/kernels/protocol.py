"""What the runner and the harness agree on."""

import json
import sys
from typing import Any

RESULT_MARK = "profcollect-result: "
TRACED_ITERATIONS = 10
NVTX_RANGE = "profcollect"
"""Surrounds a function's `run` under a profiler, and nothing of its set-up or `reset`."""
RESETS = {"resets": True}
"""The result of a profiled function that has a `reset`."""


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


def harness_command(brief_file: str, mode: str) -> list[str]:
    return python_command("profcollect.kernels.harness", brief_file, mode)


def profiled_iterations(mode: str, iterations: int | None) -> tuple[int, int]:
    """Warm-up and measured iterations under a profiler. Counts do not need repeating."""
    return (1, iterations or TRACED_ITERATIONS) if mode == "trace" else (0, 1)
