"""The counters of rocprof v1, v2 and v3."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from profcollect.errors import ProfcollectError
from profcollect.parsers.counters import Formula, Indicator, choose, measured, names_in

CDNA = ("gfx908", "gfx90a", "gfx942", "gfx950")
RDNA = ("gfx10", "gfx11", "gfx1151", "gfx12")
CHIPS = CDNA + RDNA
CLOCK = "GRBM_COUNT"
"""Every chip counts each clock tick in this, so a pass in which it reads 0 counted nothing."""
NOT_COUNTED = "not counted"
"""The raw value of a counter that was stuck at zero."""
STUCK = (
    "its counters stayed at zero. RDNA 3 and 4 count only in a stable power state: "
    "`amd-smi set -g N -l stable_std`"
)


def chip_of(architecture: str) -> str | None:
    """The family of a name such as `gfx1100` or `gfx90a:sramecc+`. gfx1151 has faults of its own."""
    name = architecture.strip().lower().partition(":")[0]
    if re.fullmatch(r"gfx1[012](\w\w)?", name):
        return name if name in RDNA else name[:5]
    return "gfx942" if name in ("gfx940", "gfx941") else name if name in CDNA else None


def _vector_flops(bits: int) -> Formula:
    add, mul, trans, fma = (f"SQ_INSTS_VALU_{op}_F{bits}" for op in ("ADD", "MUL", "TRANS", "FMA"))
    packed = ", and a packed pair counts once, so the figure can be half" * (bits < 64)
    total = f"64 * ({add} + {mul} + {trans} + 2 * {fma})"
    return Formula(f"flops_fp{bits}", total, _AFTER_MI100, estimate=_LANES + packed)


def _matrix_flops(chip: str, *more: str, chip_specific: bool = True) -> Formula:
    total = " + ".join(f"SQ_INSTS_VALU_MFMA_MOPS_{kind}" for kind in ("F16", "BF16", "F32", "F64", *more))
    return Formula("flops_tensor", f"512 * ({total})", (chip,), chip_specific)


def _written(unit: str, chips: tuple[str, ...]) -> Formula:
    wide = f"{unit}_WRREQ_64B_sum"
    return Formula("dram_write_bytes", f"64 * {wide} + 32 * ({unit}_WRREQ_sum - {wide})", chips)


def _hit_rate(unit: str, chips: tuple[str, ...]) -> Formula:
    accesses = f"{unit}_HIT_sum + {unit}_MISS_sum"
    return Formula("l2_hit_rate", f"{unit}_HIT_sum / ({accesses})", chips, weight=accesses)


# ROCm 7.0 has few of the wavefront and L1 counters for MI100. Later releases list them, and are then asked.
_AFTER_MI100 = CDNA[1:]
_LANES = "all 64 lanes of each wavefront are assumed active"
_ALL_LANES = "all lanes of each wavefront are assumed active"
_SLOTS = "(GRBM_GUI_ACTIVE / Num_Xcc) / (Cu_Count * Max_Waves_Per_Cu)"
_ACTIVE = "GRBM_GUI_ACTIVE"
_L1_ACCESSES = "TCP_TOTAL_CACHE_ACCESSES_sum"

FORMULAS = (
    Formula("ipc", "SQ_INSTS / SQ_BUSY_CU_CYCLES", _AFTER_MI100, weight="SQ_BUSY_CU_CYCLES"),
    Formula("ipc", "(SQ_INSTS_ALL_sum - SQ_INSTS_INTERNAL_sum) / SQ_BUSY_CYCLES_sum", (),
            weight="SQ_BUSY_CYCLES_sum"),
    Formula("achieved_occupancy", f"SQ_LEVEL_WAVES_ACCUM / {_SLOTS}", (), weight=_ACTIVE),
    Formula("achieved_occupancy", f"4 * SQ_WAVE_CYCLES / {_SLOTS}", _AFTER_MI100, chip_specific=True,
            also_read_on=CDNA[:1], weight=_ACTIVE),
    Formula("achieved_occupancy", "OccupancyPercent / 100", (*_AFTER_MI100, *RDNA[:-1])),
    Formula("instructions", "SQ_INSTS", _AFTER_MI100),
    Formula("instructions", "SQ_WAVE32_INSTS + SQ_WAVE64_INSTS", RDNA),
    Formula("instructions", "SQ_INSTS_ALL_sum - SQ_INSTS_INTERNAL_sum", ()),
    Formula("thread_instructions", "64 * SQ_INSTS", _AFTER_MI100, estimate=_LANES),
    Formula("thread_instructions", "32 * SQ_WAVE32_INSTS + 64 * SQ_WAVE64_INSTS", RDNA, estimate=_ALL_LANES),
    Formula("global_load_transactions", "TCP_TCC_READ_REQ_sum", _AFTER_MI100),
    Formula("global_store_transactions", "TCP_TCC_WRITE_REQ_sum", _AFTER_MI100),
    Formula("global_loads", "64 * TA_FLAT_READ_WAVEFRONTS_sum", CDNA,
            estimate=f"{_LANES}, and buffer loads are left out", partial=True),
    Formula("global_loads", "64 * SQ_INSTS_VMEM_RD", CDNA, chip_specific=True, estimate=_LANES),
    Formula("global_loads", "Wave_Size * SQ_INSTS_TEX_LOAD", RDNA[1:], estimate=_ALL_LANES),
    Formula("global_stores", "64 * TA_FLAT_WRITE_WAVEFRONTS_sum", CDNA,
            estimate=f"{_LANES}, and buffer stores are left out", partial=True),
    Formula("global_stores", "64 * SQ_INSTS_VMEM_WR", CDNA, chip_specific=True, estimate=_LANES),
    Formula("global_stores", "Wave_Size * SQ_INSTS_TEX_STORE", RDNA[1:], estimate=_ALL_LANES),
    Formula("dram_read_bytes",
            "32 * TCC_EA0_RDREQ_32B_sum + 64 * TCC_EA0_RDREQ_64B_sum + 128 * TCC_EA0_RDREQ_128B_sum",
            ("gfx950",)),
    Formula("dram_read_bytes",
            "128 * TCC_BUBBLE_sum + 32 * TCC_EA0_RDREQ_32B_sum"
            " + 64 * (TCC_EA0_RDREQ_sum - TCC_BUBBLE_sum - TCC_EA0_RDREQ_32B_sum)", ("gfx942",)),
    Formula("dram_read_bytes", "32 * TCC_EA_RDREQ_32B_sum + 64 * (TCC_EA_RDREQ_sum - TCC_EA_RDREQ_32B_sum)",
            CDNA[:2]),
    Formula("dram_read_bytes", "1024 * FETCH_SIZE"),
    _written("TCC_EA0", CDNA[2:]),
    _written("TCC_EA", CDNA[:2]),
    Formula("dram_write_bytes", "1024 * WRITE_SIZE", CHIPS[:-1]),
    Formula("l1_hit_rate",
            "1 - (TCP_TCC_READ_REQ_sum + TCP_TCC_WRITE_REQ_sum + TCP_TCC_ATOMIC_WITH_RET_REQ_sum"
            f" + TCP_TCC_ATOMIC_WITHOUT_RET_REQ_sum) / {_L1_ACCESSES}", (), weight=_L1_ACCESSES),
    Formula("l1_hit_rate", f"1 - (TCP_TCC_READ_REQ_sum + TCP_TCC_WRITE_REQ_sum) / {_L1_ACCESSES}",
            _AFTER_MI100, weight=_L1_ACCESSES, estimate="atomics count as hits"),
    _hit_rate("TCC", CDNA),
    _hit_rate("GL2C", RDNA),
    Formula("l2_hit_rate", "L2CacheHit / 100", ()),
    Formula("shared_bank_conflicts", "SQ_LDS_BANK_CONFLICT", CDNA),
    Formula("shared_bank_conflicts", "SQC_LDS_BANK_CONFLICT", RDNA),
    *map(_vector_flops, (16, 32, 64)),
    _matrix_flops("gfx950", "F8", "F6F4", chip_specific=False),
    _matrix_flops("gfx942", "F8"),
    _matrix_flops("gfx90a"),
)  # fmt: skip

# On gfx950 these leave out half of each 128-byte read.
WRONG_ON = {"gfx950": ("TCC_BUBBLE_sum", "FETCH_SIZE")}
INDICATORS = (
    *(
        indicator
        for bits in (16, 32, 64)
        for indicator in (
            Indicator(f"flops_fp{bits}", f"^sq_insts_valu_flops_fp{bits}$", whole=True, threads=64),
            Indicator(f"flops_fp{bits}", f"^sq_insts_valu_(add|mul|trans|fma)_b?f{bits}$", threads=64),
        )
    ),
    Indicator(
        "flops_tensor", "^sq_insts_(valu_)?(mf|wm)ma$|^sq_valu_mfma_busy|^mfmautil", whole=True, certain=True
    ),
    Indicator("flops_tensor", "^sq_insts_(valu_)?(mf|wm)ma_|^mfmaflops", certain=True),
)


def request(
    wanted: Iterable[str] | None, chip: str | None, available: Collection[str] | None = None
) -> list[tuple[str, ...]]:
    """Groups of counters, each of which must be collected within one pass: see `pack`.

    `available` is what the installed rocprof lists; without it, the chip decides.
    """

    def usable(formula: Formula) -> bool:
        if available is None:
            return formula.asked_on(chip)
        right = not set(formula.counters) & set(WRONG_ON.get(chip or "", ()))
        right = right and formula.holds_on(chip)
        fits = formula.metric.startswith("flops_") or _fits(formula.counters, chip)
        return right and fits and all(name in available for name in formula.counters)

    groups: list[tuple[str, ...]] = []
    metrics = measured(wanted)
    for formula in choose(FORMULAS, metrics, usable):
        if formula.metric.startswith("flops_"):
            # Instruction counts repeat exactly, so the terms of their sum may come from any pass.
            groups += [(name,) for name in formula.counters]
        else:
            groups.append(tuple(dict.fromkeys((*formula.counters, *names_in(formula.weight)))))
    return list(dict.fromkeys(groups))


_LIMITS = {"SQ": 8, "TA": 2, "TD": 2, "TCP": 4, "TCC": 4, "GL2C": 4, "GRBM": 2, "SPI": 6, "CPC": 2, "CPF": 2}


def _slots(counter: str, chip: str | None) -> dict[str, int]:
    """The hardware slots that a counter takes; a derived one takes those of its base counters."""
    cache = "GL2C" if chip in RDNA else "TCC"
    derived = {
        "FETCH_SIZE": {cache: _LIMITS[cache]},  # 2 to 4 by chip, and never beside WRITE_SIZE.
        "WRITE_SIZE": {cache: 2 if chip else _LIMITS[cache]},  # gfx906 takes 4.
        "L2CacheHit": {cache: 2},
        "OccupancyPercent": {"SQ": 1, "GRBM": 1},
    }
    block = counter.partition("_")[0].replace("SQC", "SQ")
    # The slots of any other derived counter are unknown, so it gets a pass of its own.
    return derived.get(counter) or ({block: 1} if block in _LIMITS else _LIMITS)


def _fits(counters: Iterable[str], chip: str | None) -> bool:
    used: Counter[str] = Counter()
    for counter in set(counters):
        used.update(_slots(counter, chip))
    return all(count <= _LIMITS[block] for block, count in used.items())


def pack(groups: Iterable[Sequence[str]], chip: str | None, in_each: Sequence[str] = ()) -> list[list[str]]:
    """The groups in few passes, none beyond the chip's slots and no group split.

    Every pass also gets the counters `in_each`, such as `CLOCK`, unless one group alone leaves no room.
    """
    passes: list[list[str]] = []
    for group in sorted(groups, key=len, reverse=True):
        if not _fits(group, chip):
            raise ProfcollectError(f"the counters {' '.join(group)} do not fit in one pass on {chip}")
        if any(set(group) <= set(counters) for counters in passes):
            continue
        home = next((counters for counters in passes if _fits([*counters, *group, *in_each], chip)), None)
        if home is None:
            passes.append(home := [])
        home += [name for name in group if name not in home]
    with_extras = (list(dict.fromkeys([*counters, *in_each])) for counters in passes)
    return [more if _fits(more, chip) else bare for more, bare in zip(with_extras, passes, strict=True)]
