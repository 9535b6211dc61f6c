"""Rates, speedups and the spec's own formulas, on runs whose times are synthetic."""

import json

import pytest

import profcollect

SPEC = """
    command: echo T {t} copied 4
    grid: {alg: [slow, fast], n: [1000, 2000]}
    let: {t: "n / (100 if alg == 'slow' else 400)"}
    capture:
      duration: {regex: 'T (\\S+)', unit: us}
      copy: {regex: 'copied (\\S+)', unit: ms}
    repeats: 1
    work: {flops: 20 * n, bytes: 10 * n, items: n}
    metrics: {twice: 2 * per_item, per_item: duration_ns / n, broken: 1 / (n - 1000), absent: ipc * 2}
    baseline: {alg: slow}
"""


@pytest.fixture
def run(project):
    return lambda spec: profcollect.run(project.write("spec.yaml", spec), results=project.folder / "results")


def test_rates_speedups_and_formulas_follow_from_the_time(run):
    finished = run(SPEC)
    case = finished.cases[2]
    assert {name: value for name, value in case.metrics.items() if name != "wall_ns"} == {
        "duration_ns": 2500,
        "copy": 4e6,
        "gflops": 8,
        "bandwidth_gbs": 4,
        "items_per_s": 4e8,
        "baseline_duration_ns": 10000,
        "speedup": 4,
        "per_item": 2.5,
        "twice": 5,
    }
    assert case.sources.keys() == case.metrics.keys()
    assert any("division by zero" in warning for warning in case.warnings)
    assert finished.data.unavailable["absent"] == finished.data.unavailable["ipc"]
    assert finished.to_frame()["speedup"].tolist() == [1, 1, 4, 4]


def test_a_new_formula_needs_no_new_run(run, project):
    folder = run(SPEC).folder
    edited = project.write(
        "edited.yaml", "work: {flops: 40 * n}\nlet: {k: n // 1000}\nmetrics: {mine: k * gflops}"
    )
    assert [case.metrics["mine"] for case in profcollect.load(folder, spec=edited).cases] == [4, 8, 16, 32]


def test_the_wall_clock_gives_the_time_only_on_request(run):
    (case,) = run("command: 'true'\nwork: {flops: 1}").cases
    assert list(case.metrics) == ["wall_ns"]
    (case,) = run("command: 'true'\ntiming: wall\niterations: 4").cases
    assert (case.metrics["duration_ns"] * 4, case.timing) == (case.metrics["wall_ns"], "wall")


def test_a_case_takes_the_median_of_its_processes(run, project):
    project.write("timer", '#!/bin/sh\necho >> n\necho "T $(($(wc -l < n) * $(wc -l < n)))"\n')
    (case,) = run(
        "command: ./timer\nwarmup: 1\nrepeats: 3\niterations: 2\ncapture: "
        "{duration: {regex: 'T (.+)', unit: ns, total: true}}"
    ).cases
    assert (case.samples["duration_ns"], case.metrics["duration_ns"]) == ([2, 4.5, 8], 4.5)


def test_times_from_different_clocks_give_no_speedup(run):
    data = run("""
        baseline: {target: a}
        targets:
          a: {command: 'true', timing: wall}
          b: {command: echo 1, capture: {duration: {regex: (.), unit: ms}}}
    """).data
    assert "speedup" not in data.cases[1].metrics
    assert "give both the same `timing`" in data.warnings[0]


def test_a_baseline_target_matches_on_shared_parameters_and_its_fallback_stands_in(run):
    cases = run("""
        command: echo {t}
        capture: {duration: {regex: (.+), unit: ms}}
        grid: {n: [1, 2]}
        repeats: 1
        baseline: {target: torch}
        targets:
          mine: {grid: {block: [1, 2]}, let: {t: block}}
          torch: {requires: {modules: no_such_module}, let: {t: 1}}
          numpy: {fallback_for: torch, let: {t: 10 * n}}
    """).cases
    assert [case.metrics["speedup"] for case in cases if case.target == "mine"] == [10, 5, 20, 10]


def test_a_baseline_that_is_skipped_with_its_fallback_costs_only_the_speedup(run):
    cases = run("""
        command: echo 1
        capture: {duration: {regex: (.+), unit: ms}}
        repeats: 1
        targets:
          mine: {baseline: {target: torch}}
          torch: {requires: {modules: no_such_module}}
          cupy: {fallback_for: torch, requires: {modules: nor_this_one}}
    """).cases
    assert [case.status for case in cases] == ["ok", "skipped", "skipped"]
    assert (cases[0].metrics["duration_ns"], "speedup" in cases[0].metrics) == (1e6, False)


def test_a_let_must_agree_with_the_baselines_axis(run):
    cases = run("""
        command: echo {n}
        capture: {duration: {regex: (.+), unit: ms}}
        repeats: 1
        baseline: {target: x}
        targets: {x: {grid: {n: [10, 30]}}, y: {let: {n: 20}}, z: {let: {n: 30}}}
    """).cases
    assert [case.metrics.get("speedup") for case in cases[2:]] == [None, 1]


EDITABLE = """
    command: echo T {t}
    grid: {n: [1000000]}
    let: {t: 1, width: 4, size: width * n}
    capture: {duration: {regex: 'T (\\S+)', unit: ms}}
    work: {bytes: size * t}
"""


@pytest.mark.parametrize(
    ("old", "new", "rate", "ignored"),
    [
        ("width: 4", "width: 8", 8, None),
        ("t: 1", "t: 2", 4, "`let.t`"),
        ("unit: ms", "unit: us", 4, "`capture`"),
    ],
)
def test_an_edit_on_reading_is_applied_or_named(run, project, old, new, rate, ignored):
    edited = project.write("edited.yaml", EDITABLE.replace(old, new))
    data = profcollect.load(run(EDITABLE).folder, spec=edited).data
    assert data.cases[0].metrics["bandwidth_gbs"] == rate
    assert [warning.partition(",")[0] for warning in data.warnings] == (
        [f"edited.yaml differs from the run in {ignored}"] if ignored else []
    )


def test_what_was_set_for_the_run_outranks_an_edited_let(project):
    folder = profcollect.run(
        project.write("a.yaml", EDITABLE), results=project.folder, set={"width": 2}
    ).folder
    edited = project.write("edited.yaml", EDITABLE.replace("width: 4", "width: 8").replace("* n", "* n * 3"))
    assert profcollect.load(folder, spec=edited).cases[0].metrics["bandwidth_gbs"] == 6


@pytest.mark.parametrize(("setup", "given"), [("setup: echo {width}", {}), ("", {"t": "width / 4"})])
def test_a_let_that_reached_the_program_indirectly_is_not_applied_on_reading(project, setup, given):
    text = f"{EDITABLE}    {setup}\n"
    folder = profcollect.run(project.write("a.yaml", text), results=project.folder, set=given).folder
    data = profcollect.load(folder, spec=project.write("b.yaml", text.replace("width: 4", "width: 8"))).data
    assert (data.cases[0].metrics["bandwidth_gbs"], "`let.width`" in data.warnings[0]) == (4, True)


ONE_CLOCK = """
    repeats: 1
    baseline: {target: python}
    targets:
      python: {function: 'f.py:f', device: cpu}
      events: {command: echo 1, capture: {duration: {regex: (.), unit: us}}, device: opencl}
      both:
        command: echo 1 5
        capture: {duration: {regex: ^(.), unit: us}, host_duration: {regex: (.)$, unit: us}}
        device: opencl
      plain: {command: echo 2, capture: {duration: {regex: (.), unit: us}}, device: cpu}
"""


def test_a_speedup_against_a_function_is_by_the_hosts_clock(run, project, opencl):
    project.write("f.py", "def f():\n    return lambda: sum(range(100))\n")
    python, events, both, plain = run(ONE_CLOCK).cases
    time = python.metrics["duration_ns"]
    assert (both.metrics["speedup"], plain.metrics["speedup"]) == (time / 5000, time / 2000)
    assert "speedup" not in events.metrics and "`host_duration`" in events.withheld["speedup"]
    compared = project.cli("compare", "spec", "--base=target=python", "--new=target=both", "--format=json")
    assert json.loads(compared.stdout)["cases"][0]["metric"] == "host_duration_ns"


@pytest.fixture
def on_two_gpus(project):
    """Runs a spec with --devices over two stand-in GPUs, each given by its model."""

    def run(spec, *models):
        lines = "".join(f"echo '{at}, GPU-{at}, {name}, 570.1, N/A, 9.0'\n" for at, name in enumerate(models))
        project.write("bin/nvidia-smi", f"#!/bin/sh\n{lines}")
        project.env["PATH"] = f"{project.folder}/bin:/usr/bin:/bin"
        # A case waits until both GPUs have one, so that neither worker can take them all.
        project.write(
            "timer",
            '#!/bin/sh\ntouch "$FLAGS/$CUDA_VISIBLE_DEVICES"\n'
            'until [ "$(ls "$FLAGS" | wc -l)" = 2 ]; do sleep 0.01; done\necho $1\n',
        )
        (project.folder.parent / f"{project.folder.name}-flags").mkdir()
        project.env["FLAGS"] = f"{project.folder}-flags"
        keys = (
            "command: ./timer {t}\ncapture: {duration: {regex: (.+), unit: ms}}\nrepeats: 1\nprofilers: []\n"
        )
        project.run(f"{keys}device: gpu\npeaks: never\ntimeout: 60\n{spec}", "--devices", "all")
        return project.load()

    return run


@pytest.mark.parametrize(
    "spec",
    [
        "grid: {t: [4, 2]}\nbaseline: {t: 4}",
        "targets: {a: {let: {t: 4}}, b: {let: {t: 2}}}\nbaseline: {target: a}",
    ],
    ids=["one target", "two targets"],
)
def test_cases_spread_over_unlike_gpus_get_no_speedup(on_two_gpus, spec):
    data = on_two_gpus(spec, "Old", "New")
    base, other = data.cases
    assert (base.metrics["speedup"], "speedup" in other.metrics) == (1, False)
    assert "different GPU models (New and Old)" in other.withheld["speedup"]
    assert any(warning.startswith("no speedup for some cases") for warning in data.warnings)


def test_cases_spread_over_gpus_of_one_model_get_their_speedup(on_two_gpus):
    base, other = on_two_gpus("grid: {t: [4, 2]}\nbaseline: {t: 4}", "Same", "Same").cases
    assert (other.metrics["speedup"], base.device_id != other.device_id) == (2, True)


def test_imported_files_of_two_gpus_are_compared_on_purpose(project):
    header = "Start (ns),Duration (ns),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Device,Ctx,Strm,Name\n"
    paths = [
        project.write(f"{gpu}.csv", f"{header}0,{time},1,1,1,1,1,1,{gpu} (0),1,7,k\n")
        for gpu, time in (("New", 1000), ("Old", 3000))
    ]
    spec = project.write("s.yaml", "baseline: {card: Old}")
    run = profcollect.import_files(
        paths, patterns="{card}.csv", spec=spec, results=project.folder / "results"
    )
    assert [(case.device.name, case.metrics["speedup"]) for case in run.cases] == [("New", 3), ("Old", 1)]
