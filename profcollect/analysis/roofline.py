"""What limits a case: its rates as shares of its device's peaks, and the diagnosis of its kernels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from profcollect.analysis.measured import inherit_labels
from profcollect.analysis.ncu_peaks import cache_roofs
from profcollect.model import CaseData, MeasurementWarning, Peak, Peaks, Roofline
from profcollect.parsers.catalogue import Number
from profcollect.parsers.derived import FLOPS
from profcollect.parsers.model import Record
from profcollect.profilers.counting import TRACED_METRICS
from profcollect.quantities import format_number
from profcollect.spec.keys import Target

_NEAREST, _OF_FLOPS, _OF_BANDWIDTH = "percent_of_peak", "percent_of_peak_flops", "percent_of_peak_bandwidth"
SHARES = (_NEAREST, _OF_FLOPS, _OF_BANDWIDTH)
# A tuned kernel can beat our plain ones by a few percent, and boost clocks vary by as much.
ABOVE_PEAK_PERCENT = 110
# Compilers set constants with FP16 instructions, which can outnumber the arithmetic of a short FP32 kernel.
_FP16_LEAD = 4
# The highest peak first.
_TYPES = {
    "fp16": ("float16", "fp16", "f16", "half", "bfloat16", "bf16"),
    "fp32": ("float32", "fp32", "f32", "float", "single", "complex64"),
    "fp64": ("float64", "fp64", "f64", "double", "complex128"),
}
# A kernel with less of the case's time than this is not worth diagnosing.
LEAST_SHARE = 0.05


def device_peaks(target: Target, measured: Peaks | None) -> dict[str, Peak]:
    """The measured peaks, replaced by those that the spec gives."""
    found = measured or Peaks()
    peaks = {
        name: Peak(rate, "measured", found.measured, found.busy, found.estimate)
        for name, rate in found.rates.items()
    }
    given = target.peaks.given if target.peaks else {}
    return peaks | {name: Peak(rate, "spec") for name, rate in given.items()}


def add_roofline(case: CaseData, target: Target, peaks: Mapping[str, Peak]) -> None:
    """Add the `percent_of_peak` metrics and `roofline`, and warn of a rate above its peak."""
    metrics = case.metrics
    gflops, declared = metrics.get("gflops"), metrics.get("bandwidth_gbs")
    precision = _precision(case, target)
    compute, bandwidth = peaks.get(f"{precision}_gflops"), peaks.get("bandwidth_gbs")
    rate = _traffic_rate(case)
    shares = []
    part = _part_in(precision, case)
    if gflops and compute:
        shares.append(_add_share(case, _OF_FLOPS, "gflops", compute, f"{precision.upper()} peak", part))
    if rate in metrics and bandwidth:
        shares.append(_add_share(case, _OF_BANDWIDTH, rate, bandwidth, "peak bandwidth"))
    _pass_on_withheld(case, rate)
    if not shares:
        return
    # If the peak for one of its rates is unknown, that roof may be the nearer one.
    if (compute or not gflops) and (bandwidth or rate not in metrics) and _NEAREST not in case.withheld:
        nearest = max(shares, key=lambda name: metrics[name])
        metrics[_NEAREST], case.sources[_NEAREST] = metrics[nearest], case.sources[nearest]
        inherit_labels(case, _NEAREST, shares)
    origin: Literal["counted", "declared"] | None = None
    intensity = None
    if rate == "dram_bandwidth_gbs":
        origin, intensity = "counted", metrics.get("arithmetic_intensity")
        if gflops and intensity and bandwidth and _is_above(gflops / intensity, bandwidth):
            reason = "the timed launches cannot have moved this many bytes, so a cache served some"
            case.mark_estimate("arithmetic_intensity", reason)
    elif declared:
        origin, intensity = "declared", gflops and gflops / declared
    case.roofline = Roofline(
        precision, compute, bandwidth, origin, metrics.get(rate), intensity or None, cache_roofs(case)
    )
    if gflops and compute:
        is_declared = target.work and target.work.flops
        causes = f"{'`work.flops` is wrong, ' if is_declared else ''}the timer does not wait for the device, "
        causes += "or `peaks.precision` should name another unit"
        _warn_if_above(case, gflops * part, "GFLOP/s", compute, f"{precision.upper()} peak", causes)
    if declared and bandwidth:
        causes = "the data stays in a cache (use a larger size), or `work.bytes` is wrong"
        _warn_if_above(case, declared, "GB/s", bandwidth, "peak bandwidth", causes)
    if bandwidth and origin == "counted":
        causes = "the counters include traffic that a cache served"
        _warn_if_above(case, metrics[rate], "GB/s", bandwidth, "peak bandwidth", causes)


def _traffic_rate(case: CaseData) -> str:
    """The counted bandwidth, unless it is known to be short and the declared one is higher."""
    counted = case.metrics.get("dram_bandwidth_gbs")
    is_short = "dram_bandwidth_gbs" in case.uncounted
    if counted is None or (is_short and case.metrics.get("bandwidth_gbs", 0) > counted):
        return "bandwidth_gbs"
    return "dram_bandwidth_gbs"


def _pass_on_withheld(case: CaseData, traffic: str) -> None:
    """Withhold the share of a withheld rate, and also `percent_of_peak`, which needs both shares."""
    for share, rates in ((_OF_FLOPS, ["gflops"]), (_OF_BANDWIDTH, [traffic, "dram_bandwidth_gbs"])):
        reason = next((case.withheld[rate] for rate in rates if rate in case.withheld), None)
        if reason and rates[0] not in case.metrics:
            case.withheld.setdefault(share, reason)
            # If FLOPs are missing only because they were not collected, bandwidth alone decides.
            unasked = [kind for kind in FLOPS if case.uncounted.get(kind) == "unknown"]
            if reason not in map(case.withheld.get, unasked):
                case.withheld.setdefault(_NEAREST, reason)


def _is_above(rate: float, peak: Peak) -> bool:
    return 100 * rate / peak.value > ABOVE_PEAK_PERCENT


def _part_in(precision: str, case: CaseData) -> float:
    """The share of counted FLOPs in this precision; the others run on units with peaks of their own."""
    own = case.metrics.get(f"flops_{precision}")
    is_counted = own and f"flops_{precision}" in case.sources.get("gflops", "")
    return own / sum(case.metrics.get(name, 0) for name in FLOPS) if own and is_counted else 1


def _add_share(case: CaseData, name: str, rate: str, peak: Peak, title: str, part: float = 1) -> str:
    case.metrics[name] = 100 * part * case.metrics[rate] / peak.value
    counted = f"{part:.1%} of {rate}" if part < 1 else rate
    case.sources[name] = f"{counted} over the {_described(peak, title)}"
    inherit_labels(case, name, [rate])
    if peak.estimate:
        case.mark_estimate(name, peak.estimate)
    if peak.busy:
        case.mark_estimate(name, "the peak was measured on a busy device, and may be too low")
    elif _is_above(part * case.metrics[rate], peak):
        case.mark_estimate(name, "the rate is above the peak, so one of the two is wrong")
    return name


def _described(peak: Peak, title: str) -> str:
    how = {"measured": "measured", "spec": "given", "ncu": "theoretical"}[peak.source]
    return f"{how} {title} of {format_number(peak.value)}" + (" (on a busy device)" if peak.busy else "")


def _warn_if_above(case: CaseData, rate: float, unit: str, peak: Peak, title: str, causes: str) -> None:
    if _is_above(rate, peak):
        percent = 100 * rate / peak.value
        likely = "either that is too low, or" if peak.busy else "most likely"
        text = f"{format_number(rate)} {unit} is {percent:,.0f}% of the {_described(peak, title)}: "
        text += f"{likely} {causes}"
        case.measurement_warnings.append(MeasurementWarning("above_peak", text, percent))


def _precision(case: CaseData, target: Target) -> str:
    """`peaks.precision`, else the commonest counted FLOPs, else the types that the case names, else FP32."""
    if target.peaks and target.peaks.precision:
        return target.peaks.precision
    for kind in ("tensor", *_TYPES):
        if case.uncounted.get(f"flops_{kind}") == "much" and not case.metrics.get(f"flops_{kind}"):
            return kind
    # The FLOPs behind `gflops`, which are the declared ones where there are any.
    total = case.metrics.get("gflops", 0) * case.metrics.get("duration_ns", 0)
    if counts := _counted_kinds(case.metrics, total):
        return max(counts, key=lambda kind: counts[kind])
    buffers = target.kernel.buffers.values() if target.kernel else ()
    return _named(case.params.values()) or _named(buffer.dtype.text for buffer in buffers) or "fp32"


def _counted_kinds(metrics: Mapping[str, Number], total: float = 0) -> dict[str, Number]:
    """The FLOPs of each precision that has some, less an FP16 count that may be only constants."""
    counts = {kind: count for kind in (*_TYPES, "tensor") if (count := metrics.get(f"flops_{kind}"))}
    half = counts.pop("fp16", 0)
    if half > _FP16_LEAD * sum(counts.values()) and _FP16_LEAD * half > total:
        counts["fp16"] = half
    return counts


def _named(values: Iterable[object]) -> str | None:
    """Of several types, the one with the highest peak, so that no share is overstated."""
    found = {value.lower() for value in values if isinstance(value, str)}
    return next((precision for precision, names in _TYPES.items() if found.intersection(names)), None)


def why_no_shares(cases: Sequence[CaseData], failures: Iterable[str]) -> str:
    rates = ("gflops", "bandwidth_gbs", "dram_bandwidth_gbs")
    if not any(rate in case.metrics for case in cases for rate in rates):
        return "no case has a rate; declare `work.flops` or `work.bytes`"
    if failure := next(iter(failures), ""):
        return f"the device's peaks could not be measured ({failure}); give them under `peaks`"
    if any(case.roofline for case in cases):
        return "it needs both a rate and its peak; see `work` and `peaks`"
    return "the device's peak is not known; give it under `peaks`, or run with `device` and `peaks: always`"


def add_findings(case: CaseData, target: Target, peaks: Mapping[str, Peak]) -> None:
    """Diagnose the case's kernels by their counters, and the whole by its rates and process totals."""
    # Imported here, since a run of plain commands needs no rules.
    from profcollect.parsers.diagnosis import diagnose, diagnose_process

    # A peak measured on a busy device is too low, and any kernel could seem to reach it.
    peaks = {name: peak for name, peak in peaks.items() if not peak.busy}
    facts = {f"peak_{name}": peak.value for name, peak in peaks.items()}
    alone = len(case.kernels) < 2
    if alone:
        # The case's rates, which may be declared ones, are then the kernel's.
        facts |= _case_shares(case)
    times = [record.total_ns or 0 for record in case.kernels]
    least = LEAST_SHARE * sum(times)
    for time, record in sorted(zip(times, case.kernels, strict=True), key=lambda pair: -pair[0]):
        has_counters = record.raw or not record.metrics.keys() <= TRACED_METRICS
        if time >= least and (has_counters or (alone and case.roofline)):
            case.findings += diagnose(record, facts if alone else facts | _kernel_shares(record, peaks))
    if case.roofline and not (case.findings or len(case.kernels) == 1):
        case.findings += diagnose(Record(kernel=""), facts | _case_shares(case))
    # The harness's copies and launches are ours, and lie outside the time that it reports.
    if "kernel_ns" in case.metrics and not target.in_harness:
        launches = {"calls": sum(record.calls for record in case.kernels)} if case.kernels else {}
        case.findings += diagnose_process(case.metrics | launches)
    if case.roofline and case.roofline.bytes == "declared":
        case.findings = [
            replace(finding, evidence=f"{finding.evidence}, going by the declared bytes")
            if finding.rule == "memory_bound" and "bandwidth_share" in finding.counters
            else finding
            for finding in case.findings
        ]


def _case_shares(case: CaseData) -> dict[str, float]:
    line = case.roofline
    if not line or any(peak and peak.busy for peak in (line.compute, line.bandwidth)):
        return {}
    percents = {kind: case.metrics.get(f"percent_of_peak_{kind}") for kind in ("flops", "bandwidth")}
    shares = {f"{kind}_share": percent / 100 for kind, percent in percents.items() if percent is not None}
    if "flops_share" in shares and line.precision == "fp64":
        shares["declared_fp64_share"] = shares["flops_share"]
    return _credible(shares, line.bytes == "counted" and "dram_bandwidth_gbs" in case.uncounted)


def _kernel_shares(record: Record, peaks: Mapping[str, Peak]) -> dict[str, float]:
    metrics, shares = record.metrics, {}
    if "dram_bandwidth_gbs" in metrics and "bandwidth_gbs" in peaks:
        shares["bandwidth_share"] = metrics["dram_bandwidth_gbs"] / peaks["bandwidth_gbs"].value
    kinds = _counted_kinds(metrics)
    if "gflops" in metrics and all(f"{kind}_gflops" in peaks for kind in kinds):
        rates = (metrics[f"flops_{kind}"] / peaks[f"{kind}_gflops"].value for kind in kinds)
        shares["flops_share"] = max(rates, default=0) / metrics["duration_ns"]
    return _credible(shares, "dram_bandwidth_gbs" in record.uncounted)


def _credible(shares: dict[str, float], bytes_are_short: bool) -> dict[str, float]:
    """The shares that can support a finding. A rate above its peak means that some figure is wrong."""
    from profcollect.parsers.diagnosis.rules import BUSY

    if any(100 * share > ABOVE_PEAK_PERCENT for share in shares.values()):
        return {}
    # Bytes that may be too low can show that memory is busy, but not that it is idle.
    if bytes_are_short and shares.get("bandwidth_share", 1) < BUSY:
        return {name: share for name, share in shares.items() if name != "bandwidth_share"}
    return shares
