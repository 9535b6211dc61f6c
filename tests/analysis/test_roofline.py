"""Shares of peak: of synthetic times against given peaks, and of real peaks of the CPU."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from itertools import count

import pytest
from standins.gpu import environment

import profcollect
from profcollect.analysis.formulas import add_derived
from profcollect.analysis.roofline import add_findings, add_roofline, device_peaks
from profcollect.kernels.protocol import RESULT_MARK
from profcollect.model import CaseData, Peak, Peaks
from profcollect.reports.report import Report
from profcollect.spec.keys import Target

PEAKS = "peaks: {bandwidth_gbs: 100, fp32_gflops: 1000, fp64_gflops: 20}\n"
ONE_MS = {"a": "1.0001"}


def shares(case):
    return {name: round(value) for name, value in case.metrics.items() if name.startswith("percent")}


def test_a_case_is_set_against_the_nearer_roof_and_the_report_says_the_bytes_are_declared(timed):
    run = timed(ONE_MS, PEAKS + "work: {flops: 10**8, bytes: 8 * 10**7}")
    (case,) = run.cases
    assert shares(case) == {
        "percent_of_peak_flops": 10,
        "percent_of_peak_bandwidth": 80,
        "percent_of_peak": 80,
    }
    assert (case.roofline.intensity, case.measurement_warnings) == (pytest.approx(1.25), [])
    assert [finding.rule for finding in case.findings] == ["memory_bound"]
    assert "declared bytes" in case.findings[0].evidence
    assert "Of peak (%)" in Report(run.data).summary.table.headers
    chart = run.charts()["roofline"].to_dict()
    assert "bytes declared by work.bytes" in " ".join(chart["title"]["subtitle"])
    assert "timed by the program" in " ".join(chart["title"]["subtitle"])
    assert any(row.get("x") == pytest.approx(1.25) for rows in chart["datasets"].values() for row in rows)


@pytest.mark.parametrize(
    ("work", "words"),
    [
        ("bytes: 3 * 10**8", ["300% of the given peak bandwidth", "cache", "`work.bytes` is wrong"]),
        ("flops: 2 * 10**9", ["200% of the given FP32 peak", "`work.flops` is wrong"]),
    ],
)
def test_a_rate_above_the_peak_is_flagged_and_not_diagnosed(timed, work, words):
    (case,) = timed(ONE_MS, f"{PEAKS}work: {{{work}}}").cases
    assert ([warning.kind for warning in case.measurement_warnings], case.findings) == (["above_peak"], [])
    assert "percent_of_peak" in case.estimates
    assert [word for word in words if word not in case.measurement_warnings[0].text] == []


def test_a_type_among_the_parameters_chooses_the_roof_and_none_is_borrowed(timed):
    times = dict.fromkeys(["float32", "float64", "float16"], "1.0001")
    single, double, half = timed(times, PEAKS + "work: {flops: 18 * 10**6, bytes: 10**6}").cases
    assert (shares(single)["percent_of_peak_flops"], shares(double)["percent_of_peak_flops"]) == (2, 90)
    assert [finding.rule for finding in double.findings] == ["fp64", "compute_bound"]
    assert shares(half) == {"percent_of_peak_bandwidth": 1}


def test_counted_bytes_take_the_place_of_declared_ones(project):
    rows = ["ID,Kernel Name,gpu__time_duration.sum,dram__bytes_read.sum,dram__bytes_write.sum"]
    rows += [",,ns,byte,byte", "0,synthetic,1000,30000,10000"]
    file = project.write("synthetic.csv", "".join('"' + row.replace(",", '","') + '"\n' for row in rows))
    spec = project.write("spec.yaml", PEAKS + "work: {flops: 80000, bytes: 1000}")
    (case,) = profcollect.import_files([file], spec=spec, results=project.folder / "results").cases
    assert (case.roofline.bytes, case.roofline.intensity, shares(case)["percent_of_peak"]) == (
        "counted",
        2,
        40,
    )
    assert [finding.title for finding in case.findings] == ["bound by latency or on-chip traffic"]


def test_counted_flops_of_another_precision_do_not_count_against_the_roof():
    case = CaseData("1", "t", {}, "ok", metrics={"duration_ns": 1, "flops_fp64": 18, "flops_fp32": 12})
    add_derived(case, Target(), {})
    add_roofline(case, Target(), {"fp64_gflops": Peak(20, "spec")})
    assert (case.metrics["gflops"], shares(case)["percent_of_peak"], case.measurement_warnings) == (
        30,
        90,
        [],
    )


def placed(metrics, busy=False, **fields):
    """A case of 1 ns under peaks of 100 GB/s and 100 FP32 GFLOP/s."""
    case = CaseData("1", "t", {}, "ok", metrics={"duration_ns": 1} | metrics, **fields)
    peaks = dict.fromkeys(("bandwidth_gbs", "fp32_gflops"), Peak(100, "measured", busy=busy))
    add_derived(case, Target(), {})
    add_roofline(case, Target(), peaks)
    add_findings(case, Target(), peaks)
    return case


@pytest.mark.parametrize(
    ("metrics", "precision"),
    [
        ({"flops_fp32": 2, "flops_fp16": 4}, "fp32"),  # two constants and one multiply-add
        ({"flops_fp32": 0, "flops_fp16": 2, "gflops": 50}, "fp32"),  # a sliver of the declared work
        ({"flops_fp32": 2, "flops_fp16": 40}, "fp16"),
        ({"flops_fp32": 0, "flops_fp16": 2}, "fp16"),
    ],
)
def test_constants_set_by_fp16_instructions_do_not_choose_the_roof(metrics, precision):
    assert placed(metrics | {"bandwidth_gbs": 1}).roofline.precision == precision


def test_kinds_of_flops_that_nobody_asked_for_leave_the_fp32_roof():
    kinds = ("flops_fp16", "flops_fp64", "flops_tensor")
    unknown = dict.fromkeys(kinds, "unknown")
    declared = placed(
        {"flops_fp32": 50, "gflops": 50}, withheld=dict.fromkeys(kinds, "why"), uncounted=unknown
    )
    assert (declared.roofline.precision, shares(declared)["percent_of_peak"]) == ("fp32", 50)
    withheld = dict.fromkeys([*kinds, "gflops"], "why")
    counted = placed({"flops_fp32": 50, "bandwidth_gbs": 20}, withheld=withheld, uncounted=unknown)
    assert shares(counted)["percent_of_peak"] == 20


@pytest.mark.parametrize("kind", ["fp16", "tensor"])
def test_uncounted_arithmetic_names_the_roof_and_hides_how_near_it_is(kind):
    reason = "any wording"
    metrics = {"flops_fp32": 1, "dram_bandwidth_gbs": 5}
    case = placed(
        metrics, uncounted={f"flops_{kind}": "much"}, withheld={f"flops_{kind}": reason, "gflops": reason}
    )
    assert (case.roofline.precision, shares(case)) == (kind, {"percent_of_peak_bandwidth": 5})
    assert (case.withheld["percent_of_peak"], case.findings) == (reason, [])


def test_counted_bytes_that_may_be_too_low_yield_to_declared_ones_and_prove_no_idle_memory():
    def short(**more):
        marks = {"uncounted": {"dram_bandwidth_gbs": "unknown"}, "estimates": ["dram_bandwidth_gbs"]}
        return placed({"dram_bandwidth_gbs": 40, "gflops": 1} | more, **marks)

    declared, counted = short(bandwidth_gbs=80), short()
    assert (declared.roofline.bytes, shares(declared)["percent_of_peak"]) == ("declared", 80)
    assert [finding.rule for finding in declared.findings] == ["memory_bound"]
    assert ("percent_of_peak" in counted.estimates, counted.findings) == (True, [])


def test_a_peak_from_a_busy_device_gives_an_estimate_and_no_finding():
    idle, busy = (placed({"gflops": 90}, busy=busy) for busy in (False, True))
    assert (idle.estimates, [finding.rule for finding in idle.findings]) == ([], ["compute_bound"])
    assert (busy.estimates, busy.findings) == (["percent_of_peak_flops", "percent_of_peak"], [])


def test_a_share_of_an_approximate_peak_is_an_estimate_with_its_reason():
    case = CaseData("1", "t", {}, "ok", metrics={"gflops": 9})
    add_roofline(case, Target(), device_peaks(Target(), Peaks({"fp32_gflops": 10}, estimate="a reason")))
    assert "percent_of_peak" in case.estimates and case.sources["percent_of_peak"].endswith("a reason")


def test_an_intensity_from_cold_caches_is_an_estimate_where_the_timed_launches_ran_warm():
    def estimates(read):
        return placed(
            {"flops_fp32": 50, "dram_read_bytes": read, "dram_write_bytes": 0, "dram_bandwidth_gbs": 80}
        ).estimates

    assert (estimates(80), estimates(300)) == ([], ["arithmetic_intensity"])


def test_a_command_on_the_cpu_measures_no_peak_and_says_how_to_get_one(timed, own_cache):
    run = timed(ONE_MS, "work: {flops: 1000}")
    assert (shares(run.cases[0]), list(own_cache.iterdir())) == ({}, [])
    assert "give it under `peaks`" in run.data.unavailable["percent_of_peak"]


def test_a_bad_peak_is_named_by_its_line(project):
    assert "spec.yaml:2" in project.run("command: 'true'\npeaks: {fp32_gflops: 0}\n", status=2).stderr


def test_real_peaks_are_measured_once_and_travel_with_the_run(project, opencl, own_cache, tmp_path):
    project.write("k.cl", "__kernel void k(__global float *a) { a[get_global_id(0)] *= 2; }")
    first = project.run("""
        kernel: {source: k.cl, name: k, buffers: {a: {shape: 64}}, threads: 8, blocks: 8}
        work: {flops: 64, bytes: 512}
        profilers: []
        repeats: 1
    """)
    (kept,) = own_cache.glob("profcollect/peaks/*.json")
    rates = json.loads(kept.read_text())["rates"]
    assert rates.keys() >= {"bandwidth_gbs", "fp32_gflops"}
    # Synthetic peaks, as from an idle machine, whatever this one is doing.
    kept.write_text(json.dumps({"rates": {"bandwidth_gbs": 123, "fp32_gflops": 456}}))
    assert ("Measuring" in first.stderr, "Measuring" in project.run().stderr) == (True, False)
    kept.unlink()
    copy = shutil.copytree(project.folder / "results", tmp_path / "elsewhere")
    (case,) = profcollect.load(results=copy).cases
    assert (case.roofline.bandwidth.value, case.roofline.compute.value) == (123, 456)
    assert not kept.exists()


def test_peaks_from_a_busy_device_are_labelled_and_kept_only_until_it_is_idle(project, monkeypatch):
    """The child that measures is a stand-in here, which gives a higher synthetic peak each time."""
    rates = count(100, 100)
    say = [sys.executable, "-c", "import sys; print(sys.argv[1])"]
    monkeypatch.setattr(
        "profcollect.runner.peaks.python_command",
        lambda *_: [*say, RESULT_MARK + json.dumps({"fp32_gflops": next(rates)})],
    )
    spec = project.write(
        "spec.yaml", "command: 'true'\ndevice: cpu\ntiming: wall\nwork: {flops: 1}\nrepeats: 1\n"
    )
    monkeypatch.setattr("profcollect.runner.passes.wants_peaks", lambda planned: True)
    monkeypatch.setattr("profcollect.runner.peaks._with_runtime", lambda device, env: device)
    found = []
    for load in (90, 90, 0, 90):
        monkeypatch.setattr("psutil.cpu_percent", lambda seconds, load=load: load)
        run = profcollect.run(spec, results=project.folder / "results", profilers=[])
        found.append((run.cases[0].roofline.compute.value, Report(run.data).summary.table.headers[-1]))
    assert found == [(100, "Of peak when busy (%)")] * 2 + [(200, "Of peak (%)")] * 2


def test_a_resumed_case_keeps_the_peaks_that_it_was_measured_under(timed, project, monkeypatch):
    rates = count(100, 100)
    monkeypatch.setattr("profcollect.runner.passes.peaks_of", lambda *_: Peaks({"fp32_gflops": next(rates)}))
    more = "work: {flops: 1}\npeaks: always\nwarmup: 1"
    timed(ONE_MS, more)
    timed(ONE_MS, more, resume=True, repeats=2)
    (case,) = project.cases()
    assert (len(case.samples["duration_ns"]), case.roofline.compute.value) == (2, 100)
    assert timed({"a": "2.0001"}, more, resume=True).cases[0].roofline.compute.value == 200


def test_a_timer_that_ignores_the_work_gives_no_peak_and_fails_no_case(project, own_cache):
    """The stand-in GPU really compiles and runs the kernel, but its clock counts only threads."""
    project.env |= environment("nvidia", project.folder)
    project.run("command: 'true'\ndevice: gpu\ntiming: wall\nwork: {flops: 1}\nprofilers: []\nrepeats: 1\n")
    assert "does not follow the amount of work" in project.load().unavailable["percent_of_peak"]
    assert not list(own_cache.glob("profcollect/peaks/*"))


@pytest.mark.parametrize(
    ("define", "instruction", "least"),
    [
        ("-DLANES_T=float", "fma.rn.f32", 64),
        ("-DLANES_T=double", "fma.rn.f64", 64),
        ("-DNONE", "ld.global.v4", 17),
    ],
)
def test_nvcc_keeps_every_operation_that_the_peaks_count(tmp_path, define, instruction, least):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    source = files("profcollect.devices") / "peak_kernels.h"
    command = ["nvcc", "-x", "cu", "--ptx", "-DREADS=16", define, str(source), "-o", "peaks.ptx"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "peaks.ptx").read_text().count(instruction) >= least
