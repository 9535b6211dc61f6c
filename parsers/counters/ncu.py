"""Nsight Compute's counters."""

import re
from collections.abc import Iterable

from .formula import FULL_WARPS, Formula, choose, measured, names_in

CHIPS = ("gv100", "tu102", "ga100", "ga102", "ga10b", "ad102", "gh100", "gb100", "gb202")
_BY_CAPABILITY = {"7.0": "gv100", "7.5": "tu102", "8.0": "ga100", "8.6": "ga102", "8.7": "ga10b"}
_BY_CAPABILITY |= {"8.9": "ad102", "9.0": "gh100", "10.0": "gb100", "10.3": "gb100", "12.0": "gb202"}


def chip_of(compute_capability: str) -> str | None:
    """The chip whose counters a compute capability such as `8.6` has."""
    major, _, minor = compute_capability.strip().replace(",", ".").partition(".")
    return _BY_CAPABILITY.get(f"{major}.{minor[:1] or 0}")


def _but(*chips: str) -> tuple[str, ...]:
    return tuple(chip for chip in CHIPS if chip not in chips)


def _flops(letter: str, suffix: str = "", packed: bool = False) -> str:
    terms = [("", "add"), ("", "mul"), ("2 * ", "fma")]
    if packed:
        terms += [("2 * ", "add2"), ("2 * ", "mul2"), ("4 * ", "fma2")]
    return " + ".join(
        f"{factor}smsp__sass_thread_inst_executed_op_{letter}{op}_pred_on.sum{suffix}" for factor, op in terms
    )


def _flops_from_rates(metric: str, letter: str) -> list[Formula]:
    rates = f"({_flops(letter, '.per_cycle_elapsed')})"
    return [
        Formula(metric, f"{rates} * {cycles}", (), estimate="made from rounded rates")
        for cycles in ("smsp__cycles_elapsed.avg", "smsp__cycles_elapsed.avg.per_second * duration_ns / 1e9")
    ]


def _tensor(chips: tuple[str, ...], *paths: str) -> Formula:
    total = " + ".join(f"sm__ops_path_tensor_src_{path}.sum" for path in paths)
    return Formula("flops_tensor", total, chips, only_there=True)


_AMPERE = ("fp16_dst_fp16", "fp16_dst_fp32", "bf16_dst_fp32", "tf32_dst_fp32", "fp64")
_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op"
_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared"
_CYCLES = "sm__cycles_active.sum"

FORMULAS = (
    Formula("duration_ns", "gpu__time_duration.sum"),
    Formula("duration_ns", "gpu__time_duration.avg", ()),
    *(Formula("duration_ns", f"gpu__time_active.{part}", (), estimate="the time for which the GPU was active")
      for part in ("sum", "avg")),
    # ncu rounds its own ratio to two decimals in base units, so it is the two counts that are asked for.
    Formula("ipc", "sm__inst_executed.avg.per_cycle_active", (), weight=_CYCLES),
    Formula("ipc", f"smsp__inst_executed.sum / {_CYCLES}", weight=_CYCLES),
    Formula("ipc", "4 * smsp__inst_executed.avg.per_cycle_active", (), weight=_CYCLES,
            estimate="an SM's four schedulers are assumed active together"),
    Formula("achieved_occupancy", "sm__warps_active.avg.pct_of_peak_sustained_active / 100", weight=_CYCLES),
    Formula("instructions", "smsp__inst_executed.sum"),
    Formula("instructions", "inst_executed", ()),
    Formula("thread_instructions", "smsp__thread_inst_executed.sum"),
    Formula("thread_instructions", "thread_inst_executed", ()),
    Formula("thread_instructions",
            "smsp__inst_executed.sum * smsp__thread_inst_executed_per_inst_executed.ratio", (),
            estimate="made from a rounded ratio"),
    Formula("global_load_transactions", f"{_SECTORS}_ld.sum"),
    Formula("global_store_transactions", f"{_SECTORS}_st.sum"),
    Formula("transaction_bytes", "32", needs="global_load_transactions"),
    Formula("transaction_bytes", "32", (), needs="global_store_transactions"),
    Formula("global_loads", "32 * smsp__sass_inst_executed_op_global_ld.sum", estimate=FULL_WARPS),
    Formula("global_loads", "32 * smsp__inst_executed_op_global_ld.sum", (), estimate=FULL_WARPS),
    Formula("global_loads", "32 * l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", (), estimate=FULL_WARPS),
    Formula("global_stores", "32 * smsp__sass_inst_executed_op_global_st.sum", estimate=FULL_WARPS),
    Formula("global_stores", "32 * smsp__inst_executed_op_global_st.sum", (), estimate=FULL_WARPS),
    Formula("global_stores", "32 * l1tex__t_requests_pipe_lsu_mem_global_op_st.sum", (), estimate=FULL_WARPS),
    *(
        formula
        for way in ("read", "write")
        for formula in (
            Formula(f"dram_{way}_bytes", f"dram__bytes_{way}.sum", _but("ga10b", "gb202")),
            Formula(f"dram_{way}_bytes", f"dram__bytes_op_{way}.sum", ("gb202",)),
            Formula(f"dram_{way}_bytes", f"32 * dram__sectors_{way}.sum", ()),
            Formula(f"dram_{way}_bytes", f"32 * dram__sectors_op_{way}.sum", ()),
        )
    ),
    Formula("dram_bandwidth_gbs", "dram__bytes.sum / duration_ns", (), weight="duration_ns"),
    Formula("dram_bandwidth_gbs", "dram__bytes.sum.per_second / 1e9", (), weight="duration_ns"),
    Formula("l1_hit_rate", "l1tex__t_sector_hit_rate.pct / 100", weight="l1tex__t_sectors.sum"),
    Formula("l2_hit_rate", "lts__t_sector_hit_rate.pct / 100", weight="lts__t_sectors.sum"),
    Formula("shared_bank_conflicts", f"{_CONFLICTS}_op_ld.sum + {_CONFLICTS}_op_st.sum"),
    Formula("shared_bank_conflicts", f"{_CONFLICTS}.sum", ()),
    Formula("flops_fp16", _flops("h"), estimate="an instruction on a packed pair counts once"),
    *_flops_from_rates("flops_fp16", "h"),
    Formula("flops_fp32", _flops("f", packed=True), ("gb100",)),
    Formula("flops_fp32", _flops("f"), ("gb100",), only_there=True, estimate="packed pairs are left out"),
    Formula("flops_fp32", _flops("f")),
    *_flops_from_rates("flops_fp32", "f"),
    Formula("flops_fp64", _flops("d")),
    *_flops_from_rates("flops_fp64", "d"),
    _tensor(("gv100",), "fp16_dst_fp16", "fp16_dst_fp32"),
    _tensor(("tu102",), "fp16_dst_fp16", "fp16_bf16_tf32_dst_fp32"),
    _tensor(("ga100", "ga102", "ga10b"), *_AMPERE),
    _tensor(("ad102",), *_AMPERE, "fp8"),
    _tensor(("gh100",), "fp16", *_AMPERE[2:], "fp8"),
    _tensor(("gb100",), *_AMPERE, "fp4_dst_fp32", "fp4_fp6_fp8_dst_fp16", "fp4_fp6_fp8_dst_fp32"),
    _tensor(("gb202",), *_AMPERE, "fp8_dst_fp16", "fp8_dst_fp32", "fp4_dst_fp32", "fp4_fp6_dst_fp16",
            "fp4_fp6_dst_fp32"),
    Formula("registers_per_thread", "launch__registers_per_thread"),
    Formula("shared_memory_bytes",
            "launch__shared_mem_per_block_static + launch__shared_mem_per_block_dynamic"),
)  # fmt: skip

# The details page prints these labels in place of the counters' names.
LABELS = {
    "duration": "gpu__time_duration.sum",
    "executed instructions": "smsp__inst_executed.sum",
    "executed ipc active": "sm__inst_executed.avg.per_cycle_active",
    "achieved occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "avg. active threads per warp": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "l1/tex hit rate": "l1tex__t_sector_hit_rate.pct",
    "l1 hit rate": "l1tex__t_sector_hit_rate.pct",
    "l2 hit rate": "lts__t_sector_hit_rate.pct",
    "memory throughput [byte/s]": "dram__bytes.sum.per_second",
    "registers per thread": "launch__registers_per_thread",
    "# registers": "launch__registers_per_thread",
    "static shared memory per block": "launch__shared_mem_per_block_static",
    "dynamic shared memory per block": "launch__shared_mem_per_block_dynamic",
}
_SM_TOTAL = re.compile(r"^sm__(?=(?:sass_)?(?:thread_)?inst_executed\w*\.sum(?:\.per_cycle_elapsed)?$)")

TENSOR_ACTIVITY = re.compile(
    r"^sm(sp)?__(inst_executed_pipe_tensor|pipe_tensor|ops_path_tensor)(?!.*\.peak_sustained)|(^|/)tensor \("
)
_TENSOR_RAN = "sm__inst_executed_pipe_tensor.sum"


def canonical(name: str) -> str:
    """A lower-case counter or label under the name that the formulas use."""
    return LABELS.get(name) or _SM_TOTAL.sub("smsp__", name)


def request(wanted: Iterable[str] | None, chip: str | None) -> list[str]:
    """What to pass to `--metrics`. An unknown chip gets no count of tensor FLOPs."""

    def usable(formula: Formula) -> bool:
        return formula.asked_on(chip)

    metrics = measured(wanted)
    chosen = choose(FORMULAS, ["duration_ns", *metrics], usable)
    names = [name for formula in chosen for name in (*formula.counters, *names_in(formula.weight))]
    if chip not in CHIPS:
        # ncu answers `n/a` for a name that the chip lacks, so both spellings can be tried.
        ways = [way for way in ("read", "write") if f"dram_{way}_bytes" in metrics]
        names += [f"dram__bytes_{op}{way}.sum" for way in ways for op in ("", "op_")]
    if any(metric.startswith("flops_") for metric in metrics):
        names.append(_TENSOR_RAN)
    return list(dict.fromkeys(names))
