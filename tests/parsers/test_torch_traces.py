"""PyTorch profiler traces. All are synthetic."""

import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standins.traces import launch, operators, span, trace

from profcollect.parsers import ParseError, json_arrays, parse


def read(text):
    return parse(io.StringIO(text))


TRAINING = [
    span("user_annotation", "ProfilerStep#3", 0, 100, pid=1, tid=1),
    span("cpu_op", "aten::linear", 10, 20),
    span("cpu_op", "aten::addmm", 10, 10),
    span("user_annotation", "backward", 40, 30),
    span("cpu_op", "autograd::engine::evaluate_function: Mm", 45, 20, tid=8),
    span("cpu_op", "aten::mm", 46, 10, tid=8),
    span("cpu_op", "aten::on_the_main_thread", 41, 25),
    *launch(2, "bias", 25, 260.25, 2.5, **{"registers per thread": 18, "shared memory": 1024}),
    *launch(1, "gemm", 12, 200, 50),
    *launch(3, "gemm_t", 50, 300, 70, tid=8),
    *launch(4, "loader", 50, 400, 1, tid=9),
    span("kernel", "early", 1, 4, pid=0, device=0, correlation=99),
    span("gpu_memcpy", "Memcpy HtoD", 5, 3, bytes=640),
    span("gpu_user_annotation", "backward", 300, 70),
    {"ph": "f", "id": 1, "name": 'a "name" with }, { and ] in it', "args": {"list": [{"a": 1}, {"b": 2}]}},
]


@pytest.mark.parametrize("chunk", [7, 200, 1 << 19])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_launch_has_the_operator_and_ranges_of_its_call(monkeypatch, chunk, indent):
    monkeypatch.setattr(json_arrays, "_CHUNK", chunk)
    profile = read(trace(TRAINING, rank=1, indent=indent, more=[{"a": 1}, {"b": 2}]))
    assert [(r.kernel, r.metrics["duration_ns"], r.operator, r.nvtx_stack) for r in profile] == [
        ("early", 4000, None, ()),
        ("gemm", 50_000, "aten::addmm", ("ProfilerStep#3",)),
        ("bias", 2500, "aten::linear", ("ProfilerStep#3",)),
        ("gemm_t", 70_000, "aten::mm", ("ProfilerStep#3", "backward")),
        ("loader", 1000, None, ("ProfilerStep#3",)),
    ]
    bias = profile.records[2]
    assert (bias.start_ns, bias.rank, bias.device, bias.grid) == (260_250, 1, "Synthetic GPU (0)", (4, 1, 1))
    assert (bias.metrics["registers_per_thread"], bias.metrics["shared_memory_bytes"]) == (18, 1024)
    assert [(copy.total_ns, copy.total_bytes) for copy in profile.copies] == [(3000, 640)]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.booleans(), max_size=40))
def test_the_innermost_operator_is_found_at_any_nesting(opens):
    events, stack, expected = [], [], []
    for tick, is_opening in enumerate([*opens, *[False] * 40]):
        if is_opening:
            stack.append(tick)
        elif stack:
            start = stack.pop()
            events.append(span("cpu_op", f"op{start}", 10 * start, 10 * (tick - start)))
        events += launch(tick + 1, "k", 10 * tick + 3, 10 * tick + 5, 1)
        expected.append(f"op{stack[-1]}" if stack else None)
    assert [record.operator for record in read(trace(events))] == expected


def test_amds_grid_is_taken_from_the_call_and_given_in_blocks():
    call = span(
        "cuda_runtime", "hipExtModuleLaunchKernel", 1, 1, correlation=5, grid=[1024, 2, 1], block=[256, 1, 1]
    )
    (record,) = read(trace([call, span("kernel", "k.kd", 3, 2, device=9, correlation=5)]))
    assert (record.kernel, record.grid, record.device) == ("k", (4, 2, 1), "Synthetic GPU (9)")


def test_a_trace_of_2020_is_a_bare_list_whose_short_kernels_still_count():
    events = [
        span("Operator", "aten::add", 1, 9),
        span("Runtime", "cudaLaunchKernel", 2, 1, tid="7", correlation=1),
    ]
    (record,) = read(json.dumps([*events, span("Kernel", "add", 5, 0, correlation=1)]))
    assert (record.operator, record.metrics, record.estimates) == (
        "aten::add",
        {"duration_ns": 0},
        ("duration_ns",),
    )


def test_infinite_rates_and_bad_bytes_do_not_stop_reading():
    text = trace(
        [span("gpu_memcpy", "c", 1, 0, rate=float("inf")), *launch(1, "k@", 1, 2, 3)], x=float("nan")
    )
    assert [r.kernel for r in parse(io.BytesIO(text.encode().replace(b"@", b"\xff")))] == ["k\ufffd"]


def test_a_file_cut_anywhere_is_refused():
    text = trace(TRAINING[7:11], indent=1, traceName="t")
    for size in range(30, len(text) - 1, 7):
        with pytest.raises(ParseError, match="truncated"):
            read(text[:size])
    with pytest.raises(ParseError, match="truncated"):
        parse(io.BytesIO(gzip.compress(text.encode())[:-20]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (trace([span("cpu_op", "aten::mm", 1, 2)]), "CPU activity only"),
        (trace(launch(1, "a@b", 1, 2, 3), indent=0).replace("@", '"'), r"line \d\d: damaged JSON"),
        (trace([span("kernel", "k", "soon", 2)]), "ts"),
        (trace(launch(1, "k", 1, 2, 3, grid=[[1], 2, 3])), "not as PyTorch writes"),
        (trace([span(None, "fusion", 1, 2, hlo_op="dot")]), "JAX"),
        (trace([span("cpu_op", "zeCall", 1, 2), span("gpu_op", "k", 1, 2)]), "unitrace"),
        ('[{"children": [], "frame": {"name": "ROOT"}, "metrics": {}}]', "Proton"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(ParseError, match=cause):
        read(text)


def test_kernels_lost_from_a_full_buffer_leave_no_total():
    events = operators(("aten::mm", "gemm", 5), ("aten::mm", "gemm", 5))
    profile = read(trace(events[:-1]))
    assert "1 launch calls have no kernel" in profile.incomplete[0]
    assert profile.process_totals() == {}


def test_metadata_reaches_no_output_and_no_stored_run(project):
    project.write("t.json", trace(TRAINING, token="hunter2", host_name="hunter2", traceName="/hunter2"))
    said = project.cli("parse", "t.json", "--format", "json").stdout + project.cli("import", "t.json").stderr
    stored = [path.read_text() for path in (project.folder / "results").rglob("*") if path.is_file()]
    assert "gemm" in said and stored and "hunter2" not in said + "".join(stored)


@pytest.fixture
def ranks(project):
    """Rank 0 computes for 40 us and then waits in a collective, of which 10 us are hidden, for rank 1."""
    first = [*launch(1, "gemm", 1, 100, 40), *launch(2, "ncclKernel_AllReduce", 3, 130, 70, stream=9)]
    second = [*launch(1, "gemm", 1, 100, 60), *launch(2, "ncclKernel_AllReduce", 3, 190, 10, stream=9)]
    project.write("job/a.json", trace([*first, span("gpu_memcpy", "HtoD", 1, 5)], rank=0))
    project.write("job/b.json", trace([*second, span("cpu_op", "aten::mm", 0, 2)], rank=1))


@pytest.mark.usefixtures("ranks")
def test_the_summary_says_where_the_time_goes(project):
    lines = project.cli("parse", "job", "--summary", "--by", "rank").stdout.splitlines()
    assert lines[:6] == [
        "Slowest        rank 0, busy for 1.18x the mean of 2, as follows",
        "Busy           100 µs (100.0%) of the 100 µs from the first kernel to the last",
        "Idle           0 ns (0.0%) with no kernel running",
        "Communication  60.0 µs (60.0%) not hidden by compute, of 70.0 µs in all",
        "Most compute   rank 1, with 60.0 µs",
        "Copies         5.00 µs in 1 operation on all devices",
    ]
    assert [line.split() for line in lines[10:12]] == [
        ["0", "61.1%", "110", "2"],
        ["1", "38.9%", "70.0", "2"],
    ]
    data = json.loads(project.cli("parse", "job", "--by", "operator", "--format", "json").stdout)
    assert [(group["name"], group["total_ns"]) for group in data["groups"]] == [
        (None, 120e3),
        ("aten::mm", 60e3),
    ]
    assert [(each["rank"], each["idle_ns"]) for each in data["timelines"]] == [(0, 0), (1, 30e3)]
    assert "does not give any launch's range" in project.cli("parse", "job", "--by", "range", status=2).stderr


@pytest.mark.usefixtures("ranks")
def test_an_imported_job_takes_its_slowest_ranks_time(project):
    project.cli("import", "job")
    (case,) = project.cases()
    assert (case.metrics["duration_ns"], case.metrics["summed_duration_ns"]) == (100e3, 180e3)
    assert case.metrics["imbalance"] == pytest.approx(100 / 85)


def test_compare_follows_an_operator_whose_kernel_was_replaced(project):
    project.write("a.json", trace(operators(("aten::mm", "sgemm", 900), ("aten::relu", "relu", 100))))
    project.write("b/rank.json", trace(operators(("aten::mm", "hgemm", 300), ("aten::relu", "relu", 110))))
    rows = [line.split() for line in project.cli("compare", "a.json", "b").stdout.splitlines()]
    assert ["aten::mm", "sgemm", "->", "hgemm", "-600", "900", "300", "1"] in rows
    assert ["aten::relu", "relu", "+10.0", "100", "110", "1"] in rows
    assert ["Total", "-590", "1,000", "410", "2"] in rows


def test_without_operators_the_kernels_of_one_side_alone_replace_those_of_the_other(project):
    for name, kernels in (("a", {"mul": 50, "add": 40, "gemm": 7}), ("b", {"fused": 30, "gemm": 7})):
        launches = (
            launch(n, kernel, 1, 100 * n, time) for n, (kernel, time) in enumerate(kernels.items(), 1)
        )
        project.write(f"{name}.json", trace([event for pair in launches for event in pair]))
    (case,) = json.loads(project.cli("compare", "a.json", "b.json", "--format", "json").stdout)["cases"]
    first = case["contributions"][0]
    assert (first["base_kernels"], first["new_kernels"]) == (["mul", "add"], ["fused"])
    assert (first["base_ns"], first["new_ns"]) == (90e3, 30e3)
