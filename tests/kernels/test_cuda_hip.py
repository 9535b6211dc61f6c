"""CUDA and HIP on the synthetic GPU, which executes kernels for real and makes up their times."""

import json

import pytest
from standins.gpu import ARCHS, NAMES, duration_ns

SOURCE = """
template <int STEP> __global__ void add(T *data, size_t n, T amount) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] += STEP * amount;
}
"""
SPEC = """
iterations: 2
kernel:
  source: k.cu
  name: add<2>
  defines: {T: "'float64'"}
  buffers: {data: {shape: [60], dtype: float64}}
  args: [data, uint64(60), float64(amount)]
  launches: [{each: {amount: [1, 2]}}]
  blocks: [2]
  threads: [32]
  reference: {data: data + 6}
"""
GPUS = [("nvidia", "cuda", 10), ("amd", "hip", 6), ("amd", "hip", 10)]


@pytest.fixture(params=GPUS, ids=lambda gpu: f"{gpu[1]}{gpu[2]}")
def launch(request, project, gpu, harness):
    vendor, runtime, generation = request.param
    gpu(vendor, hip_python=generation)
    project.write("k.cu", SOURCE)
    return lambda spec=SPEC, mode="validate": harness(spec, mode, runtime)


def launched(project):
    return [json.loads(line) for line in project.lines("launches.jsonl")]


def test_times_hold_neither_launch_latency_nor_the_flush_nor_the_hold(launch, project):
    result = launch(SPEC + "  flush_cache: true\n", "time")
    assert result["metrics"]["duration_ns"] == pytest.approx(2 * duration_ns(64))
    assert [(one["kernel"], one["metrics"]["calls"]) for one in result["kernels"]] == [("add<2>", 4)]
    assert "profcollect_hold" in {one["kernel"] for one in launched(project)}


@pytest.mark.parametrize("launch", GPUS[:1], indirect=True)
def test_the_hosts_time_holds_none_of_our_work_on_events(launch, project):
    # Synthetic: each call on an event moves the host's clock on by a minute.
    project.write(
        "patch/sitecustomize.py",
        """
        import time, standin_device
        real, lost = time.perf_counter_ns, []
        time.perf_counter_ns = lambda: real() + 60 * 10**9 * len(lost)
        for name in ("record", "milliseconds"):
            call = getattr(standin_device, name)
            setattr(standin_device, name, lambda *given, call=call: (call(*given), lost.append(1))[0])
        """,
    )
    project.env["PYTHONPATH"] += f":{project.folder / 'patch'}"
    assert launch(SPEC.replace("[1, 2]", "[3]"), "time")["metrics"]["host_duration_ns"] < 60e9


@pytest.mark.parametrize("launch", GPUS[::2], indirect=True)
def test_a_timer_that_runs_slow_is_replaced_by_the_hosts_clock_even_for_a_short_kernel(launch, project):
    project.env["STANDIN_TIMER_SCALE"] = str(3 / 125)
    result = launch(mode="time")
    assert result["metrics"]["duration_ns"] == result["metrics"]["host_duration_ns"]
    assert "the device's timer counted" in result["estimates"]["duration_ns"]
    assert result["sources"]["duration_ns"].startswith("the host's clock")
    assert "kernels" not in result


@pytest.mark.parametrize("launch", GPUS[::2], indirect=True)
def test_a_profiler_sees_only_the_launches_under_test(launch, project):
    assert launch(mode="counters") == {}
    assert [(one["kernel"], one["grid"], one["block"], one["args"]) for one in launched(project)] == [
        ("add<2>", [2, 1, 1], [32, 1, 1], [60, amount]) for amount in (1, 2)
    ]


@pytest.mark.parametrize("launch", GPUS[1:2], indirect=True)
@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ("data + 6", "data + 7", "invalid", "data is wrong in 60 of 60 places"),
        ("uint64(60)", "60", "failed", "add<2> does not take (buffer, int32, float64)"),
        ("threads: [32]", "threads: [2048]", "unsupported", "2048 threads per block"),
        ("blocks: [2]", "blocks: [2, 70000]", "unsupported", "blocks is [2, 70000, 1]"),
    ],
)
def test_a_mistake_or_a_limit_is_named(launch, old, new, status, cause):
    result = launch(SPEC.replace(old, new))
    assert result["status"] == status
    assert cause in result["cause"]


@pytest.mark.parametrize("launch", GPUS[::2], indirect=True)
def test_each_launch_gets_its_dynamic_shared_memory_up_to_the_devices_limit(launch, project):
    project.write("k.cu", SOURCE.replace("STEP * amount", 'atoi(getenv("STANDIN_DYNAMIC_SHARED"))'))
    spec = SPEC.replace("data + 6", "data + 96768") + "  tolerance: 1e-9\n  dynamic_shared_bytes: %s\n"
    assert "status" not in launch(spec % "64512 // amount")
    cause = "65,537 bytes of shared memory per block, and the device allows 65,536"
    assert launch(spec % "64513") == {"status": "unsupported", "cause": cause}


@pytest.mark.parametrize("launch", GPUS[:1], indirect=True)
def test_more_launches_than_one_batch_are_all_timed(launch):
    result = launch(SPEC.replace("[1, 2]", "{from: 1, to: 205}"), "time")
    assert result["metrics"]["duration_ns"] == pytest.approx(205 * duration_ns(64))


@pytest.mark.parametrize(
    ("study", "vendor", "runtime"), [("matmul", "nvidia", "cuda"), ("matmul-native", "amd", "hip")]
)
def test_the_matmul_studies_are_right_on_a_gpu_at_a_ragged_width(project, gpu, study, vendor, runtime):
    gpu(vendor)
    options = ["--set", "width=20", "--only", "block=16", "--repeats", "1", "--profiler", "none"]
    # One algorithm shows the harness's path, where each costs two processes.
    project.cli("run", study, *options, *["--only", "algorithm=prefetch"] * (study == "matmul"))
    cases = [case for case in project.cases() if case.status != "skipped"]
    assert len(cases) == (1 if study == "matmul" else 4)
    for case in cases:
        assert (case.device.name, case.device.runtime, case.device.arch) == (
            NAMES[vendor],
            runtime,
            ARCHS[vendor],
        )
        blocks = 1 if case.params["algorithm"] == "single_block" else 4
        assert case.metrics["duration_ns"] == pytest.approx(duration_ns(blocks * 256))


def test_the_native_matmul_notices_one_wrong_element(project, gpu):
    from profcollect.spec.load import studies_folder

    gpu("nvidia")
    for name in ("matmul-native.yaml", "matmul/native.cu", "matmul/kernels.h", "matmul/portable.h"):
        text = (studies_folder() / name).read_text()
        project.write(name, text.replace("col] = sum;", "col] = sum + 0.01f * (row == 70 && col == 3);"))
    only = ["--only", "block=8", "--only", "algorithm=naive", "--set", "width=128"]
    project.cli("run", "matmul-native.yaml", *only, "--profiler", "none", status=1)
    assert [case.status for case in project.cases()] == ["invalid"]
    assert "row 70" in project.cases()[0].output
