"""Summaries, grouping, selection, combining and derived metrics, on synthetic figures."""

import io
import subprocess
import sys

import numpy as np
import pytest

from profcollect.parsers import Profile, Record, SelectionError, parse
from profcollect.parsers.combine import combine, mean_launch
from profcollect.parsers.derived import derive, inputs_of, with_derived
from profcollect.parsers.names import short_name
from profcollect.parsers.table import Label, Table

LAUNCHES = """ID,Kernel Name,gpu__time_duration.sum,\
lts__t_sector_hit_rate.pct,lts__t_sectors.sum,l1tex__t_sector_hit_rate.pct
,,ns,%,sector,%
0,b,100,100,30,100
1,a,50,n/a,n/a,n/a
2,b,300,0,10,0
"""


@pytest.fixture
def profile():
    return parse(io.StringIO(LAUNCHES))


def test_a_summary_weights_a_ratio_by_its_denominator_else_by_duration(profile):
    b, a = profile.summary()
    assert b.metrics == {"duration_ns": 200, "calls": 2, "l2_hit_rate": 0.75, "l1_hit_rate": 0.25}
    assert (b.min_duration_ns, b.max_duration_ns, b.weights) == (100, 300, {"l2_hit_rate": 20})
    assert a.metrics == {"duration_ns": 50, "calls": 1}
    assert profile.summary().summary().records == profile.summary().records


def test_the_mean_of_records_equals_the_summary_of_their_table(profile):
    launches = profile.select(["b"])
    assert mean_launch(list(launches)).metrics == launches.summary().records[0].metrics


def test_a_summary_says_why_it_is_an_estimate_whichever_launch_was_one():
    (record,) = parse(io.StringIO(LAUNCHES.replace("2,b,300,0", "2,b,300,104"))).select(["b"]).summary()
    assert record.estimates == ("l2_hit_rate",)
    assert "an estimate: it exceeds 100%" in record.sources["l2_hit_rate"]


def test_groups_come_in_order_of_first_launch(profile):
    groups = profile.group_by("kernel")
    assert [(name, group.busy().total_ns) for name, group in groups.items()] == [("b", 400), ("a", 50)]
    assert list(profile.group_by("rank")) == [None]
    assert profile.select(["none"]).group_by("kernel") == {}


def test_the_slowest_rank_decides_the_busy_time():
    table = Table.of([Label("k", rank=0, operator="mm"), Label("k", rank=1, operator="mm")], "trace")
    table.put("duration_ns", [100, 300], "synthetic")
    table.start_ns = np.array([0.0, 1000.0])
    profile = Profile("synthetic", table)
    assert profile.busy().total_ns == 300
    assert [(record.rank, record.operator) for record in profile] == [(0, "mm"), (1, "mm")]
    assert [(record.rank, record.operator) for record in profile.summary()] == [(None, "mm")]


def test_ranks_are_grouped_like_kernels_and_their_counts_add_up():
    launches = [("a", 0, "mm"), ("b", 0, "add"), ("a", 1, "mm"), ("b", 1, "add")]
    table = Table.of([Label(name, rank=rank, operator=op) for name, rank, op in launches], "trace")
    table.put("duration_ns", [100, 50, 300, 20], "synthetic")
    table.start_ns = np.array([0.0, 80.0, 0.0, 300.0])
    profile = Profile("synthetic", table)

    def busy_by(key):
        return {value: group.busy().total_ns for value, group in profile.group_by(key).items()}

    assert (busy_by("rank"), busy_by("operator")) == ({0: 130, 1: 320}, {"mm": 300, "add": 50})
    assert [(record.calls, record.total_ns) for record in profile.summary()] == [(2, 400), (2, 70)]


def test_a_mean_without_its_extremes_leaves_those_of_the_whole_unknown():
    single = Record(kernel="k", metrics={"duration_ns": 10})
    mean = Record(kernel="k", metrics={"duration_ns": 30, "calls": 3})
    bounded = mean.model_copy(update={"min_duration_ns": 20, "max_duration_ns": 45})
    wholes = [mean_launch([single, other]) for other in (mean, bounded)]
    assert [(r.total_ns, r.min_duration_ns, r.max_duration_ns) for r in wholes] == [
        (100, None, None),
        (100, 10, 45),
    ]


def test_an_estimate_is_exact_again_only_without_any_of_its_reasons():
    exact = Record(kernel="k", metrics={"instructions": 4, "duration_ns": 2}, sources={"instructions": "n"})
    rough = with_derived(
        exact.as_estimate(["instructions"], "sampled").as_estimate(["instructions"], "rounded")
    )
    assert rough.sources["instructions"] == "n; an estimate: sampled; an estimate: rounded"
    assert (rough.metrics["mips"], rough.estimates) == (2000, ("instructions", "mips"))
    assert "instructions" in rough.without_reason("sampled").estimates
    assert with_derived(rough.without_reason("sampled").without_reason("rounded")) == with_derived(exact)


def test_selection_searches_names_and_skips_per_kernel(profile):
    assert [r.kernel for r in profile.select(["a|b"], exclude=["^a"])] == ["b", "b"]
    assert [r.metrics["duration_ns"] for r in profile.select(skip=1)] == [300]
    assert len(profile.select(["none"]).summary()) == 0


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"skip": 1}, "summary"),
        ({"nvtx": "x"}, "range"),
        ({"patterns": ["("]}, "regular"),
        ({"exclude": ["a{99999999999}"]}, "regular"),
    ],
)
def test_a_selection_that_the_file_cannot_answer_is_an_error(profile, choice, cause):
    with pytest.raises(SelectionError, match=cause):
        profile.summary().select(**choice)


def test_a_frame_has_a_column_per_metric_with_gaps_as_nan(profile):
    frame = profile.to_frame(raw=True)
    assert list(frame["kernel"]) == ["b", "a", "b"]
    assert list(frame["l2_hit_rate"].isna()) == [False, True, False]
    assert frame["raw:lts__t_sectors.sum"].sum() == 40


def test_combining_adds_counts_weights_ratios_and_drops_what_a_kernel_lacks():
    first = Record(
        kernel="a",
        metrics={
            "duration_ns": 100,
            "ipc": 1,
            "l2_hit_rate": 1,
            "registers_per_thread": 8,
            "mips": 5,
            "flops_tensor": 9,
        },
        raw={"x__a.sum": 1, "x__a.pct": 10, "VALUInsts": 10, "inst:load global": 2, "only_here": 1},
        weights={"l2_hit_rate": 1},
    )
    second = Record(
        kernel="b",
        metrics={"duration_ns": 100, "ipc": 2, "l2_hit_rate": 0, "registers_per_thread": 32, "mips": 5},
        raw={"x__a.sum": 2, "x__a.pct": 50, "VALUInsts": 50, "inst:load global": 1},
        weights={"l2_hit_rate": 7},
        estimates=("ipc",),
    )
    both = combine([first, second], [3, 1])
    assert both.metrics == {"duration_ns": 400, "ipc": 1.25, "l2_hit_rate": 0.3, "registers_per_thread": 32}
    assert both.raw == {"x__a.sum": 5, "x__a.pct": 20, "VALUInsts": 20, "inst:load global": 7}
    assert both.estimates == ("ipc",)
    assert both.uncounted_tensor_work


def test_derived_metrics_prefer_declared_work_and_name_their_inputs():
    metrics = {"duration_ns": 1000, "flops_fp32": 500, "instructions": 40, "global_load_transactions": 0}
    assert derive(metrics)["gflops"] == (0.5, "flops_fp32 / duration_ns", ("flops_fp32", "duration_ns"))
    values = {
        name: d.value for name, d in derive(metrics, {"flops": 2000, "bytes": 3000, "items": 1}).items()
    }
    assert values == {"gflops": 2, "bandwidth_gbs": 3, "items_per_s": 1e6, "mips": 40}
    assert "gflops" not in derive(metrics, uncounted_tensor_work=True)
    assert (inputs_of("cgma"), inputs_of("ipc")) == (("instructions", "global_load_transactions"), ())


@pytest.mark.parametrize(
    "name",
    [
        "void a::(anonymous namespace)::k<b::c<1>>(int)",
        "unnamed>::k(float *)",
        "_ZN2ns1kIfEEvPf",
        "_Z1kPf",
        "k<a<b…",
    ],
)
def test_a_short_name_is_the_function_alone(name):
    assert short_name(name) == "k"


def test_the_library_loads_little_and_prints_nothing(synthetic):
    script = f"""
import sys
import profcollect.parsers.combine, profcollect.parsers.derived, profcollect.parsers.counters.rocprof
assert "numpy" not in sys.modules
assert list(profcollect.parsers.parse({str(synthetic / "ncu_raw.csv")!r}).summary())
assert not {{"pandas", "altair", "rich", "pyopencl", "typer"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
