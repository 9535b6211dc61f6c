"""`run --compile-only` with the real nvcc, hipcc, NVRTC and hiprtc."""

import shutil
from importlib.util import find_spec

import pytest

SOURCE = """
    #ifdef __HIP__
    #include <hip/hip_runtime.h>
    #endif
    __global__ void tiled(float *a) {
        __shared__ float tile[TILE];
        tile[threadIdx.x] = a[threadIdx.x];
        __syncthreads();
        a[threadIdx.x] = tile[(int)a[0]];
    }
    __global__ void stacked(float *a) {
        volatile float own[STACK];
        for (int i = 0; i < STACK; i++) own[i] = a[i];
        a[threadIdx.x] = own[(int)a[0]];
    }
"""
KERNEL = """
    kernel:
      {source: k.cu, name: tiled, defines: {TILE: tile, STACK: 4}, blocks: 1, threads: 128,
       args: [a], buffers: {a: {shape: 128}}}
    grid: {tile: [128, 8192]}
"""
COMPILERS = {"nvcc": "nvcc -arch={cuda_arch}", "hipcc": "hipcc -O2 --offload-arch={hip_arch}"}


def needs(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")


@pytest.mark.parametrize(("compiler", "arch"), [("nvcc", "sm_90"), ("hipcc", "gfx90a")])
def test_a_build_gives_each_kernels_resources_and_nothing_is_run(project, compiler, arch):
    needs(compiler)
    project.env["HIP_PLATFORM"] = "amd"
    project.write("k.cu", SOURCE)
    build = f"{COMPILERS[compiler]} -DTILE=256 -DSTACK=100 -c k.cu -o {{build_dir}}/k.o"
    project.run(f"build: {build}\ncommand: touch ran\nrequires: {{devices: [cuda]}}", "--compile-only")
    (case,) = project.cases()
    kernels = {kernel.kernel: kernel.metrics for kernel in case.kernels}
    assert [kernels["tiled(float*)"][name] for name in ("shared_memory_bytes", "local_memory_bytes")] == [
        1024,
        0,
    ]
    assert (
        400 <= kernels["stacked(float*)"]["local_memory_bytes"] == case.metrics["local_memory_bytes"] <= 416
    )
    assert (case.metrics["shared_memory_bytes"], case.metrics["spill_bytes"], case.device.arch) == (
        1024,
        0,
        arch,
    )
    assert ("theoretical_occupancy" in case.metrics, (project.folder / "ran").exists()) == (False, False)
    assert "Best" not in project.cli("report", "--summary").stdout


def test_compare_sees_a_kernel_grow_behind_a_larger_one_and_make_rebuilds(project):
    needs("nvcc")
    project.write("Makefile", "k.o: k.cu\n\tnvcc -arch=sm_86 -DTILE=256 -c k.cu\n")
    larger = "__global__ void large(int *a) { volatile int own[300]; own[a[0]] = 1; a[0] = own[a[1]]; }"
    for label, size in (("old", "100"), ("now", "200"), ("again", None)):
        if size:
            project.write("k.cu", SOURCE.replace("STACK", size) + larger)
        project.run("setup: make\ncommand: 'true'", "--compile-only", "--label", label)
    gate = ["--metric", "local_memory_bytes", "--fail-on-slowdown", "0", "--format", "md"]
    assert (
        "Gate failed: 1 case worse by over 0% (spec: stacked(float\\*) on sm_86"
        in project.cli("compare", "old", "now", *gate, status=1).stdout
    )
    assert "Gate passed" in project.cli("compare", "now", "again", *gate).stdout


@pytest.mark.parametrize(
    ("module", "setting", "occupancies"),
    # 32 KiB a block leaves three blocks of four warps on sm_86, and two of two waves on gfx90a.
    [("cupy", "cuda_arch=sm_86", [1, 12 / 48]), ("hip", "hip_arch=gfx90a", [1, 4 / 32])],
)
def test_a_kernel_target_has_its_theoretical_occupancy(project, module, setting, occupancies):
    if not find_spec(module):
        pytest.skip(f"{module} is not installed")
    project.write("k.cu", SOURCE)
    process = project.start("run", project.write("spec.yaml", KERNEL), "--compile-only", "--set", setting)
    if "do not load" in (errors := process.communicate()[1]) or "NVRTC is missing" in errors:
        pytest.skip(errors)
    cases = project.cases()
    assert [case.metrics["shared_memory_bytes"] for case in cases] == [512, 32768]
    assert [case.metrics["theoretical_occupancy"] for case in cases] == occupancies
    assert all(0 < case.metrics["registers_per_thread"] < 32 for case in cases)


def test_a_build_without_device_code_fails_and_a_plain_command_is_skipped(project):
    spec = "targets: {host: {build: 'touch {build_dir}/x', command: 'true'}, plain: {command: 'true'}}"
    project.run(spec, "--compile-only", status=1)
    host, plain = project.cases()
    assert (host.status, "shows no CUDA or HIP kernel" in host.cause) == ("failed", True)
    assert (plain.status, plain.cause) == ("skipped", "it has no `kernel`, `build` or `setup` to compile")
