"""Counters that are stuck, short or blind to some work give no plain figure. All values are synthetic."""

import io

import pytest

from profcollect.model import Device
from profcollect.parsers import parse
from profcollect.parsers.counters import Formula
from profcollect.parsers.diagnosis.signals import DIAGNOSIS_COUNTERS
from profcollect.profilers.base import Context, ProfilerFailure, Reading
from profcollect.profilers.counting import CounterSettings, check_counts, raw_counters

CONTEXT = Context(Device("Synthetic", "gpu"))
ACTIVE = ".avg.pct_of_peak_sustained_active"
FP16_PIPE, FP16_ON_FMA = (f"sm__inst_executed_pipe_{pipe}{ACTIVE}" for pipe in ("fp16", "fma_type_fp16"))
FP64_PIPE, TENSOR_PIPE = (f"sm__pipe_{pipe}_cycles_active{ACTIVE}" for pipe in ("fp64", "tensor"))
TENSOR, PATH = "sm__inst_executed_pipe_tensor", "sm__ops_path_tensor_src_"
DFMA, HFMA2 = "smsp__sass_thread_inst_executed_op_dfma_pred_on.sum", f"{TENSOR}_op_hmma_type_hfma2.sum"
AMPERE = ("fp16_dst_fp16", "fp16_dst_fp32", "bf16_dst_fp32", "tf32_dst_fp32")
HOPPER = {f"{PATH}{path}.sum": 0 for path in ("fp16", *AMPERE[2:], "fp64", "fp8")}


def fmas(**counts):
    """The counters of each named precision (h, f or d), for a kernel of only multiply-adds."""
    return {
        f"smsp__sass_thread_inst_executed_op_{letter}{op}_pred_on.sum": count * (op == "fma")
        for letter, count in counts.items()
        for op in ("add", "mul", "fma")
    }


def by_ncu(counters, capability="9.0", kernel="k"):
    rows = [f"0,{kernel},{capability},gpu__time_duration.sum,ns,1000"]
    rows += [f"0,{kernel},{capability},{name},,{value}" for name, value in counters.items()]
    (record,) = parse(
        io.StringIO("\n".join(["ID,Kernel Name,CC,Metric Name,Metric Unit,Metric Value", *rows]))
    )
    return record


def by_nvprof(counters, device):
    rows = ['"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"']
    counters = counters | {"dram_read_bytes": 600, "dram_write_bytes": 400}
    rows += [f'"{device} (0)","k(int)",1,"{name}","Text",{v},{v},{v}' for name, v in counters.items()]
    (record,) = parse(io.StringIO("\n".join(rows)))
    return record


@pytest.fixture
def by_rocprof(tmp_path):
    def read(chip, *passes):
        """Each pass maps a counter to its value, or to a list with one for each launch."""
        for number, counters in enumerate(passes, 1):
            (folder := tmp_path / f"pmc_{number}").mkdir()
            rows = [
                "Correlation_Id,Dispatch_Id,Agent_Id,Grid_Size,Workgroup_Size,Kernel_Name,"
                "Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp"
            ]
            for name, values in counters.items():
                for launch, value in enumerate(values if isinstance(values, list) else [values], 1):
                    rows.append(
                        f"{launch},{launch},1,4096,64,k(int),{name},{value},{launch}000,{launch + 1}000"
                    )
            (folder / "7_counter_collection.csv").write_text("\n".join(rows))
            if chip:
                agents = f"Logical_Node_Id,Agent_Type,Wave_Front_Size,Cu_Count,Name\n1,GPU,32,40,{chip}\n"
                (folder / "7_agent_info.csv").write_text(agents)
        (record,) = parse(tmp_path, summary=True)
        return record

    return read


def shown(record, metric):
    """The value; "~" and the value for an estimate; or "withheld"."""
    if metric in record.withheld:
        assert metric not in record.metrics
        return "withheld"
    value = record.metrics.get(metric)
    return f"~{value:g}" if metric in record.estimates else value


@pytest.mark.parametrize(
    ("capability", "counters", "gflops", "is_tensor"),
    [
        ("7.0", fmas(f=0, d=0) | {FP16_PIPE: 80}, "withheld", False),
        ("8.6", fmas(f=500, d=0) | {FP16_ON_FMA: 80}, "withheld", False),
        ("8.6", fmas(f=0, d=0) | {FP16_ON_FMA: 2}, "withheld", False),  # bound by memory
        ("8.6", fmas(f=0, d=0), "withheld", False),
        ("8.6", fmas(h=0, f=500, d=0) | {FP16_ON_FMA: 80}, "withheld", False),  # a type that `h` leaves out
        ("8.6", fmas(h=0, f=500) | {FP64_PIPE: 70}, "withheld", False),
        ("8.6", fmas(h=0, f=0) | {DFMA: 9}, "withheld", False),
        ("8.6", fmas(d=0), "withheld", False),
        ("8.6", fmas(f=500), "~1", False),
        ("8.6", fmas(f=500, d=0) | {FP16_ON_FMA: 0, TENSOR_PIPE: 0}, 1, False),
        ("8.6", fmas(f=0, d=0) | {FP16_ON_FMA: 0, TENSOR_PIPE: 0}, 0, False),  # a copy
        ("8.6", fmas(h=0, f=500, d=0) | {f"{TENSOR}_op_imma{ACTIVE}": 0}, "~1", False),
        ("8.6", fmas(h=0, f=500, d=0) | {TENSOR_PIPE: 0.7}, "withheld", True),
        # Constants set by HFMA2.MMA.
        ("9.0", fmas(f=500, d=0) | {TENSOR_PIPE: 0.7, FP16_ON_FMA: 5}, "~1", False),
        ("9.0", fmas(h=0, f=500, d=0) | {TENSOR_PIPE: 8} | HOPPER, 1, False),
        ("8.0", fmas(h=0, f=500, d=0) | {f"{TENSOR}.sum": 9, HFMA2: 8}, "withheld", True),
        ("8.0", fmas(h=4, f=496, d=0) | {f"{TENSOR}.sum": 9, HFMA2: 9}, "~1", False),
        ("9.0", fmas(h=0, f=500, d=0) | {TENSOR_PIPE: 60}, "withheld", True),
        ("9.0", fmas(h=0, f=500, d=0) | {TENSOR_PIPE: 1, f"{TENSOR}_op_gmma{ACTIVE}": 0.1}, "withheld", True),
        ("9.0", fmas(h=0, f=500, d=0) | {TENSOR_PIPE: 60, f"{PATH}fp16.sum": 0}, "withheld", True),
    ],
)  # fmt: skip
def test_ncus_flops_are_a_total_only_if_nothing_else_ran(capability, counters, gflops, is_tensor):
    record = by_ncu(counters, capability)
    assert (shown(record, "gflops"), record.uncounted_tensor_work) == (gflops, is_tensor)


def test_a_librarys_kernel_name_shows_tensor_work_where_no_counter_does():
    name = "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_nn"
    assert "tensor arithmetic ran" in by_ncu(fmas(f=500), "8.0", name).withheld["gflops"]
    assert shown(by_ncu(fmas(h=0, f=500, d=0) | {TENSOR_PIPE: 0}, "8.0", name), "gflops") == 1


def test_the_tensor_roofline_section_gives_dense_plus_sparse_times_cycles():
    rates = {
        f"{PATH}{path}_sparsity_{part}.sum.per_cycle_elapsed": rate * (path == "bf16_dst_fp32")
        for path in AMPERE
        for part, rate in (("off", 30), ("on", 10))
    }
    rates |= {f"{PATH}fp64.sum.per_cycle_elapsed": 0, "sm__cycles_elapsed.avg.per_second": 2 * 10**9}
    assert shown(by_ncu(rates, "8.0"), "flops_tensor") == "~80000"
    assert "only some types" in by_ncu(rates, "8.9").sources["flops_tensor"]  # FP8 is missing


def test_a_tensor_total_is_not_added_to_its_parts():
    parts = {f"{PATH}fp8_sparsity_off.sum": 7, f"{PATH}fp8_sparsity_on.sum": 2, f"{PATH}fp16.sum": 100}
    parts |= {"sm__ops_path_tensor_op_hgmma_src_fp16_sparsity_off.sum": 100} | fmas(h=0, f=0, d=0)
    assert shown(by_ncu(HOPPER | parts | {f"{PATH}fp8.sum": 9}), "flops_tensor") == 109
    without_total = {name: count for name, count in HOPPER.items() if "fp8" not in name}
    assert shown(by_ncu(without_total | parts), "flops_tensor") == 109


@pytest.mark.parametrize(
    ("device", "counters", "intensity"),
    [
        ("Tesla P100", {"flop_count_sp": 0, "half_precision_fu_utilization": "High (8)"}, "withheld"),
        ("Tesla P100", {"flop_count_sp": 1000, "inst_fp_64": 5000}, "withheld"),
        ("Tesla V100", {"flop_count_sp": 1000, "tensor_precision_fu_utilization": "Low (1)"}, "withheld"),
        ("Tesla V100", {"flop_count_sp": 1000, "flop_count_dp": 0, "flop_count_hp": 0}, "~1"),
        ("Tesla K40m", {"flop_count_sp": 1000, "flop_count_dp": 0}, 1),
        ("Tesla K40m", {"flop_count_sp": 0, "flop_count_dp": 0}, 0),
    ],
)
def test_nvprofs_flops_are_a_total_only_if_nothing_else_ran(device, counters, intensity):
    assert shown(by_nvprof(counters, device), "arithmetic_intensity") == intensity


def valu(bits, fma):
    return {f"SQ_INSTS_VALU_{op}_F{bits}": fma * (op == "FMA") for op in ("ADD", "MUL", "TRANS", "FMA")}


MATRIX = {f"SQ_INSTS_VALU_MFMA_MOPS_{kind}": 0 for kind in ("F16", "BF16", "F32", "F64", "F8")}


@pytest.mark.parametrize(
    ("passes", "gflops"),
    [
        ([valu(32, 0) | {"SQ_INSTS_VALU_FMA_F16": 900}], "withheld"),
        ([valu(32, 5), {"SQ_INSTS_VALU_FMA_F64": 900}], "withheld"),
        ([valu(32, 5) | {"SQ_INSTS_VALU_MFMA_MOPS_BF16": 900}], "withheld"),
        ([valu(32, 5) | valu(16, 0), valu(64, 0), MATRIX | {"SQ_INSTS_MFMA": 9}], "withheld"),
        ([valu(32, 0), valu(16, 1000), valu(64, 0) | {"SQ_INSTS_MFMA": 0}], "~128"),
        ([valu(32, 0), valu(16, 0), valu(64, 0), MATRIX], 0),
    ],
)
def test_rocprofs_flops_are_checked_over_all_of_its_passes(by_rocprof, passes, gflops):
    assert shown(by_rocprof("gfx942", *passes), "gflops") == gflops


def test_amds_flops_say_that_packed_pairs_can_halve_them(by_rocprof):
    sources = by_rocprof("gfx90a", valu(32, 5) | valu(64, 5)).sources
    assert ("can be half" in sources["flops_fp32"], "can be half" in sources["flops_fp64"]) == (True, False)


def test_rdna_counts_instructions_of_both_wave_sizes(by_rocprof):
    record = by_rocprof("gfx1201", {"SQ_WAVE32_INSTS": 10, "SQ_WAVE64_INSTS": 1})
    assert (shown(record, "instructions"), shown(record, "thread_instructions")) == (11, "~384")


@pytest.mark.parametrize(
    ("chip", "fetched", "read"),
    [
        ("gfx90a", 2, 2048),
        ("gfx1100", 2, 2048),
        ("gfx1150", 2, 2048),
        ("gfx1151", 2, "~2048"),
        ("gfx1201", 2, "~2048"),
        ("gfx1201", 0, "withheld"),
        ("gfx950", 2, "withheld"),
        (None, 2, "~2048"),
    ],
)
def test_fetch_size_is_exact_only_on_chips_that_count_it_right(by_rocprof, chip, fetched, read):
    record = by_rocprof(chip, {"GRBM_COUNT": 9, "FETCH_SIZE": fetched}, {"GRBM_COUNT": 9, "WRITE_SIZE": 1})
    assert shown(record, "dram_read_bytes") == read
    assert shown(record, "dram_bandwidth_gbs") == {2048: 3.072, "~2048": "~3.072"}.get(read, read)
    assert "stable_std" not in "".join(record.withheld.values())


@pytest.mark.parametrize(
    ("chip", "passes", "stuck", "valid"),
    [
        ("gfx1100", [{"GRBM_COUNT": 0, "WRITE_SIZE": 0, "SQ_WAVES": 64}], ["dram_write_bytes"], {}),
        ("gfx1100", [{"GRBM_COUNT": [9, 0], "FETCH_SIZE": [4, 0]}], ["dram_read_bytes"], {}),
        ("gfx1100", [{"SQC_LDS_BANK_CONFLICT": 0}], ["shared_bank_conflicts"], {}),
        (None, [{"FETCH_SIZE": [0, 0]}], ["dram_read_bytes", "dram_bandwidth_gbs"], {}),
        ("gfx90a", [{"SQ_INSTS": 0, "FETCH_SIZE": 0}], ["instructions", "mips", "dram_read_bytes"], {}),
        # One pass of several.
        ("gfx942", [{"GRBM_COUNT": 9} | valu(32, 5), {"GRBM_COUNT": 0} | valu(16, 0)],
         ["flops_fp16", "gflops"], {"flops_fp32": 640}),
        ("gfx1100", [{"GRBM_COUNT": 0, "FETCH_SIZE": 0}, {"GRBM_COUNT": 9, "SQC_LDS_BANK_CONFLICT": 0}],
         ["dram_read_bytes"], {"shared_bank_conflicts": 0}),
        # One block of several.
        ("gfx1100",
         [{"GRBM_COUNT": 9, "FETCH_SIZE": 0, "SQC_LDS_BANK_CONFLICT": 3}, {"WRITE_SIZE": 0, "GRBM_COUNT": 9}],
         ["dram_read_bytes", "dram_write_bytes"], {"shared_bank_conflicts": 3}),
        ("gfx1100", [{"SQ_WAVE32_INSTS": 0, "SQ_WAVE64_INSTS": 0, "SQ_INSTS_TEX_LOAD": 0, "FETCH_SIZE": 1}],
         ["instructions", "global_loads"], {"dram_read_bytes": 1024}),
        # True zeros.
        ("gfx1100", [{"GRBM_COUNT": 9, "FETCH_SIZE": [0, 2]}], [], {"dram_read_bytes": 1024}),
        ("gfx1100", [{"GRBM_COUNT": 9, "WRITE_SIZE": 0}], [], {"dram_write_bytes": 0}),
        ("gfx90a", [{"SQ_LDS_BANK_CONFLICT": 0}], [], {"shared_bank_conflicts": 0}),
    ],
)  # fmt: skip
def test_counters_stuck_at_zero_are_withheld_with_the_remedy(by_rocprof, chip, passes, stuck, valid):
    record = by_rocprof(chip, *passes)
    assert all("-l stable_std" in record.withheld[metric] for metric in stuck)
    assert (bool(record.withheld), record.metrics.keys() & set(stuck)) == (bool(stuck), set())
    assert {metric: record.metrics[metric] for metric in valid} == valid


def test_a_stuck_counter_has_no_raw_value_either(by_rocprof):
    raw = by_rocprof("gfx1150", {"GRBM_COUNT": 9, "TCP_REQ": 0}).raw
    assert (raw["GRBM_COUNT"], raw["TCP_REQ"]) == (9, "not counted")


def test_a_launch_of_no_instructions_was_not_counted():
    record = by_ncu({"smsp__inst_executed.sum": 0, "dram__bytes_read.sum": 0})
    assert [shown(record, name) for name in ("instructions", "dram_read_bytes", "duration_ns")] == [
        *["withheld"] * 2,
        1000,
    ]


def test_a_share_over_the_whole_is_an_estimate():
    assert shown(by_ncu({"lts__t_sector_hit_rate.pct": 104}), "l2_hit_rate") == "~1.04"


@pytest.mark.parametrize(
    ("read", "written", "stored", "is_short"),
    [
        (8000, 0, 4000, True),
        (8000, 1000, 4000, True),
        (8000, 3900, 4000, False),
        (10**6, 0, 32, False),  # a reduction's one result
        (2**33, 2**33, 2**35, False),  # no cache holds the difference: the stores were scattered
        (8000, 10, None, True),
        (8000, 4000, None, False),
    ],
)
def test_writes_left_in_the_cache_make_the_traffic_an_estimate(read, written, stored, is_short):
    traffic = {"dram__bytes_read.sum": read, "dram__bytes_write.sum": written}
    sectors = {"l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": stored // 32} if stored else {}
    record = by_ncu(traffic | sectors | fmas(h=0, f=500, d=0) | HOPPER)
    assert record.metrics["dram_write_bytes"] == written
    following = {"dram_write_bytes", "dram_bandwidth_gbs", "arithmetic_intensity"}
    assert set(record.estimates) == (following if is_short else set())


def test_asynchronous_copies_are_loads():
    loads = {"smsp__sass_inst_executed_op_global_ld.sum": 0}
    assert (
        shown(by_ncu(loads | {"smsp__sass_inst_executed_op_ldgsts.sum": 2}, "8.0"), "global_loads") == "~64"
    )
    assert shown(by_ncu(loads | {"smsp__inst_executed_op_ldgsts.sum": 2}, "9.0"), "global_loads") == "~64"
    assert (shown(by_ncu(loads, "8.0"), "global_loads"), shown(by_ncu(loads, "7.5"), "global_loads")) == (
        "~0",
        0,
    )


def checked(record, asked, *wanted):
    """A record as a run keeps it, which knows what it asked the profiler for."""
    reading = Reading([record])
    formulas = [
        Formula(f"flops_fp{bits}", name) for bits, name in ((32, "flop_count_sp"), (64, "flop_count_dp"))
    ]
    check_counts(reading, asked, formulas, CounterSettings(metrics=list(wanted)), CONTEXT)
    return reading


def test_a_run_knows_whether_it_counted_every_kind_that_the_chip_has():
    record = by_nvprof({"flop_count_sp": 1000, "flop_count_dp": 0}, "Unnamed")
    (whole,) = checked(record, ["flop_count_sp", "flop_count_dp"], "gflops").kernels
    (part,) = checked(record, ["flop_count_sp"], "flops_fp32").kernels
    assert [shown(each, "arithmetic_intensity") for each in (record, whole, part)] == ["~1", 1, "withheld"]
    assert (shown(part, "flops_fp32"), part.uncounted_tensor_work) == (1000, False)


def test_the_source_counters_are_ncus_alone():
    context = Context(CONTEXT.device, counters=DIAGNOSIS_COUNTERS)
    assert set(raw_counters(CounterSettings(), context, r"\w+__[\w.]+")) == DIAGNOSIS_COUNTERS
    assert raw_counters(CounterSettings(), context, r"(?!.*__)[a-z]\w*") == []


def test_a_run_fails_on_a_stuck_pass(by_rocprof):
    record = by_rocprof("gfx1100", {"GRBM_COUNT": 0, "FETCH_SIZE": 0})
    with pytest.raises(ProfilerFailure, match="stable_std"):
        checked(record, ["GRBM_COUNT", "FETCH_SIZE"])


def test_a_run_goes_on_without_a_stuck_block(by_rocprof):
    record = by_rocprof("gfx1100", {"GRBM_COUNT": 9, "FETCH_SIZE": 0})
    (warning,) = checked(record, ["GRBM_COUNT", "FETCH_SIZE"]).warnings
    assert "FETCH_SIZE" in warning and "stable_std" in warning


def test_a_busy_tc_pipe_on_blackwell_is_tensor_work():
    record = by_ncu(fmas(f=10) | {"sm__pipe_tc_cycles_active.avg.pct_of_peak_sustained_active": 60}, "10.0")
    assert record.uncounted_tensor_work and "gflops" in record.withheld
