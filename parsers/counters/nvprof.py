"""nvprof's events and metrics."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from profcollect.parsers.counters import FULL_WARPS, Formula, Indicator, choose, measured

CHIPS = ("kepler", "maxwell", "pascal", "volta")
_LATER = CHIPS[1:]
_WIDTHS = (8, 16, 32, 64, 128)


def chip_of(compute_capability: str) -> str | None:
    """The generation of a compute capability such as `6.1`; None where nvprof counts nothing."""
    major, _, minor = compute_capability.partition(".")
    return None if (major, minor) == ("7", "5") else dict(zip("3567", CHIPS, strict=True)).get(major)


def _by_width(prefix: str, widths: Iterable[int]) -> str:
    return " + ".join(f"{prefix}_inst_{bits}bit" for bits in widths)


FORMULAS = (
    Formula("ipc", "ipc", weight="active_cycles"),
    Formula("achieved_occupancy", "achieved_occupancy", weight="active_cycles"),
    Formula("instructions", "inst_executed"),
    Formula("thread_instructions", "thread_inst_executed"),
    Formula("global_load_transactions", "gld_transactions"),
    Formula("global_load_transactions", "uncached_global_load_transaction", (),
            estimate="loads through L1 are left out", partial=True),
    Formula("global_store_transactions", "gst_transactions"),
    Formula("global_store_transactions", "global_store_transaction", ()),
    *(
        formula
        for way, op in (("load", "gld"), ("store", "gst"))
        for formula in (
            Formula(f"global_{way}s", _by_width(op, _WIDTHS), ("kepler",)),
            Formula(f"global_{way}s", _by_width(op, _WIDTHS[2:]), (),
                    estimate="narrow accesses are left out", partial=True),
            Formula(f"global_{way}s", f"32 * inst_executed_global_{way}s", _LATER, estimate=FULL_WARPS),
            Formula(f"global_{way}s", f"32 * {op}_request", (), estimate=FULL_WARPS),
        )
    ),
    Formula("dram_read_bytes", "dram_read_bytes", ("pascal", "volta")),
    Formula("dram_read_bytes", "32 * dram_read_transactions"),
    Formula("dram_write_bytes", "dram_write_bytes", ("pascal", "volta")),
    Formula("dram_write_bytes", "32 * dram_write_transactions"),
    Formula("l1_hit_rate", "l1_cache_global_hit_rate / 100", ("kepler",)),
    Formula("l1_hit_rate", "tex_cache_hit_rate / 100", _LATER),
    Formula("l1_hit_rate", "global_hit_rate / 100", ()),
    Formula("l2_hit_rate", "l2_l1_read_hit_rate / 100", ("kepler",)),
    Formula("l2_hit_rate", "l2_tex_hit_rate / 100", ("pascal", "volta")),
    Formula("l2_hit_rate", "l2_tex_read_hit_rate / 100", ("maxwell",)),
    Formula("shared_bank_conflicts", "shared_ld_bank_conflict + shared_st_bank_conflict", _LATER),
    Formula("shared_bank_conflicts", "shared_load_replay + shared_store_replay", ("kepler",)),
    Formula("flops_fp16", "flop_count_hp", ("pascal", "volta")),
    Formula("flops_fp32", "flop_count_sp"),
    Formula("flops_fp32", "flops_sp", ()),
    Formula("flops_fp64", "flop_count_dp"),
    Formula("flops_fp64", "flops_dp", ()),
)  # fmt: skip

_EVENT = re.compile(
    r"thread_inst_executed|g(ld|st)_(inst_\d+bit|request)|\w+_transaction|shared_\w+_(conflict|replay)"
)
INDICATORS = (
    *(
        indicator
        for bits, short, word in ((16, "hp", "half"), (32, "sp", "single"), (64, "dp", "double"))
        for indicator in (
            Indicator(f"flops_fp{bits}", f"^{word}_precision_fu_utilization$", whole=True),
            Indicator(f"flops_fp{bits}", f"^inst_fp_{bits}$", whole=True, threads=1),
            Indicator(f"flops_fp{bits}", f"^flop_{short}_efficiency$", certain=True),
            Indicator(f"flops_fp{bits}", f"^flop(s|_count)_{short}_(add|mul|fma)$", threads=1),
        )
    ),
    Indicator("flops_tensor", r"^tensor_\w+_fu_utilization$", whole=True, certain=True),
)
DEVICES_WITHOUT = {
    "flops_fp16": r"(Tesla|Quadro) [KM]\d|GTX? ([679]\d\d\b|TITAN)",
    "flops_tensor": r"(Tesla|Quadro) [KMP]\d|GTX? |GP100|TITAN X|Tegra X",
}
"""GPUs that have no unit for a kind of arithmetic, by name: nvprof's files do not give the generation."""
_TENSOR_RAN = "tensor_precision_fu_utilization"


class Request(NamedTuple):
    """What to pass to `--events` and to `--metrics`."""

    events: list[str]
    metrics: list[str]


def request(
    wanted: Iterable[str] | None, chip: str | None, available: Collection[str] | None = None
) -> Request:
    """The counters for a generation or, better, from those `available` by nvprof's own queries."""

    def usable(formula: Formula) -> bool:
        if available is None:
            return formula.asked_on(chip)
        return all(name in available for name in formula.counters)

    metrics = measured(wanted)
    names = [name for formula in choose(FORMULAS, metrics, usable) for name in formula.counters]
    has_tensor = chip == "volta" if available is None else _TENSOR_RAN in available
    if has_tensor and any(metric.startswith("flops_") for metric in metrics):
        names.append(_TENSOR_RAN)
    names = list(dict.fromkeys(names))
    events = [name for name in names if _EVENT.fullmatch(name)]
    return Request(events, [name for name in names if name not in events])
