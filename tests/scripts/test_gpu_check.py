"""scripts/gpu-check on a synthetic GPU with synthetic profilers."""

import os
import signal
import socket
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import standins
from standins.gpu import environment
from standins.profilers import with_profilers

from profcollect.model import CaseData

# The stand-in GPU runs one launch at a time, so this moves every other one beside its neighbour.
OVERLAPPING_NSYS = """#!{python}
import sqlite3, subprocess, sys
status = subprocess.call([{nsys!r}, *sys.argv[1:]])
if sys.argv[-2:] == ["2", "8"]:
    export = next(word for word in sys.argv if word.startswith("--output=")).partition("=")[2] + ".sqlite"
    with sqlite3.connect(export) as database:
        table = "CUPTI_ACTIVITY_KIND_KERNEL"
        rows = database.execute(f'SELECT rowid, start, "end" FROM {{table}} ORDER BY start').fetchall()
        for (_, start, end), (row, _, _) in zip(rows[1::2], rows[2::2]):
            database.execute(f'UPDATE {{table}} SET start = ?, "end" = ? WHERE rowid = ?', (start, end, row))
sys.exit(status)
"""


@pytest.fixture
def machine(project, tmp_path_factory):
    def make(vendor, *tools):
        env = environment(vendor, tmp_path_factory.getbasetemp())
        project.env = with_profilers(env, project.folder, *tools)
        project.env["PATH"] = f"{project.folder / 'wrappers'}{os.pathsep}{project.env['PATH']}"
        return project.folder / "standin-profilers"

    return make


def test_the_matmul_studies_pass_every_comparison_and_leave_clean_captures(project, machine, gpu_check):
    tools = machine("nvidia", "nsys", "ncu")
    # The stand-in knows no sets of sections.
    project.write("wrappers/ncu", f'#!/bin/sh\n[ "$1" = --set ] && exit 0\nexec "{tools / "ncu"}" "$@"\n')
    project.env["TOKEN"] = "hunter2"
    gpu_check("--out", "out", "--width", 16, "--seconds", 3000, "--only", "matmul", "matmul-native", "speed")
    verdicts = gpu_check.verdicts()
    checks = ["runs", "has nine tables", "counts 2 x width^3 FLOPs", "events agree with the trace"]
    checks += [f"{check} {tool}" for check in ("agrees with", "capture of") for tool in ("nsys", "ncu")]
    studies = ("matmul", "matmul-native")
    assert {verdicts[f"{study} {check}"] for study in studies for check in checks} == {"pass"}
    assert verdicts["the sweep beats a loop of ncu --set full"] in ("pass", "missed")
    saved = b"".join([*gpu_check.archive().values(), (gpu_check.out / "gpu-check.log").read_bytes()])
    assert not any(os.fsencode(text) in saved for text in ("hunter2", project.folder, sys.prefix, "/work-"))


def test_two_overlapping_streams_take_half_of_their_sum(project, machine, gpu_check):
    tools = machine("nvidia", "nsys")
    project.write("wrappers/nsys", OVERLAPPING_NSYS.format(python=sys.executable, nsys=str(tools / "nsys")))
    said = gpu_check("--out", "out", "--only", "streams")
    assert set(gpu_check.verdicts().values()) == {"pass"}
    # Eight launches of 2,010 ns.
    assert "two streams: busy time is half the sum: 0.00804 ms against 0.00804 ms" in said
    assert "two streams: summed time: 0.01608 ms" in said and "two streams: mean launch: 0.00201 ms" in said


def test_streams_that_the_gpu_did_not_overlap_are_no_fault_of_ours(machine, gpu_check):
    machine("amd", "rocprofv3")
    gpu_check("--out", "out", "--only", "streams")
    verdicts = gpu_check.verdicts()
    assert verdicts.pop("two streams: busy time is half the sum") == "missed"
    assert set(verdicts.values()) == {"pass"} and "two streams: busy time" in verdicts


def test_it_goes_on_past_what_is_missing_and_fails_a_profiler_that_passed_the_doctor(
    project, machine, gpu_check
):
    tools = machine("nvidia", "nsys", "ncu")
    refusal = 'case "$*" in *"/streams 2"*) echo lost; exit 1;; esac'
    project.write("wrappers/nsys", f'#!/bin/sh\n{refusal}\nexec "{tools / "nsys"}" "$@"\n')
    project.env["STANDIN_FAULT"] = "denied"
    gpu_check.hide("cupy", "vl_convert")
    parts = ("doctor", "streams", "matmul", "matmul-native")
    said = gpu_check("--out", "out", "--width", 16, "--seconds", 3000, "--only", *parts, status=1)
    verdicts = gpu_check.verdicts()
    assert [check for check, verdict in verdicts.items() if verdict == "FAIL"] == ["streams under nsys"]
    assert b"lost" in gpu_check.archive()["streams/cases.json"]
    assert (verdicts["doctor ncu"], verdicts["matmul runs"]) == ("missed", "skipped")
    assert verdicts["matmul-native counts 2 x width^3 FLOPs"] == "skipped" and "ERR_NVGPUCTRPERM" in said
    assert verdicts["matmul-native agrees with nsys"] == "pass"


def test_a_study_that_lacks_a_library_left_out_of_packs_has_not_failed(project, gpu_check, monkeypatch):
    from gpu_check import studies
    from gpu_check.checker import Checker

    hidden = project.write("hidden/scipy.py", "raise ModuleNotFoundError(\"No module named 'scipy'\")")
    monkeypatch.setenv("PYTHONPATH", str(hidden.parent), prepend=os.pathsep)
    monkeypatch.setattr(studies, "_slices", lambda *_: [("fft", "host", ["target=host", "suite=accuracy"])])
    checker = Checker(project.folder, project.folder, time.monotonic() + 3000, [])
    studies.check_studies(checker, ["fft"])
    assert [(one.verdict, "1 without scipy" in one.detail) for one in checker.findings] == [("pass", True)]


def test_real_pytorch_does_the_flops_that_theory_gives(project, machine, gpu_check):
    pytest.importorskip("torch")
    machine("nvidia", "nsys", "ncu")
    project.env["PYTHONPATH"] += f"{os.pathsep}{Path(standins.__file__).parent / 'torch_cuda'}"
    gpu_check.start("--out", "out", "--width", 16, "--seconds", 3000, "--only", "pytorch").communicate()
    verdicts = gpu_check.verdicts()
    for work, factor in (("float32 matmul", 2), ("float16 matmul", 2), ("float32 step", 6)):
        assert verdicts[f"pytorch {work} counts {factor} x n^3 FLOPs"] == "pass"
        assert verdicts[f"pytorch {work} traced time agrees with PyTorch's"] == "pass"


@pytest.mark.parametrize(
    ("products", "verdict"),
    [(3, "pass"), (1, "FAIL"), (9, "FAIL"), (0, "FAIL")],
    ids=["right", "no backward pass", "the first call", "no FLOPs"],
)
def test_a_step_passes_only_with_three_products(gpu_check, monkeypatch, tmp_path, products, verdict):
    from gpu_check import pytorch
    from gpu_check.checker import Checker

    metrics = {"duration_ns": 3e6, "own_ns": 3e6, "summed_duration_ns": products * 1e6}
    metrics["gflops"] = products * 2 * 1024**3 / metrics["duration_ns"]
    case = CaseData("one", "step", {"dtype": "float32", "n": 1024}, "ok", metrics=metrics)
    monkeypatch.setattr(pytorch, "profiled", lambda _: [(case, SimpleNamespace(role="trace"))])
    checker = Checker(tmp_path, tmp_path, 0, [])
    for check in (pytorch.check_flops, pytorch.check_times):
        check(checker, SimpleNamespace(cases=[case]))
    assert [finding.verdict for finding in checker.findings] == [verdict, "pass", verdict]


def test_an_interruption_ends_the_commands_and_still_leaves_both_files(
    project, machine, gpu_check, wait_until, alive
):
    machine("nvidia")
    project.write("wrappers/nvcc", f'#!/bin/sh\necho $$ > "{project.folder}/pid"\nexec sleep 600\n')
    process = gpu_check.start("--out", "out", "--only", "streams")
    wait_until(lambda: project.lines("pid"))
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate()[0] and process.returncode == 130
    assert "findings.json" in gpu_check.archive() and not alive(project.lines("pid")[0])


def test_a_crash_of_the_checks_is_in_the_log(project, gpu_check):
    project.write("hidden/pydantic.py", "import os\nprint('the last word', flush=True)\nos._exit(139)")
    gpu_check("--out", "out", status=1)
    assert project.lines("out/gpu-check.log")[-2:] == ["the last word", "FAIL    the checks died (139)"]
    assert gpu_check.archive() == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out taken", "taken/gpu-check.log already exists"),
        ("--out taken/gpu-check.log/under", "Not a directory"),
        ("--out a:b", "cannot be on a search path"),
        ("--out new --studies ftt", "the bundled studies are attention,"),
        ("--python 3.12", "--python needs --pack"),
        ("--pack new --out new", "--out does not go with --pack"),
        ("--pack new --python 3.9", "expected a version from 3.11 on"),
        ("--pack taken", "--pack taken already exists"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(project, gpu_check, arguments, message):
    project.write("taken/gpu-check.log", "earlier")
    assert message in gpu_check(*arguments.split(), status=2)
    assert sorted(path.name for path in project.folder.iterdir()) == ["hidden", "taken"]
    assert project.lines("taken/gpu-check.log") == ["earlier"]


def test_a_capture_keeps_kernels_and_loses_the_environment_host_and_paths(gpu_check, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.example")
    from gpu_check import captures

    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.csv").write_text(
        '"node7","/scratch/group/someone/app","Gbyte/s","GPU-0123456789abcdef"'
    )
    (tmp_path / "raw/a.ncu-rep").write_text("hunter2")
    with closing(sqlite3.connect(tmp_path / "raw/a.sqlite")) as database:
        database.executescript(
            """
            CREATE TABLE StringIds (id, value);
            INSERT INTO StringIds VALUES (1, 'matmul'), (2, 'TOKEN=hunter2'), (3, 'a range');
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (shortName);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (1);
            CREATE TABLE NVTX_EVENTS (textId);
            INSERT INTO NVTX_EVENTS VALUES (3);
            CREATE TABLE TARGET_INFO_SYSTEM_ENV (value);
            INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('hunter2');
            """
        )
    table, export = captures.save(tmp_path / "raw", tmp_path / "out", tmp_path)
    assert table.read_text() == '"host","/path/app","Gbyte/s","GPU-0"'
    assert [text in export.read_bytes() for text in (b"matmul", b"a range", b"hunter2")] == [
        True,
        True,
        False,
    ]
