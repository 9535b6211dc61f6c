import shutil
import signal
from importlib.util import find_spec

import pytest

SMALL = {"total": 4096, "smallest": 16, "largest": 64}
SUITES = ["contiguous", "strided", "fft_2d", "accuracy", "conv_scaled", "conv_2d", "conv_2d_padded"]
SWEEP = "  {python} -B fft/sweep.py"
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture
def fake_sweep(edit, project):
    """The study, with a script in place of its program. $csv is the file, and $2 the back end."""

    def install(script):
        edit("fft", "fft.yaml", SWEEP, "  ./sweep")
        edit("fft", "fft.yaml", 'setup: "{python} -B fft/suites.py"', "setup: 'true'")
        header = 'for csv; do :; done\nheader() { echo "Backend,FFT Size,Mean,Std Dev,Error" > "$csv"; }'
        project.write("sweep", f"#!/bin/sh\n{header}\n{script}\n")

    return install


def drawn(run, name):
    chart = run.charts()[name].to_dict(validate=False)
    return chart, chart.get("data", {}).get("values") or next(iter(chart["datasets"].values()))


@needs_compiler
def test_all_seven_suites_are_swept_and_checked_with_fused_and_naive_convolution(study):
    run = study("fft", set=SMALL, only={"backend": "radix2"})
    cases = [case for case in run.cases if case.status != "skipped"]
    assert {case.status for case in cases} == {"ok"}
    assert [(case.params["suite"], case.params["variant"], case.params["size"]) for case in cases] == [
        (suite, variant, size)
        for suite in SUITES
        for variant in (["naive", "fused"] if "conv" in suite else ["plain"])
        for size in (16, 32, 64)
    ]
    for case in cases:
        assert 0 < case.metrics["error"] < 1e-6
        if case.params["suite"] == "accuracy":
            assert case.metrics.keys() == {"error"}
        else:
            assert case.metrics["bandwidth_gbs"] == pytest.approx(16 * 4096 / case.metrics["duration_ns"])
    assert [entry.name for entry in cases[0].passes] == ["setup", "build", "time"]
    chart, rows = drawn(run, "conv_2d-bandwidth_gbs")
    assert chart["layer"][0]["encoding"]["x"]["scale"]["base"] == 2
    assert len(rows) == 6 and all(row["low"] < row["y"] < row["high"] for row in rows)


def test_numpy_and_scipy_are_ranked_within_a_suite_and_a_missing_back_end_says_how_to_get_it(study):
    run = study("fft", set=SMALL, only={"suite": "conv_2d_padded", "target": ["host", "cufft"]})
    assert [(case.params["backend"], case.status) for case in run.cases] == [
        *[("numpy", "ok")] * 3, *[("scipy", "ok")] * 3, ("cufft", "skipped")
    ]  # fmt: skip
    assert "no NVIDIA GPU" in run.cases[-1].cause or "pip install" in run.cases[-1].cause
    (vkfft,) = (target for name, target in run.manifest.targets.items() if name == "vkfft_opencl")
    assert find_spec("pyvkfft") or "pip install pyvkfft" in vkfft.skipped


@pytest.mark.skipif(not find_spec("pyvkfft"), reason="needs pyvkfft")
@pytest.mark.usefixtures("opencl")
def test_vkfft_convolves_on_opencl(study):
    only = {"suite": "conv_2d_padded", "target": "vkfft_opencl"}
    (case,) = study("fft", set=SMALL | {"largest": 16}, only=only).cases
    assert (case.status, case.device.runtime) == ("ok", "opencl")


def test_a_wrong_or_crashing_size_spoils_only_its_own_row(study, edit):
    planted = "function(signals.reshape(shape), axes=axes) * {16: 1, 32: 1.001}[shape[-1]]"
    edit("fft", "fft/backends.py", "function(signals.reshape(shape), axes=axes)", planted)
    only = {"suite": "contiguous", "backend": "numpy"}
    good, wrong, crashed = study("fft", set=SMALL, only=only).cases
    assert [good.status, wrong.status, crashed.status] == ["ok", "invalid", "failed"]
    assert (wrong.metrics, "may be at most 1e-05" in wrong.cause) == ({}, True)
    assert "KeyError: 64" in crashed.output

    (whole,) = study("fft", set=SMALL, only=only, validate_only=True).cases
    assert (whole.status, whole.cause.startswith("2 of 3 rows, such as backend=numpy size=32")) == (
        "invalid",
        True,
    )
    (whole,) = study("fft", set=SMALL | {"largest": 16}, only=only, validate_only=True).cases
    assert (whole.status, whole.metrics) == ("ok", {})


def test_an_error_that_is_not_a_number_or_is_too_large_in_one_process_is_invalid(study, fake_sweep):
    fake_sweep(
        'header; echo "$2,16,1,0,nan" >> "$csv"; echo "$2,64,1,0,1e-7" >> "$csv"\n'
        'echo x >> count; [ $(wc -l < count) = 2 ] && e=0.5 || e=0; echo "$2,32,1,0,$e" >> "$csv"'
    )
    cases = study("fft", only={"suite": "strided", "backend": "numpy"}, repeats=3).cases
    assert {case.params["size"]: case.status for case in cases} == {16: "invalid", 32: "invalid", 64: "ok"}


def test_an_unknown_back_end_is_drawn_and_a_missing_size_leaves_a_gap(study, fake_sweep):
    fake_sweep(
        'header; for n in 16 32 64; do [ $2$n = scipy32 ] || echo "$2,$n,1,0.1,0" >> "$csv"; done\n'
        '[ $2 = scipy ] || echo "newcomer,16,2,0.1,0" >> "$csv"'
    )
    colors = []
    for backends in (["numpy", "scipy"], ["scipy"]):
        run = study("fft", only={"suite": "strided", "backend": backends})
        chart, rows = drawn(run, "strided-bandwidth_gbs")
        scale = chart["layer"][0]["encoding"]["color"]["scale"]
        colors.append(dict(zip(scale["domain"], scale["range"], strict=True)))
        assert [row["x"] for row in rows if row["series"] == "scipy, plain"] == [16, 64]
    assert list(colors[0]) == ["numpy, plain", "newcomer, plain", "scipy, plain"]
    assert colors[0]["scipy, plain"] == colors[1]["scipy, plain"]


def test_one_back_ends_failure_ends_nothing_and_no_stale_csv_stands_in_for_it(study, fake_sweep, project):
    fake_sweep('[ -e broken ] && [ $2 = numpy ] && exit 0\nheader; echo "$2,16,1,0.1,0" >> "$csv"')
    only = {"suite": "strided", "target": "host"}
    assert [case.status for case in study("fft", only=only).cases] == ["ok", "ok"]
    project.write("broken", "")
    first, second = study("fft", only=only).cases
    assert (first.status, "did not write" in first.cause, second.status) == ("failed", True, "ok")


@pytest.mark.usefixtures("study")
def test_ctrl_c_ends_a_sweeps_grandchildren(fake_sweep, project, alive, wait_until):
    fake_sweep("sh -c 'sleep 600 & echo $! >> pids; wait'")
    process = project.start(
        "run",
        "fft.yaml",
        "--only",
        "target=host",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: project.lines("pids"))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (process.returncode, any(map(alive, project.lines("pids")))) == (130, False)


def test_the_cuda_library_is_built_for_the_gpu_and_is_right_on_a_stand_in(study, standin_gpu, edit):
    standin_gpu("nvidia")
    edit("fft", "fft.yaml", "-Xcompiler ", "")  # the stand-in hands its options to g++
    only = {"suite": "conv_2d_padded", "target": "radix2_cuda"}
    cases = study("fft", set=SMALL | {"total": 8192, "smallest": 64}, only=only).cases
    assert [(case.params["variant"], case.status) for case in cases] == [("naive", "ok"), ("fused", "ok")]
    assert "-arch=sm_90" in cases[0].passes[1].commands[0]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_library_compiles(build_as_written):
    library = build_as_written("fft", "radix2_cuda", cuda_arch="sm_90") / "radix2.so"
    assert b"radix2_transform" in library.read_bytes() and b"sm_90" in library.read_bytes()
