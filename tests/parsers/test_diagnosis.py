"""The rules on synthetic counters, and on the sample reports that Nsight Compute ships."""

import json
import shutil
from pathlib import Path

import pytest

import profcollect
from profcollect.analysis.comparison import Side, compare_runs
from profcollect.analysis.roofline import add_findings
from profcollect.model import CaseData, RunData
from profcollect.parsers.counters.ncu import SOURCE_COUNTERS
from profcollect.parsers.diagnosis import diagnose, diagnose_process
from profcollect.parsers.diagnosis.signals import DIAGNOSIS_COUNTERS
from profcollect.parsers.model import Record
from profcollect.reports.report import Report
from profcollect.runner.plan import wanted
from profcollect.spec.keys import Target
from profcollect.spec.load import read_spec

SYNTHETIC = Path(__file__).parent / "synthetic"
LOADS = "smsp__sass_inst_executed_op_global_ld.sum"


def busy(memory, compute):
    return {"Memory Throughput [%]": memory, "Compute (SM) Throughput": compute}


def limits(registers=16, shared_mem=16, blocks=16, warps=8, waves=9):
    named = {"registers": registers, "shared_mem": shared_mem, "blocks": blocks, "warps": warps}
    return {f"launch__occupancy_limit_{name}": value for name, value in named.items()} | {
        "launch__waves_per_multiprocessor": waves
    }


def rules(raw, grid=None, **metrics):
    return [finding.rule for finding in diagnose(Record(kernel="k", raw=raw, metrics=metrics, grid=grid))]


def sectors(per_request):
    return {
        name: count
        for way in ("ld", "st")
        for name, count in (
            (f"l1tex__t_sectors_pipe_lsu_mem_global_op_{way}.sum", 100 * per_request),
            (f"smsp__sass_inst_executed_op_global_{way}.sum", 100),
        )
    }


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({}, []),
        ({"Memory Throughput [%]": 10}, []),
        ({"Memory Throughput [%]": "n/a", "Compute (SM) Throughput": 10}, []),
        (busy(85, 20), ["memory_bound"]),
        (busy(65, 90), ["compute_bound"]),
        (busy(30, 20), ["latency_bound"]),
        ({"MemUnitBusy": 90, "VALUBusy": 10, "LDSBankConflict": 40}, ["bank_conflicts", "memory_bound"]),
        (sectors(32), ["uncoalesced"]),
        (sectors(16), []),  # coalesced float4 needs this many
        (sectors(16) | {LOADS: 0}, []),  # all by cp.async, which was not counted
        (sectors(16) | {LOADS: 60, "smsp__sass_inst_executed_op_ldgsts.sum": 40}, []),
        (sectors(32) | {LOADS: 0, "smsp__inst_executed_op_ldgsts.sum": 100}, ["uncoalesced"]),
        (sectors(32) | dict.fromkeys(SOURCE_COUNTERS, 100), []),
        (sectors(12) | dict(zip(SOURCE_COUNTERS, (300, 100), strict=True)), ["uncoalesced"]),
        ({"gld_efficiency": 0, "gst_efficiency": 12.5}, ["uncoalesced"]),
        ({"gld_efficiency": 0, "gst_efficiency": 0}, []),
        ({"gld_efficiency": 80}, []),
        ({"SQ_LDS_BANK_CONFLICT": 0, "SQ_LDS_IDX_ACTIVE": 0}, []),
    ],
)
def test_a_rule_applies_only_with_its_own_counters(raw, expected):
    assert rules(raw) == expected


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (limits(registers=2), ["occupancy_registers"]),
        (limits(shared_mem=2), ["occupancy_shared_memory"]),
        (limits(registers=64, warps=64), ["occupancy_block_size"]),
        (limits(), ["occupancy"]),
        (limits(registers=4, waves=0.4), ["occupancy"]),
        (limits(registers=2) | busy(20, 90), ["compute_bound"]),
        ({}, ["occupancy"]),
    ],
)
def test_low_occupancy_is_put_down_to_its_limit_unless_a_unit_is_busy_anyway(raw, expected):
    assert rules(raw, achieved_occupancy=0.2, registers_per_thread=128) == expected


def test_a_small_grid_is_not_blamed_on_occupancy():
    raw = limits(registers=2, waves=0.01)
    assert rules(raw, (1, 1, 1), achieved_occupancy=0.1, registers_per_thread=128) == ["small_grid"]
    assert rules({"Cu_Count": 104}, (4, 2, 1)) == ["small_grid"]
    assert rules({"Cu_Count": 104}, (104, 1, 1)) == []


@pytest.mark.parametrize(("fp64_peak", "expected"), [(100, ["fp64"]), (3200, [])])
def test_fp64_is_a_fault_only_on_a_device_weak_at_it(fp64_peak, expected):
    record = Record(kernel="k", metrics={"flops_fp64": 900 * fp64_peak, "duration_ns": 1000})
    found = diagnose(record, {"peak_fp32_gflops": 6400, "peak_fp64_gflops": fp64_peak})
    assert [finding.rule for finding in found] == expected


def test_copies_and_launches_are_weighed_against_the_kernels():
    def found(**totals):
        return [finding.rule for finding in diagnose_process(totals)]

    assert found(kernel_ns=100, copy_ns=900, launch_ns=200) == ["copies", "launches"]
    assert found(kernel_ns=100, copy_ns=10, launch_ns=10) == found(copy_ns=900) == []
    # A first launch loads its module, and a later one waits while the queue is full.
    assert found(kernel_ns=10**7, launch_ns=10**8, calls=10) == []
    assert found(kernel_ns=10**7, launch_ns=10**8, calls=10**4) == ["launches"]


def test_a_report_ranks_kernels_by_time_and_leaves_out_the_negligible():
    kernels = [
        Record(kernel=name, raw=raw, metrics={"duration_ns": time})
        for name, time, raw in (("tiny", 1, busy(1, 1)), ("<b>", 30, busy(9, 90)), ("long", 70, busy(90, 9)))
    ]
    metrics = {"duration_ns": 101, "kernel_ns": 101, "copy_ns": 900}
    case = CaseData("1", "demo", {}, "ok", metrics=metrics, kernels=kernels, timing="trace")
    add_findings(case, Target(), {})
    report = Report(RunData("demo", "r", [case], []))
    (table,) = (table for table in report.tables() if table.name == "diagnosis")
    assert [[cell.text for cell in row[:2]] for row in table.rows] == [
        ["long", "bound by memory"],
        ["<b>", "bound by compute"],
        ["demo", "time lost to copies"],
    ]
    assert report.summary.findings[-1].startswith(
        "Limit: long: bound by memory: the memory system runs at 90%"
    )


def test_explain_says_that_a_problem_can_lack_a_finding(project):
    assert "may have gone unseen" in " ".join(
        project.cli("parse", SYNTHETIC / "oclgrind.txt", "--explain").stdout.split()
    )
    assert "not work with CSV" in project.cli("parse", "any", "--explain", "--format", "csv", status=2).stderr


def sample(name):
    if not (ncu := shutil.which("ncu")):
        pytest.skip("ncu is not on PATH")
    for pattern in ("extras", "../nsight-compute*/extras", "../../extras"):
        for path in Path(ncu).resolve().parent.glob(f"{pattern}/samples/*/{name}.ncu-rep"):
            return path
    return pytest.skip("this ncu came without its sample reports")


@pytest.mark.parametrize(
    ("faulty", "fixed", "rule", "counter"),
    [
        ("addConstDouble3", "addConstDouble", "uncoalesced", "global_load_transactions"),
        ("transposeCoalesced", "transposeNoBankConflicts", "bank_conflicts", "shared_bank_conflicts"),
        ("sobelDouble", "sobelFloat", "fp64", "flops_fp64"),
    ],
)
def test_nvidias_faulty_samples_are_diagnosed_and_their_fixes_are_not(tmp_path, faulty, fixed, rule, counter):
    bad, good = (profcollect.import_files([sample(name)], results=tmp_path).data for name in (faulty, fixed))
    assert bad.cases[0].findings[0].rule == rule
    assert rule not in [finding.rule for finding in good.cases[0].findings]
    (pair,) = compare_runs(Side(bad, faulty), Side(good, fixed)).pairs
    assert pair.moves[0].metric == counter


def test_the_commands_take_a_real_report_as_it_is(project):
    faulty, fixed = sample("transposeCoalesced"), sample("transposeNoBankConflicts")
    assert "1. Shared memory bank conflicts" in project.cli("parse", faulty, "--explain").stdout
    first, _ = json.loads(project.cli("parse", faulty, "--explain", "--format", "json").stdout)["findings"]
    assert first["counters"]["shared_bank_conflicts"] == 65011712
    printed = " ".join(project.cli("compare", faulty, fixed).stdout.split())
    assert "shared bank conflicts 65.0 million -> 0" in printed
    assert not (project.folder / "results").exists()


@pytest.mark.parametrize(
    ("report", "has_metrics", "has_counters"),
    [
        ("{}", True, True),
        ("{diagnosis: false}", True, False),
        ("{metrics: ipc}", False, False),
        ("{metrics: ipc, diagnosis: true}", True, True),
    ],
)
def test_a_run_counts_for_a_diagnosis_unless_its_report_lists_metrics(
    project, report, has_metrics, has_counters
):
    spec = read_spec(project.write("spec.yaml", f"{{command: ./app, report: {report}}}"))
    metrics, counters = wanted(spec, *spec.targets)
    assert ({"dram_read_bytes", "shared_bank_conflicts"} <= metrics) == has_metrics
    assert counters == (DIAGNOSIS_COUNTERS if has_counters else set())


def test_the_counters_of_a_run_suffice_for_the_bound_the_grid_and_the_limit_of_occupancy():
    def rules(memory, blocks, **fits):
        raw = limits(**fits) | {
            "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": memory,
            "sm__throughput.avg.pct_of_peak_sustained_elapsed": 10,
        }
        raw |= dict.fromkeys(SOURCE_COUNTERS, 100)
        assert raw.keys() == DIAGNOSIS_COUNTERS
        metrics = {"achieved_occupancy": 0.2, "registers_per_thread": 128}
        return [
            each.rule for each in diagnose(Record(kernel="k", grid=(blocks, 1, 1), metrics=metrics, raw=raw))
        ]

    assert rules(90, 9000) == ["memory_bound"]
    assert rules(20, 9000, registers=2) == ["occupancy_registers", "latency_bound"]
    assert rules(20, 8, waves=0.01) == ["small_grid", "latency_bound"]
