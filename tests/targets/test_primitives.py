import json
from functools import cache
from pathlib import Path

import pytest


@cache
def _why_no_adapter():
    from profcollect.devices.discovery import Devices, NoDevice

    try:
        Devices().for_kernels(["webgpu"])
    except NoDevice as error:
        return str(error)
    return None


@pytest.fixture(autouse=True)
def adapter():
    if reason := _why_no_adapter():
        pytest.skip(reason)


def test_each_primitive_is_validated_timed_by_both_clocks_and_charted(study, project):
    # 100 threads do not divide into subgroups or halves, and both workgroups come to that number.
    settings = {"length": 100, "dtype": "int32", "workgroup": [128, 256], "operator": "add"}
    run = study("primitives", set=settings)
    cases = [case for case in run.cases if case.status != "unsupported"]
    assert {case.status for case in cases} == {"ok"}
    assert {case.target for case in cases} >= {"reduce", "scan", "sort"}
    for case, twin in zip(cases[::2], cases[1::2], strict=True):
        metrics, moved = case.metrics, 400 if "reduce" in case.target else 800
        assert [entry.name for entry in case.passes] == ["validate", "time"]
        assert (twin.passes, twin.metrics) == (case.passes, metrics)
        assert metrics["overhead_ns"] == pytest.approx(metrics["host_duration_ns"] - metrics["duration_ns"])
        assert metrics["bandwidth_gbs"] == pytest.approx(moved / metrics["duration_ns"])
        assert metrics["host_bandwidth"] == pytest.approx(moved / metrics["host_duration_ns"])
        assert metrics["items_per_s"] == pytest.approx(100e9 / metrics["duration_ns"])
        assert metrics["host_items"] == pytest.approx(100e9 / metrics["host_duration_ns"])
    assert sorted(kernel.kernel for kernel in next(c for c in cases if c.target == "scan").kernels) == [
        *("reduce", "scan")
    ]

    adapter = cases[0].device
    assert (adapter.runtime, bool(adapter.name), bool(adapter.driver)) == ("webgpu", True, True)
    project.cli("report", "--out", "out", "--charts", "svg,json")
    chart = json.loads((project.folder / "out/charts/scan-bandwidth.vl.json").read_text())
    assert chart["facet"].keys() == {"row", "column"}
    assert chart["spec"]["layer"][0]["encoding"]["y"]["scale"]["type"] == "log"
    assert adapter.name in " ".join(chart["title"]["subtitle"])
    assert (project.folder / "out/charts/scan-bandwidth.svg").read_text().startswith("<svg")
    assert adapter.name in (project.folder / "out/cases.csv").read_text()


def test_a_scan_carries_across_workgroups_and_tiles(study):
    settings = {"length": 70001, "dtype": "float32", "workgroup": 64, "operator": "min"}
    cases = study("primitives", set=settings, only={"target": "scan"}, validate_only=True).cases
    assert [case.status for case in cases] == ["ok"]


def test_a_wrong_result_is_neither_timed_nor_plotted_and_a_point_keeps_its_spread(study, edit):
    edit("primitives", "primitives/sort.wgsl", "if (b < a)", "if (b < a && count < 100u)")
    settings = {"length": [64, 128], "dtype": "float32", "workgroup": 64}
    run = study("primitives", set=settings, only={"target": "sort"}, repeats=2)
    right, wrong = run.cases
    assert (wrong.status, wrong.metrics, [entry.name for entry in wrong.passes]) == (
        "invalid",
        {},
        ["validate"],
    )
    assert len(right.samples["duration_ns"]) == len(right.samples["host_items"]) == 2
    chart = next(chart for name, chart in run.charts().items() if name.startswith("sort")).to_dict(
        validate=False
    )
    assert [
        row["x"] for row in chart.get("data", {}).get("values") or next(iter(chart["datasets"].values()))
    ] == [64]
    assert "1 invalid" in " ".join(chart["title"]["subtitle"])


def test_the_sort_gets_its_unsorted_keys_back_each_time_and_its_dispatches_are_timed(study, monkeypatch):
    import numpy as np

    from profcollect.kernels.kernel_target import KernelWorkload
    from profcollect.kernels.webgpu import WebGPU

    settings = {"length": 64, "dtype": "uint32", "workgroup": 64}
    run = study("primitives", set=settings, only={"target": "sort"}, validate_only=True)
    harness_input = json.loads(next(run.folder.rglob("harness-input.json")).read_text())
    seen, launch = [], WebGPU.launch

    def spy(runtime, **options):
        seen.append(np.empty(64, np.uint32))
        runtime.read("data", seen[-1])
        return launch(runtime, **options)

    monkeypatch.setattr(WebGPU, "launch", spy)
    workload = KernelWorkload(
        harness_input, Path(harness_input["folder"]), "webgpu", harness_input["selector"]
    )
    iterations = [workload.iterate() for _ in range(3)]
    assert [list(keys) for keys in seen] == [list(seen[0])] * 3 and list(seen[0]) != sorted(seen[0])
    assert all(len(one.launches_ns) == 21 for one in iterations)


def test_a_missing_device_feature_makes_a_case_unsupported(study, edit):
    edit("primitives", "primitives.yaml", "[subgroups]", "[time-travel]")
    settings = {"length": 64, "dtype": "uint32", "workgroup": 64, "operator": "add"}
    (case,) = study("primitives", set=settings, only={"target": "subgroup_reduce"}).cases
    assert (case.status, case.cause) == ("unsupported", "the device lacks time-travel")
