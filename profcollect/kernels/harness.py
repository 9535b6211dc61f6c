"""The program that runs a `kernel` or `function` case, as an ordinary child that any profiler can wrap.

    python -m profcollect.kernels.harness INPUT.json validate|time|trace|counters|simulation [FLAG...]

INPUT.json describes the case, and `protocol` lists the flags. The harness prints its result as JSON, on one
line that starts with RESULT_MARK. A wrong answer or an unsupported case still exits 0.
"""

import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

from profcollect.kernels.protocol import CALLS_FILE, TORCH_TRACE, WARM_UP, print_result, profiled_iterations
from profcollect.kernels.runtime import SIMULATOR, KernelError, Unsupported, WrongAnswer
from profcollect.kernels.timing import time_function, time_kernels


def _run_kernel(harness_input: dict[str, Any], mode: str, flags: tuple[str, ...]) -> dict[str, Any]:
    # Most of a short process is imports: the garbage collector would only slow them, and interrupt timing.
    gc.disable()
    if mode != "validate":
        # OpenBLAS's idle threads spin on the cores that a CPU device needs. Set before NumPy is loaded.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from profcollect.kernels.kernel_target import KernelWorkload

    selector = SIMULATOR if mode == "simulation" else harness_input["selector"]
    workload = KernelWorkload(
        harness_input, Path(harness_input["folder"]), harness_input["runtime"], selector
    )
    if mode == "validate":
        workload.iterate()
        workload.check()
        return {"metrics": {}, "timed": True}
    if mode == "time":
        return time_kernels(workload, harness_input["launches"], harness_input["iterations"])
    warm_up, measured = profiled_iterations(mode, harness_input["iterations"])
    for _ in range((WARM_UP in flags) + warm_up + measured):
        workload.iterate()
    return {}


def _run_function(
    harness_input: dict[str, Any], mode: str, flags: tuple[str, ...], calls_file: Path
) -> dict[str, Any]:
    from profcollect.kernels.function_target import FunctionWorkload

    workload = FunctionWorkload(harness_input, Path(harness_input["folder"]))
    if mode == "validate":
        if workload.timed:
            workload.iterate()
        return {"metrics": workload.check(), "timed": workload.timed}
    if mode == "time":
        return time_function(workload.iterate, harness_input["iterations"])
    _, measured = profiled_iterations(mode, harness_input["iterations"])
    if flags and flags[-1].startswith(TORCH_TRACE):
        return workload.trace_with_torch(measured, flags[-1].removeprefix(TORCH_TRACE))
    workload.profile(measured, flags).append_to(calls_file)
    return {}


def main(input_file: str, mode: str, *flags: str) -> int:
    harness_input = json.loads(Path(input_file).read_bytes())
    try:
        if "function" in harness_input:
            result = _run_function(harness_input, mode, flags, Path(input_file).with_name(CALLS_FILE))
        else:
            result = _run_kernel(harness_input, mode, flags)
    except WrongAnswer as error:
        result = {"status": "invalid", "cause": str(error)}
    except (Unsupported, NotImplementedError) as error:
        result = {"status": "unsupported", "cause": str(error) or "not implemented"}
    except KernelError as error:
        print(error, file=sys.stderr)
        lines = str(error).splitlines()
        detail = next((line for line in lines[1:] if "error" in line.lower()), " ".join(lines[1:4]))
        result = {"status": "failed", "cause": " ".join(f"{lines[0]} {detail}".split())[:500]}
    print_result(result)
    status = int(result.get("status") == "failed")
    if "function" not in harness_input and mode in ("validate", "time"):
        os._exit(status)  # Python's normal shutdown is slow, and only a profiler or a user's code needs it
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
