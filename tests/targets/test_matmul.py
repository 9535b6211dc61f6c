import shutil

import pytest

ALGORITHMS = ["single_block", "naive", "tiled", "prefetch"]


@pytest.fixture(autouse=True)
def no_gpu(project):
    project.env |= {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}


@pytest.mark.usefixtures("oclgrind")
def test_the_counted_loads_equal_the_theory(project):
    project.cli("run", "matmul.yaml", "--set", "width=64", "--set", "block=8,32", "--repeats", "1")
    cases = project.report()["cases"]
    assert [case["params"]["algorithm"] for case in cases[::2]] == ALGORITHMS
    for case in cases:
        params, metrics = case["params"], case["metrics"]
        reuse = params["block"] if params["algorithm"] in ("tiled", "prefetch") else 1
        assert (metrics["global_loads"], metrics["global_stores"]) == (2 * 64**3 / reuse, 64**2)
        assert metrics["flops_fp32"] == 2 * 64**3
        assert metrics["cgma_flops"] == pytest.approx(2 * 64**3 / (2 * 64**3 / reuse + 64**2))
        assert metrics["gflops"] == pytest.approx(2 * 64**3 / metrics["duration_ns"])
        assert {"global_loads", "cgma_flops"} <= set(case["simulated"]) and "gflops" not in case["simulated"]
        assert "ipc" not in metrics
    summary = project.cli("report", "--summary").stdout
    assert all(word in summary for word in (*ALGORITHMS, "GFLOPS", "CPU", "Best at width=64"))


@pytest.mark.usefixtures("oclgrind")
def test_sampled_counts_equal_a_whole_simulation_and_are_labelled(project):
    project.cli("init", "matmul")
    spec = (project.folder / "matmul.yaml").read_text()
    found = []
    for text in (spec, spec.replace("sample: true", "sample: false")):
        project.run(
            text, "--set", "width=32", "--set", "block=8", "--set", "algorithm=tiled", "--repeats", "1"
        )
        (case,) = project.cases()
        counts = [case.metrics[name] for name in ("global_loads", "global_stores", "flops_fp32")]
        found.append((counts, "global_loads" in case.estimates, "sampled" in case.sources["global_loads"]))
    assert found == [([8192, 1024, 65536], True, True), ([8192, 1024, 65536], False, False)]


@pytest.mark.usefixtures("opencl")
def test_a_planted_wrong_kernel_is_invalid_and_gets_no_rank(project):
    project.cli("init", "matmul")
    source = project.folder / "matmul" / "kernels.h"
    # It skips the last product of each tile, so it would win if it were ranked.
    source.write_text(source.read_text().replace("k < BLOCK; k++", "k < BLOCK - 1; k++", 1))
    arguments = ["--set", "width=50", "--set", "block=8", "--repeats", "1", "--profiler", "none"]
    done = project.cli("run", "matmul.yaml", *arguments, status=1)
    assert "invalid: device algorithm=tiled block=8 width=50: c is wrong in" in done.stderr
    cases = project.report()["cases"]
    assert [case["status"] for case in cases] == ["ok", "ok", "invalid", "ok"]
    assert cases[2]["metrics"] == {}
    summary = project.cli("report", "--summary").stdout
    assert "1 invalid" in summary
    assert "tiled" not in next(line for line in summary.splitlines() if line.startswith("Best"))


@pytest.mark.usefixtures("oclgrind")
def test_auto_stops_simulating_when_the_budget_is_spent(project):
    project.cli("init", "matmul")
    spec = (project.folder / "matmul.yaml").read_text().replace("sample: true", "budget: 0.01")
    done = project.run(
        spec, "--set", "width=32", "--set", "block=8,16", "--set", "algorithm=naive", "--repeats", "1"
    )
    assert done.stderr.count("budget of 0.01 s is spent") == 1
    data = project.load()
    assert [(case.status, "duration_ns" in case.metrics) for case in data.cases] == [("ok", True)] * 2
    assert "budget" in data.unavailable["global_loads"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_without_opencl_the_study_falls_back_to_c_and_says_how_to_get_a_device(project):
    project.env["OCL_ICD_VENDORS"] = str(project.folder / "no-driver.so")
    done = project.cli("run", "matmul.yaml", "--set", "width=50", "--repeats", "1")
    assert "`cpu` extra" in done.stderr
    assert done.stderr.count("build: cc") == 3
    measured = [case for case in project.cases() if case.status == "ok"]
    assert [(case.target, case.metrics["gflops"] > 0) for case in measured] == [("host", True)] * 12


@pytest.mark.usefixtures("oclgrind")
def test_oclgrind_counts_any_opencl_program_when_named(project):
    project.write(
        "program.py",
        """
        import numpy as np, pyopencl as cl
        context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
        queue, data = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 400)
        source = "__kernel void inc(__global int *a) { a[get_global_id(0)] += 1; }"
        kernel = cl.Program(context, source).build().inc
        cl.enqueue_copy(queue, data, np.zeros(100, np.int32))
        for _ in range(6):
            kernel(queue, (100,), None, data).wait()
        """,
    )
    project.run("command: '{python} program.py'\nprofilers: [oclgrind]\niterations: 2\nrepeats: 1")
    (case,) = project.cases()
    assert (case.metrics["global_loads"], "duration_ns" in case.metrics) == (300, False)
