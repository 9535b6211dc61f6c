"""A function's time includes the work that its libraries finish after it returns, with no `sync` given."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from profcollect.kernels.protocol import harness_command, read_result

WORK_NS = 20_000_000


def timed(project, source):
    project.write("work.py", source)
    harness_input = {"function": "work.py:make", "params": {}, "iterations": 3, "folder": str(project.folder)}
    command = harness_command(str(project.write("harness-input.json", json.dumps(harness_input))), "time")
    done = subprocess.run(command, cwd=project.folder, env=os.environ, capture_output=True, text=True)
    return read_result(done.stdout) or pytest.fail(done.stderr)


# The marker cannot end before a timer releases it, so the bound holds however busy the machine is.
OPENCL = """
import threading
state = {{}}
def context():
    import pyopencl as cl
    if "context" not in state:
        platform = next(each for each in cl.get_platforms() if "Oclgrind" not in each.name)
        state["context"] = cl.Context(platform.get_devices()[:1])
    return state["context"]
def new_queue():
    import pyopencl as cl
    return cl.CommandQueue(context())
def enqueue(queue):
    import pyopencl as cl
    gate = cl.UserEvent(context())
    timer = threading.Timer(0.02, gate.set_status, [cl.command_execution_status.COMPLETE])
    timer.daemon = True  # or the harness would wait for the timer itself
    timer.start()
    return cl.enqueue_marker(queue, [gate])
def make():
    {set_up}
    def run():
        {run}
    return run
"""


@pytest.mark.parametrize(
    ("set_up", "run"),
    [
        ("queue = new_queue()", "enqueue(queue)"),
        ("pass", "enqueue(state.get('queue') or state.setdefault('queue', new_queue()))"),
        ("pass", "enqueue(new_queue())"),
    ],
    ids=["event dropped", "loaded by the first call", "a queue for each call, dropped"],
)
def test_opencl_queues_are_waited_for(project, set_up, run):
    probe = "import pyopencl as cl; next(each for each in cl.get_platforms() if 'Oclgrind' not in each.name)"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        pytest.skip("there is no OpenCL device")
    assert timed(project, OPENCL.format(set_up=set_up, run=run))["metrics"]["duration_ns"] >= WORK_NS


# Synthetic libraries with two GPUs, of which the second has the work.
TWO_GPUS = """
import sys, time
from types import SimpleNamespace as Space
pending, current = set(), [0]
def wait(device=None):
    device = current[0] if device is None else device
    assert device != 2, "an unused GPU was touched"
    if device in pending:
        time.sleep(0.02)
        pending.remove(device)
torch = Space(
    cuda=Space(is_initialized=lambda: True, device_count=lambda: 3, synchronize=wait),
    _C=Space(_cuda_hasPrimaryContext=lambda device: device < 2),
)
runtime = Space(getDeviceCount=lambda: 2, getDevice=lambda: current[0], deviceSynchronize=wait)
runtime.setDevice = lambda device: current.insert(0, device)
cupy = Space(is_available=lambda: True, cuda=Space(runtime=runtime))
def make():
    def run():
        sys.modules["{0}"] = {0}
        assert current[0] == 0 and not pending
        pending.add(1)
    return run
"""


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="the real driver may be loaded")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_every_gpu_in_use_is_waited_for_even_if_the_first_call_loads_the_library(project, library):
    assert timed(project, TWO_GPUS.format(library))["metrics"]["duration_ns"] >= WORK_NS


@pytest.mark.parametrize(
    "result",
    [
        "{'loss': [Lazy()]}",
        "pool.submit(time.sleep, 0.02) and pool.submit(int).cancel()",
        "threading.Thread(target=time.sleep, args=[0.02]).start()",
        "subprocess.Popen(['sleep', '0.02'])",
        "workers.apply_async(time.sleep, [0.02])",
    ],
)
def test_lazy_arrays_futures_threads_and_processes_are_waited_for(project, result):
    source = f"""
        import multiprocessing.pool, subprocess, threading, time
        from concurrent.futures import ThreadPoolExecutor
        pool, workers = ThreadPoolExecutor(1), multiprocessing.pool.ThreadPool(1)
        class Lazy:
            def block_until_ready(self): time.sleep(0.02)
        def make(): return lambda: {result}
    """
    assert timed(project, source)["metrics"]["duration_ns"] >= WORK_NS


def test_threads_that_never_end_are_not_waited_for(project):
    source = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        pools = []
        def run():
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            pools.append(ThreadPoolExecutor())
            pools[-1].submit(int)
        def make(): return run
    """
    assert timed(project, source)["iterations"] == 3


# Synthetic drivers with two GPUs, of which the second is in use.
DRIVER = """
#include <unistd.h>
static long current, pending;
void launch(void) { pending = 1; }
static int wait_for(int is_second) { if (is_second && pending) { usleep(20000); pending = 0; } return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = device; return 0; }
int cuDevicePrimaryCtxRetain(long *context, int device) {
    if (!device) _exit(3);
    *context = 1L << 40;
    return 0;
}
int cuCtxGetCurrent(long *context) { *context = current; return 0; }
int cuCtxPushCurrent_v2(long context) { current = context; return 0; }
int cuCtxPopCurrent_v2(long *context) { *context = current; current = 0; return 0; }
int cuCtxSynchronize(void) { return wait_for(current == 1L << 40); }
int hipGetDeviceCount(int *count) { *count = 2; return 0; }
int hipGetDevice(int *device) { *device = current; return 0; }
int hipSetDevice(int device) { current = device; return 0; }
int hipDeviceSynchronize(void) { return wait_for(current == 1); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("name", ["libcuda.so.1", "libamdhip64.so.7"])
def test_any_other_library_is_waited_for_through_its_driver(project, name):
    build = [
        "cc",
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{name}",
        project.write("driver.c", DRIVER),
        "-o",
        "gpu.so",
    ]
    subprocess.run(build, cwd=project.folder, check=True)
    source = "import ctypes\ndef make(): return ctypes.CDLL('./gpu.so').launch"
    assert timed(project, source)["metrics"]["duration_ns"] >= WORK_NS


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
def test_jax_is_waited_for_even_if_the_call_drops_its_array(project):
    source = """
        import time, jax
        def make():
            slow = jax.jit(lambda x: jax.lax.fori_loop(0, 30, lambda _, y: y @ y / 512, x))
            x = jax.numpy.ones((512, 512))
            def run(): slow(x)
            return run
    """
    assert timed(project, source)["metrics"]["duration_ns"] >= WORK_NS / 10


def test_a_call_that_only_makes_a_coroutine_fails(project):
    result = timed(project, "async def work(): pass\ndef make(): return lambda: work()")
    assert (result["status"], "did no work" in result["cause"]) == ("failed", True)
