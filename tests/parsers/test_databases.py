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

UNTIMED = 'start = 0, "end" = 0'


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
    assert not any("elsewhere" in record.nvtx_stack for record in profile)


def test_a_pushed_range_holds_the_launches_of_other_threads_too(database):
    profile = parse(database(NSYS + NVTX))
    inner = ("outer", "lib:inner")
    assert [record.nvtx_stack for record in profile] == [("outer",), inner, inner]
    assert [len(profile.select(nvtx=name)) for name in ("outer", "inner")] == [3, 2]


def test_the_launching_threads_own_range_is_the_innermost(database):
    own = "INSERT INTO NVTX_EVENTS VALUES (1, 99, 59, 'backward', NULL, (7 << 24) + 2, 0);"
    assert parse(database(NSYS + NVTX + own)).records[2].nvtx_stack == ("outer", "lib:inner", "backward")


def test_time_hidden_in_cuda_graphs_makes_a_trace_incomplete(database):
    graphs = 'CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 0 AS start, 5000000 AS "end";'
    profile = parse(database(NSYS + graphs))
    assert "hide 5.000 ms" in profile.incomplete[0] and profile.incomplete == profile.warnings


CALLS = """
    ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD returnValue DEFAULT 0;
    ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD eventClass DEFAULT 0;
    INSERT INTO StringIds VALUES (10, 'cudaStreamBeginCapture_v10000'), (11, 'cudaStreamEndCapture_v10000'),
        (12, 'cuLaunchKernel'), (13, 'cudaLaunchHostFunc_v10000');
    INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
"""


@pytest.mark.parametrize(
    ("calls", "lost"),
    [
        ("(40, 41, 7 << 24, 4, 2, 0, 0), (42, 43, 7 << 24, 5, 12, 0, 1)", 2),
        ("(40, 41, 8 << 24, 1, 2, 0, 0)", 1),
        ("(40, 41, 7 << 24, 4, 2, 9, 0)", 0),
        ("(40, 41, 7 << 24, 4, 13, 0, 0)", 0),
        ("(40, 41, 7 << 24, 4, 10, 0, 0), (42, 43, 7 << 24, 5, 2, 0, 0), (44, 45, 7 << 24, 6, 11, 0, 0)", 0),
        ("(40, 41, 7 << 24, 4, 10, 0, 0), (42, 43, 7 << 24, 5, 11, 0, 0), (44, 45, 7 << 24, 6, 2, 0, 0)", 1),
    ],
    ids=["lost", "another process", "failed", "host function", "captured", "after a capture"],
)
def test_a_launch_call_without_a_kernel_is_a_lost_record(database, calls, lost):
    reasons = parse(database(NSYS + CALLS + calls)).incomplete
    assert [reason.split(": ")[1].split()[0] for reason in reasons] == [str(lost)] * bool(lost)


def test_a_backtrace_row_is_no_second_call(database):
    profile = parse(database(NSYS + CALLS + "(15, 16, (7 << 24) + 1, 1, 12, 0, 67)"))
    assert [(call.name, call.calls) for call in profile.api_calls] == [("cudaLaunchKernel", 3)]


def test_ranks_that_each_see_device_0_are_on_their_own_gpus(database):
    ranks = """
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET globalPid = 8 << 24 WHERE start = 900;
        CREATE TABLE TARGET_INFO_GPU AS SELECT 0 AS id, 'Demo' AS name UNION SELECT 1, 'Demo';
        CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 0 AS gpuId, 0 AS cudaId, 7 AS pid UNION SELECT 1, 0, 8;
    """
    profile = parse(database(NSYS + ranks))
    assert [record.device for record in profile] == ["Demo (0)", "Demo (0)", "Demo (1)"]
    assert profile.busy().total_ns == 300
    assert {pid: len(launches) for pid, launches in profile.group_by("process").items()} == {7: 2, 8: 1}


def test_a_summary_leaves_out_the_process_id(database):
    profile = parse(database(NSYS))
    assert [record.process for record in (profile.records[0], *profile.summary())] == [7, None]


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
        (NSYS + f"UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET {UNTIMED} WHERE start = 500;", 3, 250, 200),
        (ROCPD + MORE_LAUNCHES + f"UPDATE kernels SET {UNTIMED} WHERE dispatch_id IN (1, 3);", 4, 30, 30),
    ],
    ids=["nsys", "rocpd", "nsys untimed", "rocpd untimed"],
)
def test_a_launch_that_never_ended_has_no_part_in_the_mean(database, summary, script, calls, mean, shortest):
    profile = parse(database(script), summary=summary)
    (record,) = profile.summary()
    assert (record.metrics["calls"], record.metrics["duration_ns"]) == (calls, mean)
    assert record.min_duration_ns == shortest
    assert "impossible timestamps" in profile.warnings[0]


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
