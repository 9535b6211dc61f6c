"""Nsight Compute's counters."""

import re
from collections.abc import Callable, Iterable

from profcollect.parsers.counters import FULL_WARPS, Formula, Indicator, choose, measured, names_in

CHIPS = ("gv100", "tu102", "ga100", "ga102", "ga10b", "ad102", "gh100", "gb100", "gb110", "gb202")
_BY_CAPABILITY = {"7.0": "gv100", "7.5": "tu102", "8.0": "ga100", "8.6": "ga102", "8.7": "ga10b"}
_BY_CAPABILITY |= {"8.9": "ad102", "9.0": "gh100", "10.0": "gb100", "10.3": "gb110", "12.0": "gb202"}
_PACKED_FP32 = ("gb100", "gb110")
# These run some FP16 instructions (HFMA2.MMA) on the tensor pipe, and FP32 code sets constants with them.
_FP16_ON_TENSOR_PIPE = ("ga100", "ga10b", "gh100")


def chip_of(compute_capability: str) -> str | None:
    """The chip whose counters a compute capability such as `8.6` has."""
    major, _, minor = compute_capability.strip().replace(",", ".").partition(".")
    return _BY_CAPABILITY.get(f"{major}.{minor[:1] or 0}")


def _all_chips_but(*chips: str) -> tuple[str, ...]:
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


_AMPERE = ("fp16_dst_fp16", "fp16_dst_fp32", "bf16_dst_fp32", "tf32_dst_fp32", "fp64")
_NARROW = ("fp8_dst_fp16", "fp8_dst_fp32", "fp4_dst_fp32", "fp4_fp6_dst_fp16", "fp4_fp6_dst_fp32")
# The floating-point types of each chip's tensor cores. No operation is in two of them.
_TENSOR_PATHS = {
    ("gv100",): ("fp16_dst_fp16", "fp16_dst_fp32"),
    ("tu102",): ("fp16_dst_fp16", "fp16_bf16_tf32_dst_fp32"),
    ("ga100", "ga102", "ga10b"): _AMPERE,
    ("ad102",): (*_AMPERE, "fp8"),
    ("gh100",): ("fp16", *_AMPERE[2:], "fp8"),
    ("gb100",): (*_AMPERE, "fp4_dst_fp32", "fp4_fp6_fp8_dst_fp16", "fp4_fp6_fp8_dst_fp32"),
    ("gb110", "gb202"): (*_AMPERE, *_NARROW),
}
_PATH = "sm__ops_path_tensor_src_"
_LOADS = "smsp__sass_inst_executed_op_global_ld.sum"
_ASYNC_LOADS = "smsp__sass_inst_executed_op_ldgsts.sum"
_ALL_LOADS = f"32 * ({_LOADS} + {_ASYNC_LOADS})"
_BUT_TMA = f"{FULL_WARPS}, and TMA copies are left out"
_BUT_ASYNC = f"{FULL_WARPS}, and asynchronous copies are left out"
_FP16 = "a packed pair counts once, and an instruction that only sets a constant may count"
_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op"
_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared"
_CYCLES = "sm__cycles_active.sum"

FORMULAS = (
    Formula("duration_ns", "gpu__time_duration.sum"),
    Formula("duration_ns", "gpu__time_duration.avg", ()),
    *(Formula("duration_ns", f"gpu__time_active.{part}", (), estimate="the time for which the GPU was active")
      for part in ("sum", "avg")),
    # ncu rounds its own ratio to two decimals in base units, so the two counts are collected instead.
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
    Formula("global_loads", _ALL_LOADS, ("ga100", "ga102", "ga10b", "ad102"), chip_specific=True,
            estimate=FULL_WARPS),
    Formula("global_loads", _ALL_LOADS, ("gh100", "gb100", "gb110", "gb202"), estimate=_BUT_TMA,
            partial=True),
    Formula("global_loads", f"32 * {_LOADS}", ("gv100", "tu102"), chip_specific=True, estimate=FULL_WARPS),
    Formula("global_loads", f"32 * {_LOADS}", estimate=_BUT_ASYNC, partial=True),
    Formula("global_loads", "32 * smsp__inst_executed_op_global_ld.sum", (), estimate=_BUT_ASYNC,
            partial=True),
    Formula("global_loads", "32 * l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", (), estimate=FULL_WARPS),
    Formula("global_stores", "32 * smsp__sass_inst_executed_op_global_st.sum", estimate=FULL_WARPS),
    Formula("global_stores", "32 * smsp__inst_executed_op_global_st.sum", (), estimate=FULL_WARPS),
    Formula("global_stores", "32 * l1tex__t_requests_pipe_lsu_mem_global_op_st.sum", (), estimate=FULL_WARPS),
    *(
        formula
        for way in ("read", "write")
        for formula in (
            Formula(f"dram_{way}_bytes", f"dram__bytes_{way}.sum", _all_chips_but("ga10b", "gb202")),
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
    Formula("flops_fp16", _flops("h"), estimate=_FP16),
    *_flops_from_rates("flops_fp16", "h"),
    Formula("flops_fp32", _flops("f", packed=True), _PACKED_FP32),
    Formula("flops_fp32", _flops("f"), _PACKED_FP32, chip_specific=True, estimate="packed pairs are left out",
            partial=True),
    Formula("flops_fp32", _flops("f")),
    *_flops_from_rates("flops_fp32", "f"),
    Formula("flops_fp64", _flops("d")),
    *_flops_from_rates("flops_fp64", "d"),
    *(Formula("flops_tensor", " + ".join(f"{_PATH}{path}.sum" for path in paths), chips, chip_specific=True)
      for chips, paths in _TENSOR_PATHS.items()),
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
_SYNONYMS = {"smsp__inst_executed_op_ldgsts.sum": _ASYNC_LOADS}
_SM_TOTAL = re.compile(r"^sm__(?=(?:sass_)?(?:thread_)?inst_executed\w*\.sum(?:\.per_cycle_elapsed)?$)")

SOURCE_COUNTERS = ("memory_l2_theoretical_sectors_global", "memory_l2_theoretical_sectors_global_ideal")
"""ncu adds these up over the source lines. They name no unit, and `--query-metrics` does not list them."""
TENSOR_INSTRUCTIONS = "sm__inst_executed_pipe_tensor"
FP16_AS_TENSOR = f"{TENSOR_INSTRUCTIONS}_op_hmma_type_hfma2"
_PIPE = "^(sm(sp)?__|sm: )(inst.executed.)?pipe."
_THREAD_OP = "^sm(sp)?__sass_thread_inst_executed_op_"
_ENDS = r"(.cycles.active)?(_v2|_realtime)?($|\.| \[)"
_LABEL = r"(^|/)({})( \[%\])?$"


def indicators(chip: str | None) -> tuple[Indicator, ...]:
    """The counters, and the labels of the details page, that show each kind of arithmetic."""
    tensor_only = chip is not None and chip not in _FP16_ON_TENSOR_PIPE
    return (
        Indicator("flops_fp16", f"{_PIPE}(fp16|fma.type.fp16){_ENDS}", whole=True),
        Indicator("flops_fp16", _LABEL.format(r"fp16|fma \(fp16\)"), whole=True),
        Indicator("flops_fp16", "_type_hfma2"),
        Indicator("flops_fp32", f"{_PIPE}fma{_ENDS}|{_LABEL.format('fma')}", whole=True),
        Indicator("flops_fp64", f"{_PIPE}fp64(_op_fp64)?{_ENDS}|{_LABEL.format('fp64')}", whole=True),
        *(
            indicator
            for bits, letter in ((16, "h"), (32, "f"), (64, "d"))
            for indicator in (
                Indicator(f"flops_fp{bits}", f"{_THREAD_OP}fp{bits}_", whole=True, threads=1),
                Indicator(f"flops_fp{bits}", f"{_THREAD_OP}{letter}(add|mul|fma)", threads=1),
            )
        ),
        Indicator(
            "flops_tensor", f"{_PIPE}tensor(.(op|subpipe).hmma)?{_ENDS}", whole=True, certain=tensor_only
        ),
        Indicator("flops_tensor", _LABEL.format(r"tensor \((all|fp)\)"), whole=True, certain=tensor_only),
        Indicator("flops_tensor", f"{_PIPE}tc{_ENDS}"),  # Blackwell's, which also copies to tensor memory.
        Indicator("flops_tensor", f"{_PIPE}tensor.*type.hmma", certain=tensor_only),
        Indicator(
            "flops_tensor",
            f"{_PIPE}(tensor|fp64).(op|subpipe).[dgi]mma|^sm(sp)?__ops_path_tensor",
            certain=True,
        ),
        Indicator("flops_tensor", _LABEL.format(r"tensor \((dp|int|warp group)\)"), certain=True),
    )


def tensor_formula(chip: str | None, has: Callable[[str], bool]) -> Formula | None:
    """Tensor FLOPs from whichever form a file has of each type's count, as in ncu's roofline section.

    `has` tells whether the file has all the counters in an expression.
    """
    own = next((paths for chips, paths in _TENSOR_PATHS.items() if chip in chips), None)
    paths = own or tuple(dict.fromkeys(path for paths in _TENSOR_PATHS.values() for path in paths))
    terms = {path: term for path in paths if (term := next(filter(has, _tensor_forms(path)), None))}
    if not terms:
        return None
    expression = " + ".join(terms.values())
    lacks_sparse = expression.count("_sparsity_off") > expression.count("_sparsity_on")
    # A chip that we do not know is taken to be a recent one.
    wholes = [own] if own else list(_TENSOR_PATHS.values())[-2:]
    if lacks_sparse or not any(terms.keys() >= set(whole) for whole in wholes):
        return Formula("flops_tensor", expression, estimate="only some types were counted", partial=True)
    return Formula("flops_tensor", expression, estimate="made from rounded rates" * (".per_" in expression))


def _tensor_forms(path: str) -> list[str]:
    """One type's count: the total or else its dense and sparse parts, never both, as a sum or a rate."""
    cycles = [f"{unit}__cycles_elapsed.avg" for unit in ("sm", "smsp")]
    cycles += [f"{name}.per_second * duration_ns / 1e9" for name in cycles]
    scales = [("", ""), *((".per_cycle_elapsed", f" * {each}") for each in cycles)]
    scales.append((".per_second", " * duration_ns / 1e9"))
    return [
        " + ".join(f"{_PATH}{path}{part}.sum{suffix}{factor}" for part in parts)
        for parts in ([""], ["_sparsity_off", "_sparsity_on"], ["_sparsity_off"])
        for suffix, factor in scales
    ]


def canonical(name: str) -> str:
    """A lower-case counter or label under the name that the formulas use."""
    return LABELS.get(name) or _SYNONYMS.get(name) or _SM_TOTAL.sub("smsp__", name)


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
        # These tell whether the counted FLOPs are all, where a release or a chip cannot count some type.
        names.append(f"{TENSOR_INSTRUCTIONS}.sum")
        names += [f"{FP16_AS_TENSOR}.sum"] * (chip in _FP16_ON_TENSOR_PIPE)
        pipe = "fp16" if chip in ("gv100", "tu102", "ga100") else "fma_type_fp16"
        names += [f"sm__inst_executed_pipe_{pipe}.avg.pct_of_peak_sustained_active"] * (chip in CHIPS)
    return list(dict.fromkeys(names))
