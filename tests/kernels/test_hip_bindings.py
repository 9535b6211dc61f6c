"""The real hip-python over a synthetic libamdhip64: our arguments must arrive in C as we mean them."""

import os
import shutil
import subprocess
import sys

import pytest

# Each call returns 0 only if what it was given is right. Offsets and numbers are those of HIP 6's ABI.
LIBRARY = r"""
#include <stdlib.h>
#include <string.h>
static float now;
int hipGetDeviceCount(int *count) { return !(*count = 1); }
int hipSetDevice(int device) { return device; }
int hipRuntimeGetVersion(int *version) { return !(*version = 60342134); }
int hipGetDevicePropertiesR0600(char *facts, int device) {
    strcpy(facts, "Synthetic"), strcpy(facts + 1160, "gfx90a:xnack-");
    *(size_t *)(facts + 288) = 1 << 20, *(size_t *)(facts + 296) = 65536, *(int *)(facts + 308) = 64;
    return device;
}
int hipDeviceGetAttribute(int *to, int which, int device) { return *to = 1024, which < 26 || which > 31; }
int hipMalloc(void **to, size_t size) { return (*to = size < 1 << 20 ? malloc(size) : 0) ? 0 : 2; }
int hipMemcpy(void *to, void *from, size_t size, int kind) { return !memcpy(to, from, size); }
int hipMemsetAsync(void *to, int value, size_t size, void *stream) { return stream || !memset(to, 0, size); }
int hipDeviceSynchronize(void) { return 0; }
int hipModuleLoadData(void **module, void *image) { return !!memcmp(*module = image, "code", 4); }
int hipModuleGetFunction(char **to, void *module, char *name) { return !(*to = strdup(name)); }
int hipFuncGetAttribute(int *to, int which, void *function) { return *to = 1024, which > 1; }
int hipEventCreateWithFlags(float **to, int flags) { return *to = malloc(4), flags != 0x20000000; }
int hipEventRecord(float *event, void *stream) { return *event = now, !!stream; }
int hipEventElapsedTime(float *ms, float *start, float *end) { return *ms = *end - *start, 0; }
int hipModuleLaunchKernel(char *name, int g0, int g1, int g2, int b0, int b1, int b2, int shared,
                          void *stream, void **values, void **extra) {
    now += 0.5;
    if (strcmp(name, "echo")) return !!strcmp(name, "profcollect_hold");
    double seen[] = {g0, g1, g2, b0, b1, b2, *(int *)values[1], *(double *)values[2]};
    return shared != 64512 || stream || extra || !memcpy(*(void **)values[0], seen, sizeof seen);
}
"""
PROGRAM = """
import numpy as np, pytest
from profcollect.kernels import hip
from profcollect.kernels.runtime import Program, Unsupported

hip.build = lambda program, arch: (bytearray(b"code"), {n: n.encode() for n in hip.kernel_names(program)})
(device,) = hip.Hip.devices()
assert (device["name"], device["arch"], device["driver"]) == ("Synthetic", "gfx90a", "HIP 6.3"), device
runtime, out = hip.Hip("0"), np.zeros(8)
assert runtime.features() == {"gfx90a", "wave64"}
args = [{"buffer": "out"}, {"value": -7, "dtype": "int32"}, {"value": 0.25, "dtype": "float64"}]
sizes = {"blocks": [1, 2, 3], "threads": [4, 5, 6], "dynamic_shared_bytes": 64512}
runtime.compile(Program("", [{"name": "echo", "args": args, **sizes}]))
runtime.write("out", out)
runtime.flush_cache()
times = runtime.launch(held=True).launches_ns
runtime.read("out", out)
with pytest.raises(Unsupported):
    runtime.write("large", np.zeros(2**20))
print(times, out.tolist())
"""


def test_arguments_reach_the_library_intact(tmp_path):
    pytest.importorskip("hip")
    if not shutil.which("cc"):
        pytest.skip("it needs a C compiler")
    (tmp_path / "lib").mkdir()
    build = ["cc", "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*build, "-o", tmp_path / "lib/libamdhip64.so"], input=LIBRARY, text=True, check=True)
    env = os.environ | {"ROCM_PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path / "lib")}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert done.stdout == "[500000.0] [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, -7.0, 0.25]\n", done.stderr
