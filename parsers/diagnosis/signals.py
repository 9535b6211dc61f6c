"""What the rules of diagnosis read: each signal, and the counters that give it on each tool.

A signal takes the first source whose inputs are all there. Shares are 0 to 1.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from profcollect.parsers.catalogue import Number
from profcollect.parsers.counters.ncu import SOURCE_COUNTERS
from profcollect.parsers.model import Record


class Source(NamedTuple):
    inputs: tuple[str, ...]
    """Metrics, raw counters, labels of ncu's details page, given facts, or other signals."""
    value: Callable[..., float] = float


def _any(*names: str) -> list[Source]:
    return [Source((name,)) for name in names]


def _percent(*names: str) -> list[Source]:
    return [Source((name,), lambda percent: percent / 100) for name in names]


def _quotient(over: str, under: str) -> Source:
    return Source((over, under), lambda top, bottom: top / bottom)


def _pooled(loaded: float, loads: float, stored: float, stores: float) -> float:
    return (loaded + stored) / (loads + stores)


def _pooled_instructions(
    loaded: float, loads: float, stored: float, stores: float, copies: float = 0
) -> float:
    """Load sectors include those of asynchronous copies, which are no load instructions."""
    if loaded > _MOST_SECTORS * (loads + copies):  # There were copies, and they were not counted.
        return stored / stores
    return _pooled(loaded, loads + copies, stored, stores)


_ELAPSED, _ACTIVE = ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"
_GLOBAL = "l1tex__t_{}_pipe_lsu_mem_global_op_{}.sum"
_BY_INSTRUCTION = tuple(
    name
    for way in ("ld", "st")
    for name in (_GLOBAL.format("sectors", way), f"smsp__sass_inst_executed_op_global_{way}.sum")
)
_FMA_PEAK = "sm__sass_thread_inst_executed_op_{}fma_pred_on.sum.peak_sustained"
_SHARED = "l1tex__data_pipe_lsu_wavefronts_mem_shared"
# A warp's widest access, 16 bytes for each of 32 threads, fills this many sectors when coalesced.
_WIDEST_SECTORS = 16
# Each thread of a warp reads within one sector.
_MOST_SECTORS = 32
# A launch call costs no more than this. The rest is one-time set-up, or waiting for room in a full queue.
_LONGEST_LAUNCH_NS = 20_000

SIGNALS: dict[str, list[Source]] = {
    "memory_busy": _percent(
        f"gpu__compute_memory_throughput{_ELAPSED}", "Memory Throughput [%]", "Memory [%]", "MemUnitBusy"
    ),
    "compute_busy": _percent(f"sm__throughput{_ELAPSED}", "Compute (SM) Throughput", "SM [%]", "VALUBusy"),
    "dram_busy": _percent(f"gpu__dram_throughput{_ELAPSED}", "DRAM Throughput", "SOL DRAM", "SOL FB"),
    "memory_use": _any("memory_busy", "bandwidth_share"),
    "compute_use": _any("compute_busy", "flops_share"),
    "excess_traffic": [
        _quotient(*SOURCE_COUNTERS),
        # nvprof gives an efficiency of 0 to a kind of access that never happened.
        Source(("gld_efficiency", "gst_efficiency"), lambda *both: 100 / min(filter(None, both))),
        *(Source((name,), lambda percent: 100 / percent) for name in ("gld_efficiency", "gst_efficiency")),
    ],
    "sectors_per_request": [
        Source(
            tuple(_GLOBAL.format(kind, way) for way in ("ld", "st") for kind in ("sectors", "requests")),
            _pooled,
        ),
        *(Source((*_BY_INSTRUCTION, f"smsp__{sass}inst_executed_op_ldgsts.sum"), _pooled_instructions)
          for sass in ("sass_", "")),
        Source(_BY_INSTRUCTION, _pooled_instructions),
    ],
    "least_excess_traffic": [Source(("sectors_per_request",), lambda sectors: sectors / _WIDEST_SECTORS)],
    "conflict_share": [
        _quotient("shared_bank_conflicts", f"{_SHARED}.sum"),
        _quotient("SQ_LDS_BANK_CONFLICT", "SQ_LDS_IDX_ACTIVE"),
        Source(("shared_efficiency", "shared_bank_conflicts"), lambda percent, conflicts: (
            1 - percent / 100 if conflicts else 0
        )),
    ],
    # Shared memory serves one request a cycle on each SM, and a conflict takes one more.
    "conflict_time": [
        _quotient("shared_bank_conflicts", "sm__cycles_active.sum"),
        _quotient("SQ_LDS_BANK_CONFLICT", "SQ_BUSY_CU_CYCLES"),
        *_percent("LDSBankConflict"),
        Source(("conflict_share", "memory_busy"), lambda share, busy: share * busy),
    ],
    "possible_occupancy": [
        *_percent("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"),
        Source(("blocks_per_sm", "blocks_by_warps"), lambda fit, most: fit / most),
    ],
    "blocks_by_registers": _any("launch__occupancy_limit_registers", "Block Limit Registers"),
    "blocks_by_shared_memory": _any("launch__occupancy_limit_shared_mem", "Block Limit Shared Mem"),
    "blocks_by_count": _any("launch__occupancy_limit_blocks", "Block Limit SM"),
    "blocks_by_warps": _any("launch__occupancy_limit_warps", "Block Limit Warps"),
    "blocks_per_sm": [
        Source(("blocks_by_registers", "blocks_by_shared_memory", "blocks_by_count", "blocks_by_warps"), min)
    ],
    "blocks": _any("grid_blocks", "launch__grid_size", "Grid Size"),
    "multiprocessors": _any(
        "launch__sm_count", "device__attribute_multiprocessor_count", "# SMs", "Cu_Count"
    ),
    "waves": _any("launch__waves_per_multiprocessor", "Waves Per SM"),
    "blocks_per_multiprocessor": [
        _quotient("blocks", "multiprocessors"),
        Source(("waves", "blocks_per_sm"), lambda waves, fit: waves * fit),
    ],
    "fp32_to_fp64": [
        _quotient(_FMA_PEAK.format("f"), _FMA_PEAK.format("d")),
        _quotient("peak_fp32_gflops", "peak_fp64_gflops"),
        *_any("device__attribute_single_to_double_precision_perf_ratio"),
    ],
    "fp64_busy": [
        *_percent(f"sm__pipe_fp64_cycles_active{_ELAPSED}", f"sm__pipe_fp64_cycles_active{_ACTIVE}"),
        Source(("flops_fp64", "duration_ns", "peak_fp64_gflops"), lambda flops, ns, peak: flops / ns / peak),
        *_any("declared_fp64_share"),
    ],
    "copy_share": [Source(("copy_ns", "kernel_ns"), lambda copies, kernels: copies / (copies + kernels))],
    "launch_share": [
        Source(("launch_ns", "kernel_ns", "calls"), lambda launching, kernels, calls: (
            min(launching, calls * _LONGEST_LAUNCH_NS) / kernels
        )),
        _quotient("launch_ns", "kernel_ns"),
    ],
}  # fmt: skip

# What a counter pass collects for a diagnosis.
DIAGNOSIS_METRICS = frozenset({
    *("achieved_occupancy", "registers_per_thread", "shared_bank_conflicts"),
    *("global_loads", "global_stores", "global_load_transactions", "global_store_transactions"),
    *("dram_read_bytes", "dram_write_bytes"),
})  # fmt: skip
# Every chip that ncu supports has these. rocprof gets none, as it fails on one that a chip lacks.
DIAGNOSIS_COUNTERS = frozenset({
    *(f"{unit}{_ELAPSED}" for unit in ("sm__throughput", "gpu__compute_memory_throughput")),
    *(f"launch__occupancy_limit_{limit}" for limit in ("registers", "shared_mem", "blocks", "warps")),
    "launch__waves_per_multiprocessor", *SOURCE_COUNTERS,
})  # fmt: skip


class Signals:
    """One kernel's signals, each worked out when first asked for, with the figures that it came from."""

    def __init__(self, record: Record, facts: Mapping[str, Number]) -> None:
        self._given: dict[str, Number | str] = {**record.raw, **record.metrics, **facts}
        if record.grid:
            self._given["grid_blocks"] = record.grid[0] * record.grid[1] * record.grid[2]
        self._found: dict[str, tuple[float, dict[str, Number]] | None] = {}

    def find(self, name: str) -> tuple[float, dict[str, Number]] | None:
        if name not in SIGNALS:
            value = self._given.get(name)
            return (value, {name: value}) if isinstance(value, int | float) else None
        if name not in self._found:
            self._found[name] = next(filter(None, map(self._read, SIGNALS[name])), None)
        return self._found[name]

    def _read(self, source: Source) -> tuple[float, dict[str, Number]] | None:
        values, behind = [], dict[str, Number]()
        for name in source.inputs:
            if (found := self.find(name)) is None:
                return None
            values.append(found[0])
            behind |= found[1]
        try:
            return source.value(*values), behind
        except (ArithmeticError, ValueError):  # Usually, the kernel did none of what the signal is about.
            return None
