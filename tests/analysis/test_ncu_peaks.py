"""The roofline of a synthetic ncu table that has the hierarchical roofline's counters."""

import pytest

import profcollect
from profcollect.model import CacheRoof

COUNTERS = {
    "gpu__time_duration.sum": ("us", 1000),
    "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum": ("inst", 10**9),
    "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum": ("inst", 0),
    "smsp__sass_thread_inst_executed_op_fmul_pred_on.sum": ("inst", 0),
    "dram__bytes_read.sum": ("Mbyte", 100),
    "dram__bytes_write.sum": ("Mbyte", 0),
    "sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained": ("inst/cycle", 5000),
    "sm__cycles_elapsed.avg.per_second": ("Ghz", 1),
    "dram__bytes.sum.peak_sustained": ("Kbyte/cycle", 1),
    "dram__cycles_elapsed.avg.per_second": ("cycle/nsecond", 1),
    "lts__lts2xbar_cycles_active.sum.peak_sustained": ("", 80),
    "lts__lts2xbar_cycles_active.sum.per_second": ("cycle/usecond", 12500),
    "lts__cycles_elapsed.avg.per_second": ("Ghz", 1),
    "l1tex__lsu_writeback_active_mem_lg.sum.peak_sustained": ("", 100),
    "l1tex__lsu_writeback_active_mem_lg.sum.per_second": ("Ghz", 10),
    "l1tex__cycles_elapsed.avg.per_second": ("Ghz", 1),
}


def test_each_cache_that_was_counted_gets_a_roof_and_a_point(project):
    rows = [["ID", "Kernel Name", *COUNTERS], ["", "", *(unit for unit, _ in COUNTERS.values())]]
    rows.append([0, "k", *(value for _, value in COUNTERS.values())])
    table = project.write("ncu.csv", "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows))
    run = profcollect.import_files(table, results=project.folder / "results")
    (case,) = run.cases
    assert [case.metrics[f"percent_of_peak{kind}"] for kind in ("", "_bandwidth")] == pytest.approx([20, 10])
    assert case.roofline.caches == (CacheRoof("L1", 12_800, 1280), CacheRoof("L2", 2560, 400))
    points = run.charts()["roofline"].layer[-1].data.values
    assert [(point["bytes"], point["x"]) for point in points] == [("counted", 20), ("L1", 1.5625), ("L2", 5)]
