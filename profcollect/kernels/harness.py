"""The program that runs a `kernel` or `function` case, as an ordinary child that any profiler can wrap.

    python -m profcollect.kernels.harness INPUT.json compile|validate|time|trace|counters|simulation [FLAG...]

INPUT.json describes the case, and `protocol` lists the flags. The harness prints its result as JSON, on one
line that starts with RESULT_MARK. A wrong answer or an unsupported case still exits 0.
With SERVE, one process takes many such requests for kernels.
"""

import ctypes
import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

from profcollect.kernels.protocol import (
    CALLS_FILE,
    MUST_END,
    SERVE,
    TORCH_TRACE,
    WARM_UP,
    print_result,
    profiled_iterations,
)
from profcollect.kernels.runtime import SIMULATOR, KernelError, Unsupported, WrongAnswer
from profcollect.kernels.timing import time_function, time_kernels


def _run_kernel(harness_input: dict[str, Any], mode: str, flags: tuple[str, ...]) -> dict[str, Any]:
    if mode == "compile":
        from profcollect.kernels.compiling import compiled_kernels

        return {"metrics": {}, "kernels": compiled_kernels(harness_input)}
    # Most of a short process is imports: the garbage collector would only slow them, and interrupt timing.
    gc.disable()
    # OpenBLAS's idle threads would spin on the cores that a CPU device needs. Set before NumPy is loaded.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    from profcollect.kernels.kernel_target import KernelWorkload

    selector = SIMULATOR if mode == "simulation" else harness_input["selector"]
    folder = Path(harness_input["folder"])
    with KernelWorkload(harness_input, folder, harness_input["runtime"], selector) as workload:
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


def _answer(input_file: str, mode: str, *flags: str) -> dict[str, Any]:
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
    return result


def _serve(answers: int) -> None:
    for line in sys.stdin:
        result = _answer(*json.loads(line))
        status = result.get("status")
        # A wrong answer may come from a stray write, and a failed launch spoils a CUDA context.
        is_sound = status in (None, "unsupported") or "does not compile" in result["cause"]
        sys.stderr.flush()
        ctypes.CDLL(None).fflush(None)  # a simulator prints its counts through the C library
        os.write(answers, b"%d" % (status == "failed") + MUST_END * (not is_sound))
        if not is_sound:
            break
        gc.collect(0)
    os._exit(0)  # Python's normal shutdown is slow, and only a profiler or a user's code needs it


def main(first: str, *arguments: str) -> int:
    if first == SERVE:
        _serve(int(arguments[0]))
    return int(_answer(first, *arguments).get("status") == "failed")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
