"""Which counters are requested, and which metrics they give. All counts are synthetic."""

import io
import runpy
from pathlib import Path

import pytest

from profcollect.parsers import CATALOGUE, ProfcollectError, parse
from profcollect.parsers.catalogue import FROM_COMPILER
from profcollect.parsers.counters import ncu, nvprof, rocprof

ROOT = Path(__file__).parents[3]
MEASURED = {name for name, metric in CATALOGUE.items() if metric.kind != "derived"}
MEASURED -= {"calls", "host_duration_ns", "wall_ns", *FROM_COMPILER}


@pytest.mark.parametrize(
    "capability", ["7.0", "7.5", "8.0", "8.6", "8.7", "8.9", "9.0", "10.0", "10.3", "12.0"]
)
def test_the_counters_asked_of_ncu_give_every_metric_that_the_chip_has(capability):
    chip = ncu.chip_of(capability)
    rows = "".join(
        f"0,k,{capability},{name},{'ns' * ('time' in name)},2\n" for name in ncu.request(None, chip)
    )
    (record,) = parse(io.StringIO("ID,Kernel Name,CC,Metric Name,Metric Unit,Metric Value\n" + rows))
    lacking = {"dram_read_bytes", "dram_write_bytes", "dram_bandwidth_gbs"} if chip == "ga10b" else set()
    assert MEASURED - record.metrics.keys() == lacking
    assert record.metrics["flops_fp32"] == (24 if capability.startswith("10.") else 8)


THREAD_OP = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum".format


# The expected values are worked out by hand from NVIDIA's and AMD's definitions of their metrics.
@pytest.mark.parametrize(
    ("counters", "metric", "expected"),
    [
        ({"smsp__inst_executed.sum": 900, "sm__cycles_active.sum": 400}, "ipc", 2.25),
        ({"smsp__inst_executed.avg.per_cycle_active": 0.5}, "ipc", 2),  # per scheduler, of which an SM has 4
        ({"sm__warps_active.avg.pct_of_peak_sustained_active": 75}, "achieved_occupancy", 0.75),
        ({"smsp__sass_inst_executed_op_global_st.sum": 3}, "global_stores", 96),
        ({"dram__sectors_read.sum": 5}, "dram_read_bytes", 160),
        ({THREAD_OP("fadd"): 1, THREAD_OP("fmul"): 10, THREAD_OP("ffma"): 100}, "flops_fp32", 211),
        ({THREAD_OP("dadd"): 1, THREAD_OP("dmul"): 10, THREAD_OP("dfma"): 100}, "flops_fp64", 211),
    ],
)
def test_ncus_counters_give_the_metric_as_nvidia_defines_it(counters, metric, expected):
    rows = "".join(f"0,k,8.6,{name},,{value}\n" for name, value in counters.items())
    (record,) = parse(io.StringIO("ID,Kernel Name,CC,Metric Name,Metric Unit,Metric Value\n" + rows))
    assert record.metrics[metric] == expected


@pytest.mark.parametrize(
    ("chip", "counters", "metric", "expected"),
    [
        ("gfx90a", {"SQ_INSTS": 900, "SQ_BUSY_CU_CYCLES": 400}, "ipc", 2.25),
        # The agent has 10 CUs of 32 wavefronts, and SQ_WAVE_CYCLES counts in units of 4 cycles.
        ("gfx90a", {"SQ_WAVE_CYCLES": 2000, "GRBM_GUI_ACTIVE": 100}, "achieved_occupancy", 0.25),
        ("gfx90a", {"TCC_HIT_sum": 30, "TCC_MISS_sum": 10}, "l2_hit_rate", 0.75),
        ("gfx90a", {"TCC_EA_RDREQ_sum": 11, "TCC_EA_RDREQ_32B_sum": 1}, "dram_read_bytes", 672),
        ("gfx90a", {"TCC_EA_WRREQ_sum": 11, "TCC_EA_WRREQ_64B_sum": 1}, "dram_write_bytes", 384),
        ("gfx942", {"TCC_EA0_RDREQ_sum": 111, "TCC_EA0_RDREQ_32B_sum": 1, "TCC_BUBBLE_sum": 100},
         "dram_read_bytes", 13472),
        ("gfx950", {"TCC_EA0_RDREQ_32B_sum": 1, "TCC_EA0_RDREQ_64B_sum": 10, "TCC_EA0_RDREQ_128B_sum": 100},
         "dram_read_bytes", 13472),
        ("gfx90a", {"SQ_INSTS_VALU_ADD_F64": 1, "SQ_INSTS_VALU_MUL_F64": 2, "SQ_INSTS_VALU_TRANS_F64": 4,
                    "SQ_INSTS_VALU_FMA_F64": 100}, "flops_fp64", 13248),
        ("gfx90a", {f"SQ_INSTS_VALU_MFMA_MOPS_{kind}": 5 for kind in ("F16", "BF16", "F32", "F64")},
         "flops_tensor", 10240),
    ],
)  # fmt: skip
def test_rocprofs_counters_give_the_metric_as_amd_defines_it(tmp_path, chip, counters, metric, expected):
    agent = "Logical_Node_Id,Agent_Type,Wave_Front_Size,Cu_Count,Max_Waves_Per_Cu,Num_Xcc,Name\n"
    (tmp_path / "7_agent_info.csv").write_text(f"{agent}1,GPU,64,10,32,1,{chip}\n")
    header = "Dispatch_Id,Agent_Id,Grid_Size,Workgroup_Size,Kernel_Name,Counter_Name,Counter_Value\n"
    rows = "".join(f"1,1,4096,64,k,{name},{value}\n" for name, value in counters.items())
    (tmp_path / "7_counter_collection.csv").write_text(header + rows)
    (record,) = parse(tmp_path)
    assert record.metrics[metric] == expected


def test_only_the_counters_behind_the_wanted_metrics_are_asked_for():
    assert ncu.request(["mips"], "gh100") == ["gpu__time_duration.sum", "smsp__inst_executed.sum"]
    with pytest.raises(ProfcollectError, match="unknown metric 'speed'"):
        ncu.request(["speed"], "gh100")


def test_nvprof_is_asked_by_generation_or_by_what_it_lists():
    assert nvprof.request(["global_loads"], "kepler").events[0] == "gld_inst_8bit"
    assert nvprof.request(["global_loads"], "volta") == ([], ["inst_executed_global_loads"])
    assert nvprof.request(["flops_fp32"], None, available={"flops_sp"}) == ([], ["flops_sp"])


@pytest.mark.parametrize("chip", rocprof.CHIPS)
def test_rocprof_passes_keep_each_group_whole_and_within_the_slots(chip):
    groups = rocprof.request(None, chip)
    passes = rocprof.pack(groups, chip)
    assert all(any(set(group) <= set(counters) for counters in passes) for group in groups)
    for counters in passes:
        assert sum(name.startswith("SQ") for name in counters) <= 8
        assert sum(name.startswith(("TCC", "GL2C")) for name in counters) <= 4
        assert not {"FETCH_SIZE", "WRITE_SIZE"} <= set(counters)


def test_mi100_is_asked_for_instructions_only_where_its_release_lists_them():
    assert rocprof.request(["instructions", "achieved_occupancy"], "gfx908") == []
    listed = {"SQ_INSTS", "SQ_WAVE_CYCLES", "GRBM_GUI_ACTIVE"}
    groups = rocprof.request(["instructions", "achieved_occupancy"], "gfx908", listed)
    assert groups == [("SQ_INSTS",), ("SQ_WAVE_CYCLES", "GRBM_GUI_ACTIVE")]


def test_the_clock_counter_joins_every_pass_that_can_hold_it():
    groups = [("GRBM_GUI_ACTIVE",), ("GRBM_TA_BUSY",), ("SQ_WAVES",), ("SomeDerivedCounter",)]
    assert rocprof.pack(groups, "gfx11", in_each=[rocprof.CLOCK]) == [
        ["GRBM_GUI_ACTIVE", "SQ_WAVES", "GRBM_COUNT"],
        ["GRBM_TA_BUSY", "GRBM_COUNT"],
        ["SomeDerivedCounter"],
    ]


def test_the_metrics_page_is_up_to_date():
    page = runpy.run_path(str(ROOT / "scripts" / "metrics-doc"))["page"]()
    assert page == (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8"), "run scripts/metrics-doc"
