"""Synthetic SQLite files with the tables and columns that the readers use."""

import gzip
import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from profcollect.parsers import ParseError, ProfilerError, parse

NSYS, NVTX, STARTED, ROCPD, MORE_LAUNCHES, ACTIVITIES = (
    (Path(__file__).parent / "sql" / f"{name}.sql").read_text()
    for name in ("nsys", "nsys_nvtx", "nsys_started", "rocpd", "rocpd_more_launches", "rocpd_activities")
)


@pytest.fixture
def database(tmp_path):
    def make(script):
        path = tmp_path / "a b?.sqlite"
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
        return path

    return make


def test_an_nsys_export_gives_launches_in_order_with_copies_and_calls_added_up(database):
    profile = parse(database(NSYS))
    assert [record.metrics["duration_ns"] for record in profile] == [100, 200, 300]
    assert profile.records[0].metrics["shared_memory_bytes"] == 48
    assert [(c.calls, c.total_ns, c.total_bytes) for c in profile.copies] == [(2, 7, 150)]
    assert [(call.name, call.calls) for call in profile.api_calls] == [("cudaLaunchKernel", 3)]


@pytest.mark.parametrize("script", [NSYS, NSYS + NVTX, NSYS + NVTX + STARTED, ROCPD + MORE_LAUNCHES])
def test_the_summary_made_in_sql_equals_the_one_made_from_launches(database, script):
    path = database(script)
    (in_sql,), (from_launches,) = parse(path, summary=True), parse(path).summary()
    figures = {"metrics", "raw", "weights"}
    assert in_sql.model_dump(exclude=figures) == from_launches.model_dump(exclude=figures)
    for name in figures:
        assert getattr(in_sql, name) == pytest.approx(getattr(from_launches, name))


def test_a_started_range_holds_the_launches_of_every_thread_of_its_process_only(database):
    profile = parse(database(NSYS + NVTX + STARTED))
    assert [record.nvtx_stack[0] for record in profile] == ["phase"] * 3
    assert profile.records[2].nvtx_stack == ("phase",)


def test_a_kernel_is_in_the_ranges_around_its_launch_call_on_that_thread(database):
    profile = parse(database(NSYS + NVTX))
    assert [record.nvtx_stack for record in profile] == [("outer",), ("outer", "lib:inner"), ()]
    assert [len(profile.select(nvtx=name)) for name in ("outer", "inner")] == [2, 1]


def test_time_hidden_in_cuda_graphs_is_warned_of(database):
    graphs = 'CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 0 AS start, 5000000 AS "end";'
    assert "hide 5.000 ms" in parse(database(NSYS + graphs)).warnings[0]


@pytest.mark.parametrize(
    "script", ["CREATE TABLE StringIds(id, value);", ROCPD + "DELETE FROM kernels;"], ids=["nsys", "rocpd"]
)
def test_a_database_with_nothing_in_it_says_so(database, script):
    with pytest.raises(ProfilerError, match=r"no (CUDA )?kernel"):
        parse(database(script))


def test_a_database_can_come_gzipped_from_a_stream(database):
    assert len(parse(io.BytesIO(gzip.compress(database(NSYS).read_bytes())))) == 3


def test_a_truncated_database_is_refused(database):
    with pytest.raises(ParseError, match="truncated"):
        parse(io.BytesIO(database(NSYS).read_bytes()[:9000]))


def test_rocpd_gives_exact_times_blocks_and_counters(database):
    (record,) = parse(database(ROCPD))
    assert (record.metrics["duration_ns"], record.metrics["achieved_occupancy"]) == (3, 0.5)
    assert (record.grid, record.device) == ((4, 1, 1), "Demo (2)")


def test_rocpd_gives_copies_calls_and_ranges_by_the_users_names(database):
    profile = parse(database(ROCPD + ACTIVITIES))
    assert [(copy.calls, copy.total_ns, copy.total_bytes) for copy in profile.copies] == [(2, 7, 150)]
    assert [each.name for each in profile.api_calls + profile.nvtx_ranges] == ["hipFree", "solve"]


@pytest.mark.parametrize("summary", [False, True])
@pytest.mark.parametrize(
    ("script", "calls", "mean", "shortest"),
    [
        (NSYS + 'UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET "end" = 0 WHERE start = 500;', 3, 250, 200),
        (ROCPD + MORE_LAUNCHES + 'UPDATE kernels SET "end" = 0 WHERE dispatch_id IN (1, 3);', 4, 30, 30),
    ],
    ids=["nsys", "rocpd"],
)
def test_a_launch_that_never_ended_has_no_part_in_the_mean(database, summary, script, calls, mean, shortest):
    profile = parse(database(script), summary=summary)
    (record,) = profile.summary()
    assert (record.metrics["calls"], record.metrics["duration_ns"]) == (calls, mean)
    assert record.min_duration_ns == shortest
    assert "end before they begin" in profile.warnings[0]


def test_an_export_beside_its_own_reports_counts_copies_and_ranges_once(database):
    path = database(NSYS + NVTX)
    reports = {
        "cuda_gpu_trace": "Start (ns),Duration (ns),GrdX,Name\n" + "1,4,,[CUDA memcpy HtoD]\n" * 2,
        "nvtx_sum": "Total Time (ns),Instances,Range\n10,1,:outer\n",
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE NVTX_EVENTS SET \"end\" = 20 WHERE text = 'outer'")
    for report, text in reports.items():
        path.with_name(f"{path.stem}_{report}.csv").write_text(text)
    profile = parse(path.parent)
    assert [(copy.calls, copy.total_ns) for copy in profile.copies] == [(2, 7)]
    assert sorted((span.name, span.calls) for span in profile.nvtx_ranges) == [("lib:inner", 1), ("outer", 1)]
