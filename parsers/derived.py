"""Metrics computed from measured metrics and declared work, and when counted FLOPs make no total."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from profcollect.parsers.catalogue import Number
from profcollect.parsers.model import Record, Uncounted

FLOPS = ("flops_fp16", "flops_fp32", "flops_fp64", "flops_tensor")
_TIME = ("duration_ns",)
_NO_INPUTS: tuple[str, ...] = ()
_ACCESSES = ("global_loads", "global_stores")
DRAM_BYTES = ("dram_read_bytes", "dram_write_bytes")

OTHER_FLOPS = "the kernel may have done FLOPs of a kind that was not counted"
_ARITHMETIC = dict(zip(FLOPS, ("FP16 or BF16", "FP32", "FP64", "tensor"), strict=True))
_UNCOUNTED: dict[Uncounted, str] = {
    "little": "a little {} arithmetic may have run, and was not counted",
    "unknown": "{} arithmetic was not counted, and may have run; "
    "declare `work.flops`, or count every kind of FLOPs",
    "much": "{} arithmetic ran and was not counted; declare `work.flops`",
}


def why_uncounted(kind: str, amount: Uncounted) -> str:
    """The reason to give where this amount of a kind of FLOPs was not counted."""
    return _UNCOUNTED[amount].format(_ARITHMETIC[kind])


class Derived(NamedTuple):
    """A value, the formula that gave it, and the metrics that went in."""

    value: float
    formula: str
    inputs: tuple[str, ...]


class Quotient(NamedTuple):
    """`scale * over / sum(under)`, where `over` is a metric, `work.KEY`, or `FLOPs` from either."""

    over: str
    under: tuple[str, ...]
    scale: float = 1

    @property
    def tail(self) -> str:
        """The formula's text after its numerator."""
        under = self.under[0] if len(self.under) == 1 else f"({' + '.join(self.under)})"
        return f" / {under}" + (f" * {self.scale:g}" if self.scale != 1 else "")


QUOTIENTS = {
    "gflops": Quotient("FLOPs", _TIME),
    "bandwidth_gbs": Quotient("work.bytes", _TIME),
    "items_per_s": Quotient("work.items", _TIME, 1e9),
    "mips": Quotient("instructions", _TIME, 1e3),
    "cgma": Quotient("instructions", ("global_load_transactions",)),
    "cgma_flops": Quotient("FLOPs", _ACCESSES),
    "arithmetic_intensity": Quotient("FLOPs", DRAM_BYTES),
}
_STEPS = [(name, *quotient, quotient.tail) for name, quotient in QUOTIENTS.items()]


def derive(
    metrics: Mapping[str, Number],
    work: Mapping[str, Number] = MappingProxyType({}),
    uncounted_tensor_work: bool = False,
    withheld: Collection[str] = (),
) -> dict[str, Derived]:
    """Every derived metric whose inputs are present and whose denominator is not 0.

    FLOPs are the declared `work["flops"]`, else the counted ones. Those are no total where uncounted tensor
    work ran, or where a kind of FLOPs is among the `withheld` metrics.
    """
    is_partial = uncounted_tensor_work or any(name in withheld for name in FLOPS)
    numerators = {f"work.{key}": (value, f"work.{key}", _NO_INPUTS) for key, value in work.items()}
    if "flops" in work:
        numerators["FLOPs"] = numerators["work.flops"]
    elif not is_partial and (counted := tuple(name for name in FLOPS if name in metrics)):
        text = counted[0] if len(counted) == 1 else f"({' + '.join(counted)})"
        numerators["FLOPs"] = (sum(metrics[name] for name in counted), text, counted)
    if "instructions" in metrics:
        numerators["instructions"] = (metrics["instructions"], "instructions", ("instructions",))

    found = {}
    for name, over, under, scale, tail in _STEPS:
        if over not in numerators:
            continue
        try:
            denominator = sum([metrics[term] for term in under])
        except KeyError:
            continue
        if denominator > 0:
            value, text, inputs = numerators[over]
            found[name] = Derived(value * scale / denominator, text + tail, inputs + under)
    return found


def with_derived(record: Record) -> Record:
    """A copy with its derived metrics. One that is made from an estimate is an estimate."""
    withheld = {name: reason for name, reason in record.withheld.items() if name not in record.metrics}
    derived = derive(record.metrics, {}, record.uncounted_tensor_work, withheld)
    if not (derived or record.withheld):
        return record
    metrics = record.metrics | {name: found.value for name, found in derived.items()}
    measured = [name for name in record.estimates if name not in derived]
    inherited = [name for name, found in derived.items() if any(used in measured for used in found.inputs)]
    return record.model_copy(
        update={
            "metrics": metrics,
            "sources": record.sources | {name: found.formula for name, found in derived.items()},
            "estimates": (*measured, *inherited),
            "withheld": with_dependents(withheld, metrics),
        }
    )


def without_derived(record: Record) -> Record:
    """A copy without what `with_derived` adds. Runs store this, so a corrected formula applies to them."""
    derived = derive(record.metrics, {}, record.uncounted_tensor_work, record.withheld)
    return record.model_copy(
        update={
            "metrics": {name: value for name, value in record.metrics.items() if name not in derived},
            "sources": {name: source for name, source in record.sources.items() if name not in derived},
            "estimates": tuple(name for name in record.estimates if name not in derived),
            "withheld": {name: reason for name, reason in record.withheld.items() if name not in QUOTIENTS},
        }
    )


def settle_flops(record: Record, possible: Collection[str]) -> Record:
    """Decide whether the counted FLOPs are the kernel's total, where the file alone could not tell.

    `possible` are the kinds of FLOPs that the chip has. The total is exact if all of them were counted,
    and withheld otherwise.
    """
    unsure = [kind for kind in FLOPS if record.uncounted.get(kind) == "unknown"]
    if not unsure:
        return record
    record = without_derived(record).without_reason(OTHER_FLOPS)
    withheld = {name: reason for name, reason in record.withheld.items() if name not in unsure}
    uncounted = {name: amount for name, amount in record.uncounted.items() if name not in unsure}
    for kind in FLOPS:
        if kind in possible and kind not in record.metrics and kind not in withheld:
            uncounted[kind], withheld[kind] = "unknown", why_uncounted(kind, "unknown")
    return with_derived(record.model_copy(update={"withheld": withheld, "uncounted": uncounted}))


def with_dependents(
    withheld: Mapping[str, str], metrics: Collection[str], work: Collection[str] = ()
) -> dict[str, str]:
    """The reasons for absent metrics, extended to each derived metric that is absent only because of them."""
    reasons = {name: reason for name, reason in withheld.items() if name not in metrics}
    if not reasons:
        return reasons
    for name, found in derive(dict.fromkeys([*metrics, *reasons], 1), dict.fromkeys(work, 1)).items():
        if name not in metrics and (lacking := [used for used in found.inputs if used in reasons]):
            reasons.setdefault(name, reasons[lacking[0]])
    return reasons


def inputs_of(metric: str) -> tuple[str, ...]:
    """The measured metrics behind a derived one. Any one kind of FLOPs, or declared work, is enough."""
    if metric in ("speedup", "baseline_duration_ns"):
        return _TIME
    if metric not in QUOTIENTS:
        return ()
    over, under, _ = QUOTIENTS[metric]
    if over == "FLOPs":
        return FLOPS + under
    return under if over.startswith("work.") else (over, *under)
