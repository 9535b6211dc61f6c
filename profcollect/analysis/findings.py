"""Diagnosing a case: its kernels by their counters, and the whole by its rates and process totals."""

from collections.abc import Mapping
from dataclasses import replace

from profcollect.analysis.roofline import ABOVE_PEAK_PERCENT, counted_kinds
from profcollect.model import CaseData, Peak
from profcollect.parsers.counters.reasons import LOW_TRAFFIC
from profcollect.parsers.diagnosis import diagnose, diagnose_process, total_time
from profcollect.parsers.record import Record
from profcollect.parsers.rules import BUSY
from profcollect.results.kernels import calls
from profcollect.spec.model import Target

# Whatever ails a kernel that takes less of the case's time than this, mending it gains little.
LEAST_SHARE = 0.05
_TRACED = {"duration_ns", "calls", "registers_per_thread", "shared_memory_bytes"}


def add_findings(case: CaseData, target: Target, peaks: Mapping[str, Peak]) -> None:
    # Against a peak that other work held down, any kernel may seem to be at its limit.
    peaks = {name: peak for name, peak in peaks.items() if not peak.busy}
    facts = {f"peak_{name}": peak.value for name, peak in peaks.items()}
    alone = len(case.kernels) < 2
    if alone:
        # The case's rates, which may be declared ones, are then the kernel's.
        facts |= _case_shares(case)
    times = [total_time(record) or 0 for record in case.kernels]
    least = LEAST_SHARE * sum(times)
    for time, record in sorted(zip(times, case.kernels, strict=True), key=lambda pair: -pair[0]):
        has_counters = record.raw or not record.metrics.keys() <= _TRACED
        if time >= least and (has_counters or (alone and case.roofline)):
            case.findings += diagnose(record, facts if alone else facts | _kernel_shares(record, peaks))
    if case.roofline and not (case.findings or len(case.kernels) == 1):
        case.findings += diagnose(Record(kernel=""), facts | _case_shares(case))
    # The harness's copies and launches are ours, and lie outside the time that it reports.
    if "kernel_ns" in case.metrics and not target.in_harness:
        launches = {"calls": sum(map(calls, case.kernels))} if case.kernels else {}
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
    return _credible(shares, case.sources if line.bytes == "counted" else {})


def _kernel_shares(record: Record, peaks: Mapping[str, Peak]) -> dict[str, float]:
    metrics, shares = record.metrics, {}
    if "dram_bandwidth_gbs" in metrics and "bandwidth_gbs" in peaks:
        shares["bandwidth_share"] = metrics["dram_bandwidth_gbs"] / peaks["bandwidth_gbs"].value
    kinds = counted_kinds(metrics)
    if "gflops" in metrics and all(f"{kind}_gflops" in peaks for kind in kinds):
        rates = (metrics[f"flops_{kind}"] / peaks[f"{kind}_gflops"].value for kind in kinds)
        shares["flops_share"] = max(rates, default=0) / metrics["duration_ns"]
    return _credible(shares, record.sources)


def _credible(shares: dict[str, float], sources: Mapping[str, str]) -> dict[str, float]:
    """A rate above the peak is a doubt about the figures, and no evidence of what bounds the kernel."""
    if any(100 * share > ABOVE_PEAK_PERCENT for share in shares.values()):
        return {}
    # Bytes that may be too low can show that memory is busy, but not that it is idle.
    if LOW_TRAFFIC in sources.get("dram_bandwidth_gbs", "") and shares.get("bandwidth_share", 1) < BUSY:
        return {name: share for name, share in shares.items() if name != "bandwidth_share"}
    return shares
