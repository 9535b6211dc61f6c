"""Against the vendors' own programs, which need no GPU for this."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from profcollect.parsers import ProfilerError, parse
from profcollect.parsers.counters import ncu
from profcollect.tools import find_tool


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def output(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


def sample(name):
    folder = Path(tool("ncu")).resolve().parent
    for pattern in ("extras", "../nsight-compute*/extras", "../../extras"):
        for path in folder.glob(f"{pattern}/samples/*/{name}.ncu-rep"):
            return path
    return pytest.skip("this ncu came without its sample reports")


@pytest.mark.parametrize("name", ["sobelDouble", "transposeCoalesced"])
def test_a_reports_details_raw_and_text_pages_agree(name):
    (exact,) = parse(sample(name))
    for page in (
        ["--csv"],
        ["--csv", "--page", "raw"],
        [],
        ["--page", "raw"],
        ["--print-summary", "per-kernel"],
    ):
        profile = parse(io.BytesIO(output(tool("ncu"), "--import", sample(name), *page)))
        (record,) = profile
        assert (record.kernel, record.grid, record.block) == (exact.kernel, exact.grid, exact.block)
        assert {
            "duration_ns",
            "ipc",
            "instructions",
            "achieved_occupancy",
            "l2_hit_rate",
        } <= record.metrics.keys()
        for metric in record.metrics.keys() - {"calls"}:
            # These pages print two decimals.
            assert record.metrics[metric] == pytest.approx(exact.metrics[metric], rel=0.01, abs=0.005), metric
        assert profile.warnings == []


def test_a_report_keeps_the_digits_of_ratios_and_leaves_nothing_behind(tmp_path):
    report = shutil.copy(sample("transposeCoalesced"), tmp_path / "no suffix")
    (record,) = parse(report)
    assert record.metrics["ipc"] != round(record.metrics["ipc"], 2)
    assert isinstance(record.metrics["dram_read_bytes"], int)
    assert list(tmp_path.iterdir()) == [report]


def test_the_ncu_report_package_reads_a_report_as_ncu_does(monkeypatch):
    pytest.importorskip("ncu_report")
    (by_package,) = parse(sample("sobelFloat"))
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    (by_ncu,) = parse(sample("sobelFloat"))
    assert (by_package.kernel, by_package.grid, by_package.block) == (
        by_ncu.kernel,
        by_ncu.grid,
        by_ncu.block,
    )
    assert by_package.metrics == pytest.approx(by_ncu.metrics, rel=1e-4)


def test_a_damaged_report_is_refused():
    with pytest.raises(ProfilerError, match="report"):
        parse(io.BytesIO(sample("sobelFloat").read_bytes()[:40]))


@pytest.mark.parametrize("chip", ncu.CHIPS)
def test_ncu_knows_every_counter_that_we_ask_for(chip):
    if chip not in output(tool("ncu"), "--list-chips").decode():
        pytest.skip(f"this ncu does not support {chip}")
    names = [name for name in ncu.request(None, chip) if not name.startswith("launch__")]
    bases = ",".join({name.partition(".")[0] for name in names})
    listing = output(tool("ncu"), "--query-metrics-mode", "suffix", "--chip", chip, "--metrics", bases)
    assert set(names) <= set(listing.decode().split())


def test_ncus_reports_hold_the_source_counters_that_we_ask_for():
    (record,) = parse(sample("addConstDouble3"))
    sectors, ideal = (record.raw[name] for name in ncu.SOURCE_COUNTERS)
    assert sectors == pytest.approx(3 * ideal, rel=0.01)  # a stride of three doubles


def test_a_real_nsys_report_gives_its_nvtx_ranges(tmp_path):
    pytest.importorskip("nvtx")
    program = "import nvtx\nfor _ in range(3):\n    with nvtx.annotate('step', domain='demo'): pass"
    options = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none", f"--output={tmp_path}/run"]
    output(tool("nsys"), "profile", *options, sys.executable, "-c", program)
    profile = parse(tmp_path / "run.nsys-rep")
    assert [(span.name, span.calls) for span in profile.nvtx_ranges] == [("demo:step", 3)]
    assert [path.name for path in tmp_path.iterdir()] == ["run.nsys-rep"]


def test_real_oclgrind_counts_match_theory():
    program = """
import pyopencl as cl
context = cl.create_some_context(False)
queue = cl.CommandQueue(context)
source = "kernel void k(global float *x) { int i = get_global_id(0); x[i] = x[i] * x[i + 64] + 1; }"
cl.Program(context, source).build().k(queue, (64,), None, cl.Buffer(context, cl.mem_flags.READ_WRITE, 512))
queue.finish()
"""
    (record,) = parse(io.BytesIO(output(tool("oclgrind"), "--inst-counts", sys.executable, "-c", program)))
    assert [record.metrics[name] for name in ("global_loads", "global_stores", "flops_fp32")] == [
        128,
        64,
        128,
    ]


def test_a_tool_off_the_path_is_found_under_its_home_newest_first(tmp_path, monkeypatch):
    for version in ("2025.9", "2025.10"):
        program = tmp_path / f"nsight-compute-{version}" / "demo-tool"
        program.parent.mkdir()
        program.touch(0o755)
    assert find_tool("demo-tool") is None
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert find_tool("demo-tool") == program


def test_npms_program_of_the_same_name_is_passed_over(tmp_path, monkeypatch):
    script = tmp_path / "node_modules/npm-check-updates/cli.js"
    link, shim, real = (tmp_path / folder / "ncu" for folder in ("npm", "pnpm", "cuda/bin"))
    for path in (script, link, shim, real):
        path.parent.mkdir(parents=True)
    for path in (script, shim, real):
        path.touch(0o755)
    link.symlink_to(script)
    shim.write_text(f'#!/bin/sh\nexec node "{script}"')
    monkeypatch.setenv("PATH", f"{link.parent}:{shim.parent}")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert find_tool("ncu") == real
