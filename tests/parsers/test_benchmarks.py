"""The JSON of Google Benchmark and NVBench: synthetic, but for the corpus."""

import json
import math
from pathlib import Path

import pytest

import profcollect
from profcollect.parsers.benchmarks import read_benchmarks

CORPUS = Path(__file__).parents[3] / "shared" / "corpus" / "benchmarks"


def row(name, time, unit="ns", **more):
    return {"name": name, "run_type": "iteration", "real_time": time, "cpu_time": 1, "time_unit": unit} | more


def google(*rows):
    return json.dumps({"context": {"host_name": "private", "num_cpus": 2}, "benchmarks": rows}, indent=1)


def imported(project, text):
    project.write("b.json", text)
    return profcollect.import_files(project.folder / "b.json", results=project.folder / "results").cases


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("BM_copy/64/2", {"benchmark": "BM_copy", "arg1": "64", "arg2": "2"}),
        (
            "Fixture/Copy/size:64/real_time/threads:4",
            {"benchmark": "Fixture/Copy", "size": "64", "threads": "4"},
        ),
        (
            "BM_sort<std::string>/8/min_time:0.5/manual_time",
            {"benchmark": "BM_sort<std::string>", "arg1": "8"},
        ),
        ("BM_x/target:3/block size:2", {"benchmark": "BM_x", "target_": "3", "block_size": "2"}),
    ],
)
def test_arguments_become_parameters(name, params):
    assert [each.params for each in read_benchmarks(google(row(name, 1)))] == [params]


def test_repetitions_are_samples_with_a_warning_and_aggregates_are_no_cases(project):
    repeats = [row("BM_a/8", time, "us", bytes_per_second=2e9, hits=7, odd=math.nan) for time in (1, 5, 2)]
    mean = row("BM_a/8_mean", 99, run_name="BM_a/8", run_type="aggregate", aggregate_name="mean")
    failed = row("BM_b/8", 0, error_occurred=True, error_message="out of memory")
    good, bad = imported(project, google(*repeats, mean, failed))
    assert good.metrics == {"duration_ns": 2000, "cpu_time_ns": 1000, "bandwidth_gbs": 2, "hits": 7}
    assert good.samples["duration_ns"] == [1000, 5000, 2000]
    assert "3 repetitions in one process" in good.sources["duration_ns"]
    assert "understate the noise" in good.measurement_warnings[0].text
    assert (bad.status, bad.cause, bad.metrics) == ("failed", "out of memory", {})


def test_a_file_of_aggregates_gives_the_median(project):
    kinds = {"mean": 9, "median": 4, "stddev": 1, "cv": 0.1}
    rows = (row(f"a_{k}", v, run_name="a", run_type="aggregate", aggregate_name=k) for k, v in kinds.items())
    (case,) = imported(project, google(*rows))
    assert (case.metrics["duration_ns"], case.deviations) == (4, {"duration_ns": 1})


def test_nvbenchs_states_are_cases_on_their_devices(project):
    def summary(tag, value):
        return {"tag": tag, "data": [{"name": "value", "type": "float64", "value": str(value)}]}

    times = [summary("nv/cold/time/gpu/mean", 0.003), summary("nv/cold/time/gpu/median", 0.002)]
    states = [
        {"device": 1, "axis_values": [{"name": "Block Size", "value": "64"}], "summaries": times},
        {"device": 1, "axis_values": None, "summaries": None, "is_skipped": True, "skip_reason": "too big"},
    ]
    data = {
        "meta": {},
        "devices": [{"id": 1, "name": "GPU X"}],
        "benchmarks": [{"name": "b", "states": states}],
    }
    ran, skipped = imported(project, json.dumps(data))
    assert ran.params == {"benchmark": "b", "Block_Size": 64, "device": 1}
    assert (ran.metrics, ran.device.name, skipped.status) == ({"duration_ns": 2e6}, "GPU X", "unsupported")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (google(row("a", 1), row("b", 1))[:-60], "truncated"),
        (google(row("a", 1, "fortnights")), "unknown time_unit"),
        (google({"real_time": 1}), "not as Google Benchmark"),
        (google(), "no benchmark"),
        ('{"devices": [], "benchmarks": [{"states": {}}]}', "too old"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(project, text, cause):
    with pytest.raises(profcollect.ProfcollectError, match=f"b.json: .*{cause}"):
        imported(project, text)


def test_compare_judges_two_files(project):
    for name, times in (("a", (10, 10.1, 9.9, 10, 10.2)), ("b", (20, 20.1, 19.9, 20, 20.2))):
        project.write(f"{name}.json", google(*(row("BM_a/8", time) for time in times)))
    done = project.cli("compare", "a.json", "b.json", "--fail-on-slowdown", "5", status=1)
    assert "2.00x slower" in done.stdout and "understate the noise" in done.stderr


@pytest.mark.skipif(not CORPUS.exists(), reason="needs the shared corpus")
def test_real_files_give_their_recorded_times(project):
    for entry in json.loads((CORPUS / "imports.json").read_text()):
        cases = profcollect.import_files(CORPUS / entry["file"], results=project.folder).cases
        times = [case.metrics["duration_ns"] for case in cases if case.status == "ok"]
        assert len(times) == entry["ok_cases"]
        assert all(pytest.approx(time, rel=1e-4) in times for time in entry["durations_ns"])
