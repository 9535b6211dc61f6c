"""`kernel` targets on OpenCL, and `function` targets."""

import json

import numpy as np
import pytest

from profcollect import ProfcollectError
from profcollect.kernels.kernel_target import KernelWorkload, make_buffer, mismatch

SOURCE = """
#include "step.h"
__kernel void add(__global T *data, int amount) { data[get_global_id(0)] += STEP * amount; }
__kernel void copy(__global const T *data, __global T *out) {
    out[get_global_id(0)] = data[get_global_id(0)];
}
"""
SPEC = """
grid: {type: [float32]}
kernel:
  source: k.cl
  defines: {T: type}
  buffers:
    data: {shape: [8], dtype: "{type}"}
    out: {shape: [8], dtype: "{type}", fill: poison}
  blocks: [2]
  threads: [4]
  launches:
    - {name: add, each: {amount: [1, 2]}, args: [data, amount]}
    - {name: copy}
  reference: {out: data + 6}
"""


@pytest.fixture
def kernel(project, harness, device):
    found = device("opencl")
    project.write("k.cl", SOURCE)
    project.write("step.h", "#define STEP 2\n")
    return lambda spec=SPEC, mode="validate": harness(spec, mode, "opencl", found.selector, found.env)


def test_an_in_place_buffer_is_restored_before_every_iteration(kernel, project, device):
    if device("opencl").env:
        pytest.skip("this driver is chosen by a variable, which a running process has already read")
    assert "status" not in kernel(SPEC + "  flush_cache: true\n")
    harness_input = json.loads((project.folder / "harness-input.json").read_text())
    workload = KernelWorkload(harness_input, project.folder, "opencl", harness_input["selector"])
    for _ in range(3):
        assert len(workload.iterate().launches_ns) == 3
        workload.check()


def test_the_launches_of_an_iteration_are_added_up_and_kept_by_kernel(kernel):
    result = kernel(SPEC + "iterations: 1\n", "time")
    kernels = {one["kernel"]: one["metrics"] for one in result["kernels"]}
    assert {name: one["calls"] for name, one in kernels.items()} == {"add": 2, "copy": 1}
    total = sum(one["calls"] * one["duration_ns"] for one in kernels.values())
    assert result["metrics"]["duration_ns"] == pytest.approx(total)


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ("[float32]", "[int64]", None, ""),
        ("data + 6}", "data + 6.01}", "invalid", "out is wrong in 8 of 8 places"),
        ("data + 6}", "data + 6.01}\n  tolerance: 0.01", None, ""),
        ("{name: copy}", "{name: copy, blocks: [1]}", "invalid", "out[4] is nan"),
        ("{out: data + 6}", "right.py:expected", None, ""),
        ("{out: data + 6}", "right.py:short", "failed", "has shape (4,), and the buffer (8,)"),
        ("data + 6}", "data.reshape(8).T + 6}", None, ""),
        ("data + 6}", "6}", "invalid", "expected 6"),
        ("data + 6}", "'data[arange(9)]'}", "failed", "the reference 'data[arange(9)]' cannot be worked out"),
        ("shape: [8]", "shape: [2**50]", "unsupported", "the host has too little memory"),
        ("name: copy", "name: move", "failed", "no kernel 'move'"),
        ("[data, amount]", "[data, int64(amount)]", "failed", "add does not take (buffer, int64)"),
        ("[data, amount]", "[data, amount / 1]", "failed", "add does not take (buffer, float32)"),
        ("{T: type}", "{T: \"'no_type'\"}", "failed", "does not compile"),
    ],
)
def test_answers_are_judged_and_mistakes_named(kernel, project, old, new, status, cause):
    project.write(
        "right.py",
        """
        def expected(data, type): return {"out": data + 6}
        def short(data): return {"out": data[:4]}
        """,
    )
    result = kernel(SPEC.replace(old, new))
    assert result.get("status") == status
    assert cause in result.get("cause", "")


def test_a_kernel_launched_in_several_shapes_claims_none(kernel):
    result = kernel(SPEC.replace("args: [data, amount]", "args: [data, amount], blocks: amount"), "time")
    shapes = [(one["grid"], one["block"]) for one in result["kernels"]]
    assert shapes == [(None, [4, 1, 1]), ([2, 1, 1], [4, 1, 1])]


def test_a_header_marked_once_is_pasted_once(kernel, project):
    project.write("step.h", '#include "twice.h"\n#include "twice.h"\n#define STEP twice(1)\n')
    project.write("twice.h", "#pragma once\nint twice(int value) { return 2 * value; }")
    assert "status" not in kernel()


def test_a_formula_promotes_bytes_as_the_kernel_does(kernel, project):
    project.write("k.cl", "__kernel void square(__global char *a, __global int *b) { *b = *a * *a / 3; }")
    assert "status" not in kernel("""
        kernel:
          {source: k.cl, name: square, blocks: 1, threads: 1, reference: {b: a * a // 3},
           buffers: {a: {shape: 1, dtype: int8, range: [90, 128]}, b: {shape: 1, dtype: int32}}}
    """)


@pytest.mark.parametrize(("dtype", "ends"), [("uint8", "0, 257"), ("uint8", "-1, 5"), ("float32", "3, 0")])
def test_an_impossible_range_is_a_mistake_in_the_spec(project, harness, dtype, ends):
    project.write("k.cl", SOURCE)
    spec = SPEC.replace(
        'data: {shape: [8], dtype: "{type}"', f"data: {{shape: 8, dtype: {dtype}, range: [{ends}]"
    )
    with pytest.raises(ProfcollectError, match=rf"spec.yaml:6.*\[{ends}\) is no range of {dtype}"):
        harness(spec)


REVERSE = """
__kernel void reverse(__global float *data, __local float *tile) {
    int me = get_local_id(0);
    tile[me] = data[me];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[me] = tile[get_local_size(0) - 1 - me];
}
"""


@pytest.mark.parametrize(
    ("size", "status", "cause"),
    [
        (", dynamic_shared_bytes: 4 * 8", None, ""),
        (", dynamic_shared_bytes: 2**30", "unsupported", "bytes of shared memory per block"),
        ("", "failed", "reverse takes 2 arguments, and `args` gives 1"),
    ],
)
def test_dynamic_shared_memory_is_the_last_parameter(kernel, project, size, status, cause):
    project.write("k.cl", REVERSE)
    result = kernel(f"""
        kernel:
          {{source: k.cl, name: reverse, buffers: {{data: {{shape: 8, fill: arange}}}}, blocks: 1, threads: 8,
           reference: {{data: 7 - data}}{size}}}
    """)
    assert result.get("status") == status
    assert cause in result.get("cause", "")


def test_a_case_beyond_the_simulators_limits_says_so_and_spares_the_others(project, oclgrind):
    project.write("k.cl", REVERSE)
    project.run("""
        grid: {size: [32, 32772]}
        kernel:
          {source: k.cl, name: reverse, buffers: {data: {shape: 8}}, blocks: 1, threads: 8,
           dynamic_shared_bytes: size}
        repeats: 1
        peaks: never
    """)
    small, large = project.cases()
    if large.status == "unsupported":
        pytest.skip("this device has no more shared memory than the simulator")
    assert (small.metrics["global_loads"], "global_loads" in large.metrics) == (8, False)
    assert "oclgrind: on its simulated device: 32,772 bytes of shared memory" in large.warnings[0]


@pytest.mark.parametrize(
    ("result", "expected", "tolerance", "is_right"),
    [
        (np.float32([1000, 1e-3]), [1000, 0], None, True),  # a sum that cancels is judged by its neighbours
        (np.float32([1, np.nan]), [1, 1], 1e9, False),
        (np.float32([1, 5]), [1, np.inf], None, False),
        (np.float32([np.inf]), [np.inf], None, True),
        (np.float64([1 + 1e-7]), [1], None, False),
        (np.uint32([1]), np.uint64([2**32 + 1]), None, True),
        (np.int64([2**60]), [2**60 + 1], None, False),
        (np.int64([2**60]), [2**60 + 1], 0, False),
        (np.uint32([1]), np.uint64([2**32 + 1]), 0, True),
        (np.complex64([1j]), [-1j], None, False),
    ],
)
def test_tolerances_follow_the_type(result, expected, tolerance, is_right):
    assert (mismatch("x", result, np.asarray(expected), tolerance) is None) == is_right


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_inputs_are_the_same_in_every_process_and_differ_between_buffers(dtype):
    buffer = {"shape": [50], "dtype": dtype, "fill": "random", "range": [3, 9]}
    first, again, other = (make_buffer(name, buffer) for name in "aab")
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.min() >= 3 and first.max() <= 9


FUNCTIONS = """
def note(what):
    with open(__file__ + ".log", "a") as log:
        print(what, file=log)

def parts(n):
    return {name: lambda name=name: note(name) for name in ("run", "reset", "sync", "check")}

def plain(n): return lambda: sum(range(n))
def wrong(): return {"run": list, "check": lambda: False}
def accuracy(n): return {"check": lambda: {"error": 1 / n}}
def declined(): raise NotImplementedError("no such variant")
def nothing(): return 3
def crashes(): return lambda: 1 / 0
def generator(): return lambda: (yield)
async def wait(): pass
def coroutine(): return wait
def wordy(): return {"check": lambda: {"error": "small"}}
"""


def test_a_function_is_reset_and_synchronised_around_its_run_and_then_checked(project, harness):
    project.write("f.py", FUNCTIONS)
    harness("grid: {n: [4]}\nfunction: f.py:parts\n")
    assert project.lines("f.py.log") == ["reset", "sync", "run", "sync", "check"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("generator", "does no work"), ("coroutine", "does no work"), ("wordy", "a dict of named numbers")],
)
def test_a_function_that_cannot_be_timed_or_judged_says_why(project, harness, name, cause):
    project.write("f.py", FUNCTIONS)
    result = harness(f"function: f.py:{name}\n")
    assert (result["status"], cause in result["cause"]) == ("failed", True)


def test_each_way_that_a_function_can_end_has_its_status(project):
    project.write("f.py", FUNCTIONS)
    spec = """
        grid: {f: [plain, wrong, accuracy, declined, nothing, crashes], n: [4]}
        function: f.py:{f}
        device: cpu
        repeats: 1
        """
    project.run(spec, status=1)
    plain, wrong, accuracy, declined, nothing, crashes = project.cases()
    assert (plain.status, plain.timing, plain.device.kind) == ("ok", "program", "cpu")
    assert wrong.status == "invalid" and "duration_ns" not in wrong.metrics
    assert accuracy.metrics["error"] == 0.25 and "duration_ns" not in accuracy.metrics
    assert (declined.status, declined.cause) == ("unsupported", "no such variant")
    assert nothing.status == "failed" and "must return the callable" in nothing.cause
    assert crashes.status == "failed" and "ZeroDivisionError" in crashes.cause
