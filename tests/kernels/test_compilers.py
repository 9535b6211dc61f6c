"""The real compilers and bindings, as far as they go without a GPU."""

import ast
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from profcollect.kernels.runtime import KernelError, Program
from profcollect.kernels.sources import inlined

ROOT = Path(__file__).parents[2]
ALGORITHMS = ("single_block", "naive", "tiled", "prefetch")
BUFFER, INT = {"buffer": "any"}, {"value": 1, "dtype": "int32"}
TEMPLATE = """
#include <cuda_runtime.h>
#include <hip/hip_runtime.h>
template <int N> __global__ void scale(T *__restrict__ data, size_t count, float by) { data[0] *= N * by; }
"""
RIGHT = [BUFFER, {"value": 1, "dtype": "uint64"}, {"value": 1.0, "dtype": "float32"}]


def launch(name, args):
    return {"name": name, "args": args, "blocks": [1, 1, 1], "threads": [1, 1, 1]}


@pytest.mark.parametrize(
    ("runtime", "arch"), [("cuda", 90), ("hip", "gfx90a"), ("hip", "gfx942:sramecc+:xnack-")]
)
def test_the_matmul_kernels_compile_at_run_time(builder, runtime, arch):
    launches = [launch(f"matmul_{name}", [BUFFER, BUFFER, BUFFER, INT]) for name in ALGORITHMS]
    program = Program(inlined(ROOT / "targets/matmul/kernels.h"), launches, {"BLOCK": "32"})
    code, symbols = builder(runtime)(program, arch)
    assert code[:4] == b"\x7fELF"
    assert (b"sm_90" if runtime == "cuda" else arch.encode()) in code
    assert len(symbols) == 5
    assert all(
        os.fsencode(symbol) == name.encode() and name.encode() in code for name, symbol in symbols.items()
    )


@pytest.mark.parametrize(("runtime", "arch"), [("cuda", 90), ("hip", "gfx90a")])
def test_arguments_are_checked_against_the_kernels_signature(builder, runtime, arch):
    build = builder(runtime)

    def built(name, args, source=TEMPLATE):
        return build(Program(source, [launch(name, args)], {"T": "float64"}), arch)

    assert os.fsencode(built("scale<2>", RIGHT)[1]["scale<2>"]) == b"_Z5scaleILi2EEvPdmf"
    for wrong in (RIGHT[:2], [BUFFER, INT, RIGHT[2]], [*RIGHT[:2], INT]):
        with pytest.raises(KernelError, match=r"^scale<2> does not take \(buffer, "):
            built("scale<2>", wrong)
    with pytest.raises(KernelError, match=r"^the source has no kernel 'scael'"):
        built("scael", RIGHT)
    with pytest.raises(KernelError, match=r"(?s)does not compile.*oops"):
        built("scale<2>", RIGHT, TEMPLATE.replace("N * by", "oops"))


def test_nvrtc_finds_the_headers_that_nvcc_does(builder):
    build = builder("cuda")
    from profcollect.kernels.cuda import _include_options

    if not any(Path(option[2:], "cuda_fp16.h").is_file() for option in _include_options()):
        pytest.skip("neither CUDA's header wheels nor its toolkit is installed")
    headers = ("cuda_fp16.h", "cuda_bf16.h", "mma.h", "cooperative_groups.h", "cub/warp/warp_reduce.cuh")
    source = "".join(f"#include <{header}>\n" for header in headers)
    assert build(Program(source, []), 90)[0][:4] == b"\x7fELF"


def test_a_gpu_newer_than_nvrtc_gets_ptx_and_an_older_one_advice(builder):
    build = builder("cuda")
    assert b".target sm_" in build(Program("", []), 999)[0]
    with pytest.raises(KernelError, match="too new for sm_20"):
        build(Program("", []), 20)


@pytest.mark.parametrize(("runtime", "package"), [("cuda", "cupy"), ("hip", "hip")])
def test_every_name_that_we_use_exists_in_the_real_package(runtime, package):
    pytest.importorskip(package)
    module = __import__(f"profcollect.kernels.{runtime}", fromlist=["build"])
    used = {
        (node.value.id, node.attr)
        for node in ast.walk(ast.parse(Path(module.__file__).read_text()))
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and node.value.id in ("driver", "nvrtc", "runtime", "hip", "hiprtc")
    }
    assert len(used) > 20
    assert [pair for pair in used if not hasattr(getattr(module, pair[0]), pair[1])] == []


@pytest.mark.parametrize(
    ("runtime", "package", "cause"),
    [("cuda", "cupy", "no NVIDIA driver"), ("hip", "hip", "/dev/kfd|do not load")],
)
def test_the_real_package_without_a_gpu_gives_a_cause(runtime, package, cause):
    from profcollect.devices.discovery import Devices, NoDevice

    if not find_spec(package) or Devices().gpus:
        pytest.skip(f"it needs {package} and no GPU")
    with pytest.raises(NoDevice, match=cause):
        Devices().for_kernels([runtime])


@pytest.mark.parametrize(("compiler", "arch"), [("nvcc", "-arch=sm_90"), ("hipcc", "--offload-arch=gfx90a")])
def test_the_native_matmul_builds_and_fails_loudly_without_a_gpu(tmp_path, compiler, arch):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not on PATH")
    program = tmp_path / "matmul"
    # ROCM_PATH may name libraries alone, and hipcc would look for its compiler there.
    env = {name: value for name, value in os.environ.items() if name != "ROCM_PATH"}
    subprocess.run(
        [compiler, "-O3", arch, "-DBLOCK=32", ROOT / "targets/matmul/native.cu", "-o", program],
        check=True,
        env=env | {"HIP_PLATFORM": "amd"},
    )
    hidden = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "-1")
    done = subprocess.run([program, "tiled", "64"], env=os.environ | hidden, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Malloc" in done.stderr
