"""WGSL on whatever adapter this machine has; without a GPU that is Mesa's lavapipe."""

import pytest

from profcollect.devices.discovery import Devices, NoDevice

SHADER = """
@group(0) @binding(0) var<storage, read_write> data: array<T>;
@group(0) @binding(1) var<uniform> n: u32;
@group(0) @binding(2) var<uniform> amount: T;
@group(0) @binding(1) var<storage, read> other: array<T>;  // only `merge` uses this one

fn changed(value: T) -> T { return value + amount; }

@compute @workgroup_size(THREADS_X)
fn add(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < n { data[id.x] = changed(data[id.x]); }
}

@compute @workgroup_size(SIZE)
fn merge(@builtin(global_invocation_id) id: vec3<u32>) { data[id.x] = OP(data[id.x], other[id.x]); }
"""
SPEC = """
grid: {type: [uint32]}
kernel:
  source: k.wgsl
  defines: {T: type, SIZE: 32, OP: "'max'"}
  buffers:
    data: {shape: [64], dtype: "{type}"}
    more: {shape: [64], dtype: "{type}"}
  blocks: [2]
  threads: [32]
  launches:
    - {name: add, each: {step: [1, 2, 3]}, args: [data, 64, step], blocks: [1], threads: [64]}
    - {name: merge, args: [data, more]}
  reference: {data: "maximum(data + 6, more)"}
"""


@pytest.fixture
def shade(project, harness, device):
    adapter = device("webgpu")

    def run(spec=SPEC, shader=SHADER, mode="validate"):
        project.write("k.wgsl", shader)
        return harness(spec, mode, "webgpu", adapter.selector)

    return run


def test_a_run_validates_times_and_records_the_adapter(project, device):
    adapter = device("webgpu")
    project.write("k.wgsl", SHADER)
    done = project.run(SPEC.replace("[uint32]", "[uint32, float32]") + "repeats: 1\npeaks: never\n")
    assert f"Device: {adapter.name} ({adapter.kind.upper()}, webgpu)" in done.stderr
    assert [case.status for case in project.cases()] == ["ok", "ok"]
    assert adapter.kind == "cpu" or "llvmpipe" not in adapter.name
    assert "OpenGL" not in adapter.driver


def test_an_iterations_time_is_the_sum_of_its_dispatches(shade):
    result = shade(SPEC + "iterations: 1\n", mode="time")
    kernels = [kernel["metrics"] for kernel in result["kernels"]]
    assert [kernel["calls"] for kernel in kernels] == [3, 1]
    total = sum(kernel["calls"] * kernel["duration_ns"] for kernel in kernels)
    assert result["metrics"]["duration_ns"] == pytest.approx(total)


def test_more_dispatches_than_one_query_set_holds_are_all_timed(shade):
    result = shade(SPEC.replace("[1, 2, 3]", "{from: 1, to: 1030}") + "iterations: 1\n", mode="time")
    assert [kernel["metrics"]["calls"] for kernel in result["kernels"]] == [1030, 1]
    assert "estimates" not in result


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ("data + 6", "data + 5", "invalid", "data is wrong in"),
        ("SIZE: 32", "SIZE: 16", "failed", "@workgroup_size of merge is not the constant [32, 1, 1]"),
        ("64, step]", "64, -step]", "failed", "is u32, which cannot hold -1"),
        ("64, step]", "64]", "failed", "amount, at @binding(2) of add, gets nothing"),
        ("'max'", "'most'", "failed", "no definition in scope for identifier: `most`"),
        ("  blocks: [2]", "  blocks: [2]\n  dynamic_shared_bytes: 4", "failed", "no dynamic shared memory"),
        ("blocks: [2]", "blocks: [70000]", "unsupported", "along each axis"),
        ("  blocks: [2]", "  blocks: [2]\n  features: [time-travel]", "unsupported", "lacks time-travel"),
    ],
)
def test_a_mistake_or_a_limit_is_named(shade, old, new, status, cause):
    result = shade(SPEC.replace(old, new))
    assert result["status"] == status
    assert cause in result["cause"]


def test_a_browsers_spelling_of_subgroups_works(shade):
    shader = "enable subgroups;\n" + SHADER.replace("value + amount", "value + subgroupMax(amount)")
    result = shade(SPEC + "  features: [subgroups]\n  flush_cache: true\n", shader)
    if "lacks subgroups" in result.get("cause", ""):
        pytest.skip(result["cause"])
    assert "status" not in result


def test_the_opengl_fallback_is_refused(device, tmp_path):
    if "Vulkan" not in device("webgpu").driver:
        pytest.skip("the adapter is not a Vulkan one")
    hidden = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), str(tmp_path / "none.json"))
    with pytest.raises(NoDevice, match="mesa-vulkan-drivers"):
        Devices(hidden).for_kernels(["webgpu"])


def test_defines_replace_whole_words_and_keep_line_numbers():
    pytest.importorskip("wgpu")
    from profcollect.kernels.webgpu import expand

    source = "/* N\n */ let a: T = 1-N + NN; // N\nlet b = THREADS_Y;"
    expanded = expand(source, {"N": "-2", "T": "int32"}, [8, 4, 1])
    assert [line.strip() for line in expanded.split("\n")] == ["", "let a: i32 = 1-(-2) + NN;", "let b = 4;"]
