"""The guide's recipes. Launchers and PyTorch are real; kernels and their profilers are synthetic."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from standins import profilers as standins
from standins.gpu import enter, environment
from standins.traces import operators, trace

import profcollect
from profcollect.parsers import parse
from profcollect.runner.ranks import rank_groups

GUIDE = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
needs_mpi = pytest.mark.skipif(not shutil.which("mpicc"), reason="needs Open MPI")


def recipe(title):
    return re.search(r"```\w*\n(.*?)```", GUIDE.partition(f"### {title}\n")[2], re.DOTALL)[1]


def test_a_pytorch_trace(project):
    project.write("eager.json", trace(operators(("aten::mul", "mul", 50), ("aten::add", "add", 40))))
    project.write("compiled.json", trace(operators(("triton_fused", "triton_fused", 30))))
    by_operator, compared = (
        project.cli(*line.split()[1:]) for line in recipe("A PyTorch trace").splitlines()
    )
    assert re.search(r"aten::mul +55.6%", by_operator.stdout)
    assert re.search(r"cannot tell +90.0 +30.0 +-67%", compared.stdout)


STREAM = """#!/bin/sh
echo started >> calls.log
./app "init_kernel 1" "copy_kernel 10 1" "mul_kernel 10 2"
./app "add_kernel 10 3" "triad_kernel 10 4" "dot_kernel 10 5"
echo "BabelStream
Precision: double
Array size: 268.4 MB (=0.3 GB)
Function    MBytes/sec  Min (sec)   Max         Average     
Copy        1234567.125 0.00020     0.00030     0.00025     
Mul         900000.000  0.00021     0.00030     0.00025     
Add         800000.000  0.00031     0.00040     0.00035     
Triad       700000.000  0.00032     0.00040     0.00035     
Dot         600000.000  0.00019     0.00030     0.00025     
Validation of the sum passed"
"""  # noqa: W291


def test_each_row_of_a_table_has_its_own_kernels_counters(nvidia):
    nvidia.project.write("stream", STREAM)
    cases = nvidia.run(recipe("A program that prints a table"), only={"n": 1048576})
    assert [case.params["op"] for case in cases] == ["Copy", "Mul", "Add", "Triad", "Dot"]
    assert [case.metrics["duration_ns"] for case in cases] == pytest.approx([2e5, 2.1e5, 3.1e5, 3.2e5, 1.9e5])
    assert cases[0].metrics["bandwidth_gbs"] == pytest.approx(1234.567125)
    assert [[record.name for record in case.kernels] for case in cases[:2]] == [
        ["copy_kernel"],
        ["mul_kernel"],
    ]
    counts = [case.metrics["instructions"] for case in cases]
    assert counts == [counts[0] * blocks for blocks in (1, 2, 3, 4, 5)]
    assert len(nvidia.project.lines("calls.log")) == 3  # unprofiled, traced and counted
    assert not any(case.warnings for case in cases)


def test_saved_logs_are_read_through_the_specs_capture(project):
    project.write("stream.yaml", recipe("A program that prints a table"))
    project.write("logs/stream_64.txt", STREAM.partition('echo "')[2])
    project.write("logs/stream_128.txt", "Segmentation fault")
    project.cli(*shlex.split(re.search(r"`profcollect (import logs .*?)`", GUIDE)[1]), status=1)
    *rows, crashed = project.cases()
    assert (len(rows), rows[1].params, rows[1].metrics["bandwidth_gbs"]) == (5, {"n": 64, "op": "Mul"}, 900)
    assert "stream_128.txt: no header has the column" in crashed.cause


SIZES = """
    command: sh -c './app "k 2 1 1000" "k 2 4 3000"; echo n,t; echo 64,1; echo 256,1; echo 512,1'
    capture: {rows: {params: {n: n}, metrics: {t: t}}}
    profilers: [nsys, ncu]
    iterations: launches
"""


def test_rows_that_share_a_kernel_are_told_apart_by_its_grid(nvidia):
    cases = nvidia.run(SIZES + "    kernels: {grid: n // 64}")
    assert [case.metrics.get("duration_ns") for case in cases] == [1000, 3000, None]
    assert cases[1].metrics["instructions"] == 4 * cases[0].metrics["instructions"]
    assert "no launch matches this row" in cases[2].warnings[0]


def test_rows_that_select_the_same_launches_get_none(nvidia):
    cases = nvidia.run(SIZES + "    kernels: 'k|{n}'")
    assert [case.metrics for case in cases] == [{"t": 1}] * 3
    assert "the row n=256 selects k too" in cases[0].warnings[0]


def test_a_grid_size_selects_launches_without_rows(nvidia):
    cases = nvidia.run("command: ./app 'k 5 1 1000' 'k 1 4 3000'\ngrid: {b: [1, 4]}\nkernels: {grid: [b, 1]}")
    assert [case.metrics["duration_ns"] for case in cases] == [5000, 3000]
    assert [case.estimates for case in cases if "instructions" in case.estimates] == []


def test_google_benchmark_as_a_command(project):
    rows = [{"name": "BM_a/8", "real_time": time, "time_unit": "us", "hits": 3} for time in (1, 9, 2)]
    text = json.dumps({"context": {}, "benchmarks": rows})
    project.write("bench", f"#!/bin/sh\necho Running\necho '{text}'\n")
    project.run(recipe("Google Benchmark and NVBench"), "--repeats", "2")
    (case,) = project.cases()
    assert (case.params, case.samples["duration_ns"]) == ({"benchmark": "BM_a", "arg1": 8}, [2000, 2000])
    assert (case.metrics["hits"], case.measurement_warnings) == (3, [])
    project.run("command: ./bench\ncapture: {rows: {params: {n: arg1}}}\nwork: {bytes: 1000 * n}\nrepeats: 1")
    assert project.cases()[0].metrics["bandwidth_gbs"] == 4


@pytest.mark.parametrize(
    ("command", "launchers"),
    [
        ("mpirun -n 2 --map-by node --oversubscribe app -n 3", ["mpirun -n 2 --map-by node --oversubscribe"]),
        (
            "mpiexec --mca btl self -x A=1 -np 1 a : -np 3 b",
            ["mpiexec --mca btl self -x A=1 -np 1", ": -np 3"],
        ),
        ("mpiexec -genv A 1 --new-flag python a.py", ["mpiexec -genv A 1 --new-flag"]),
        (
            "srun -N2 -p test --exclusive --gres=gpu:1 -l app",
            ["srun -N2 -p test --exclusive --gres=gpu:1 -l"],
        ),
        ("srun -n2 torchrun --standalone -m train", ["srun -n2 torchrun --standalone --no-python"]),
        ("srun --multi-prog ranks.conf", []),
        ("./mpirun_tests -n 2 a", []),
    ],
)
def test_the_program_is_found_behind_a_launchers_options(command, launchers):
    assert [" ".join(group.launcher) for group in rank_groups(command.split())] == launchers


@pytest.fixture
def cluster(lab, monkeypatch):
    """A synthetic GPU, with this machine's launchers."""
    enter(
        monkeypatch, standins.with_profilers(environment("nvidia", lab.folder), lab.folder, *standins.NVIDIA)
    )
    lab.setenv(
        OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1", OMPI_MCA_rmaps_base_oversubscribe="1"
    )
    return lab


# The ranks really wait for each other, before and after their launches.
SOLVER = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank;
    char command[99];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    sprintf(command, "./app 'step 10 1 %d' %s", 1000 + 2000 * rank, argc > 1 ? argv[1] : "");
    int status = system(command);
    printf("took %d ms\n", 5 + rank);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return status != 0;
}
"""


@pytest.fixture
def solver(project):
    subprocess.run(["mpicc", project.write("solver.c", SOLVER), "-o", project.folder / "solver"], check=True)


@needs_mpi
@pytest.mark.usefixtures("solver")
def test_mpi_ranks_give_the_slowest_ones_time_and_the_sum_of_their_counts(cluster):
    one, two = cluster.run(recipe("MPI"))
    assert (one.metrics["duration_ns"], two.metrics["duration_ns"], two.metrics["imbalance"]) == (
        1000,
        3000,
        1.5,
    )
    assert two.metrics["instructions"] == 2 * one.metrics["instructions"]
    traced = max(
        cluster.results.glob("*/*/passes/*/nsys-*/nsys"), key=lambda folder: len([*folder.iterdir()])
    )
    assert sorted(parse(traced).group_by("rank")) == [0, 1]


@needs_mpi
@pytest.mark.usefixtures("solver")
@pytest.mark.parametrize("profilers", ["[nsys, ncu]", "[ncu]"])
def test_a_counter_pass_leaves_out_the_ranks_collectives(cluster, profilers):
    spec = "command: mpirun -n 2 ./solver \"'ncclDevKernel_AllReduce 1'\"\n"
    spec += "capture: {took: {regex: 'took (\\d)', unit: ms}}"
    case = cluster.case(f"{spec}\nprofilers: {profilers}\ntimeout: 60")
    assert (case.status, case.metrics["took"]) == ("ok", 6e6)
    assert [record.name for record in case.kernels if "ipc" in record.metrics] == ["step"]
    assert "instructions" in case.estimates


@needs_mpi
@pytest.mark.skipif(not (shutil.which("nsys") and find_spec("nvtx")), reason="needs nsys and nvtx")
def test_real_nsys_writes_a_report_in_each_rank(project):
    project.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    project.write(
        "a.py", "import os, nvtx\nwith nvtx.annotate('of' + os.environ['OMPI_COMM_WORLD_RANK']): pass"
    )
    done = project.run(
        "command: mpirun --oversubscribe -n 2 {python} a.py\nprofilers: [nsys]\nrepeats: 1", status=1
    )
    assert "saw no kernel" in done.stderr
    exports = sorted(project.folder.glob("results/*/*/passes/*/*/nsys/rank-*/report.sqlite"))
    assert [[each.name for each in parse(path).nvtx_ranges] for path in exports] == [["of0"], ["of1"]]


@pytest.mark.skipif(not os.environ.get("PROFCOLLECT_TEST_CLUSTER"), reason="no test cluster")
def test_srun_profiles_a_rank_on_each_node(cluster):
    cluster.project.write("rank", '#!/bin/sh\n./app "k 1 1 $((1000 + 1000 * SLURM_PROCID))"')
    case = cluster.case("command: srun -N 2 -n 2 ./rank\nprofilers: [nsys]")
    assert (case.cause, case.metrics.get("duration_ns"), case.metrics.get("calls")) == ("", 2000, 2)


@needs_torch
def test_torchrun_profiles_each_worker(cluster):
    cluster.project.write("train.py", """import os\nos.system('./app "k 1 1 $((RANK + 1))000"')""")
    torchrun = f"{Path(sys.executable).with_name('torchrun')} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    case = cluster.case(f"command: {torchrun} --nproc-per-node 2 train.py\nprofilers: [nsys]")
    assert (case.cause, case.metrics.get("duration_ns"), case.metrics.get("calls")) == ("", 2000, 2)


def test_a_launcher_whose_ranks_would_share_a_file_is_refused(project):
    done = project.run("command: echo\nprofilers: [{nsys: {launcher: mpirun -n 2}}]", status=2)
    assert "start the `command` with mpirun" in done.stderr


MODEL = """
    import importlib.util, torch

    def step(batch):
        assert not importlib.util.find_spec("pydantic")
        layer, x = torch.nn.Linear(16, 16), torch.ones(batch, 16)
        return {"run": lambda: layer(x), "reset": lambda: torch.mm(x, x.T)}
"""
# Adds a synthetic kernel under each matrix product of the real trace.
WITH_KERNELS = """
    import json
    export = torch.profiler.profile.export_chrome_trace

    def with_kernels(self, path):
        export(self, path)
        data = json.load(open(path))
        products = [e for e in data["traceEvents"] if e.get("name") in ("aten::addmm", "aten::mm")]
        for number, product in enumerate(products, 1):
            own = product | {"args": {"correlation": number, "device": 0}}
            data["traceEvents"].append(own | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 0.01})
            data["traceEvents"].append(own | {"cat": "kernel", "name": "gemm", "dur": 0.5})
        json.dump(data, open(path, "w"))

    torch.profiler.profile.export_chrome_trace = with_kernels
"""


@needs_torch
def test_a_pytorch_function_in_an_environment_without_profcollect(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / ".venv"], check=True)
    (site,) = project.folder.glob(".venv/lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if re.match(r"(torch|functorch|typing_extensions|sympy|mpmath|numpy|nvidia)", package.name):
            (site / package.name).symlink_to(package)
    project.write("model.py", MODEL)
    project.run(recipe("A PyTorch function"), "--only", "batch=8", "--repeats", "1")
    (case,) = project.cases()
    assert (case.status, case.timing, case.kernels) == ("ok", "program", [])
    assert case.warnings == ["torch: PyTorch used no GPU, so its trace has no kernel"]


@needs_torch
def test_auto_traces_with_torch_where_there_is_no_nsys(lab):
    lab.equip("nvidia")
    lab.project.write("model.py", MODEL.replace("assert not ", "") + WITH_KERNELS)
    case = lab.case("function: model.py:step\ngrid: {batch: [8]}\ntiming: trace\npeaks: never")
    assert (case.cause, case.metrics.get("duration_ns"), case.timing) == ("", 500, "trace"), lab.data.warnings
    assert case.breakdown == [("aten::addmm", "gemm", pytest.approx(1), pytest.approx(500))]


def test_python_must_exist_and_is_asked_for_the_required_modules(project):
    project.write("f.py", "def f():\n    return lambda: 0")
    assert "no interpreter" in project.run("function: f.py:f\npython: absent", status=2).stderr
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / "bare"], check=True)
    project.write("spec.yaml", "function: f.py:f\npython: bare\nrequires: {modules: pydantic}")
    (case,) = profcollect.run(project.folder / "spec.yaml", results=project.folder / "results").cases
    assert (case.status, case.cause) == ("skipped", "it needs the Python module pydantic")
