"""A file can make `parse` neither run anything nor use unbounded memory or time."""

import gzip
import json
import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from profcollect.parsers import ProfilerError, parse
from profcollect.parsers.formats.ncu import NCU_MAGIC
from profcollect.parsers.formats.nsys import NSYS_MAGIC
from profcollect.parsers.source import MAX_LINE

HERE = Path(__file__).parent
MIB = 1 << 20
CAPS = {resource.RLIMIT_DATA: 400 * MIB, resource.RLIMIT_CPU: 10, resource.RLIMIT_FSIZE: 4 * MAX_LINE}
HEADER = "Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n1,k,1000,1030\n"


def start_capped(source):
    def cap():
        for kind, most in CAPS.items():
            resource.setrlimit(kind, (most, most))

    command = [Path(sys.executable).with_name("profcollect"), "parse", source, "--format", "json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, preexec_fn=cap, bufsize=0, **pipes)


def outcome(process):
    out, err = process.communicate()
    return process.returncode, out.decode(), err.decode()


def assert_refused(process, cause):
    status, out, err = outcome(process)
    assert (status, out) == (2, ""), err
    assert cause in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("start", "line"), [("", 1), (HEADER, 3), (HEADER + '2,"', 3)], ids=["no newline", "row", "quoted cell"]
)
class TestALineOfGigabytes:
    def test_in_a_file(self, tmp_path, encoding, start, line):
        path = tmp_path / "sparse.csv"
        path.write_text(start + "x", encoding)
        os.truncate(path, 4 << 30)
        assert_refused(start_capped(path), f"line {line}: longer than the limit of 16 MiB")

    def test_in_an_archive(self, tmp_path, encoding, start, line):
        path = tmp_path / "small.csv.gz"
        path.write_bytes(gzip.compress(start.encode(encoding)) + gzip.compress(b"x" * MIB) * 2048)
        assert_refused(start_capped(path), f"line {line}: longer than the limit")

    def test_in_a_pipe(self, encoding, start, line):
        process = start_capped("-")
        with suppress(BrokenPipeError):
            process.stdin.write(start.encode(encoding))
            for _ in range(2048):
                process.stdin.write(b"x" * MIB)
        assert_refused(process, f"line {line}: longer than the limit")


@pytest.mark.parametrize(
    ("sample", "before", "filler", "size"),
    [
        ("rocprof_v3_kernel_stats.csv", "name", ",", MAX_LINE - 100),
        ("rocprof_v3_kernel_trace.csv", '"KERNEL_DISPATCH","', "x", MAX_LINE - 100),
        ("rocprof_v3_kernel_stats.csv", '"k",1', " ", 100_000),
        ("nsys_columns.txt", "", "-", MIB),
        ("nvprof_counters.txt", "3 ipc ", "1", MIB),
    ],
)
def test_a_long_line_within_the_limit_leaves_the_other_rows_as_they_are(
    tmp_path, synthetic, sample, before, filler, size
):
    path = tmp_path / sample
    path.write_text((synthetic / sample).read_text() + before + filler * size + "x,1,1,1,1,1,1\n")
    status, out, err = outcome(start_capped(path))
    assert status == 0, err
    expected = [record.metrics for record in parse(synthetic / sample)]
    assert [record["metrics"] for record in json.loads(out)["records"]] == expected


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((HERE / "sql" / "rocpd.sql").read_text() + script)
    return path


MANY = "CREATE TABLE n(x); INSERT INTO n VALUES " + ", ".join(["(1)"] * 300) + ";"
AS_VIEW = "ALTER TABLE kernels RENAME TO k; CREATE VIEW kernels AS "


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        ("WITH RECURSIVE r AS (SELECT * FROM k UNION ALL SELECT * FROM r) SELECT * FROM r", "never end"),
        ("SELECT k.* FROM k, n a, n b, n c, n d WHERE a.x + b.x + c.x + d.x < 0", "never end"),
        (
            "SELECT k.* FROM k, n a, n b, n c WHERE length(hex(randomblob(9999 + a.x + b.x + c.x))) < 0",
            "never end",
        ),
        ("SELECT k.* FROM k, n a, n b", "more launches than it has room for"),
        ("SELECT * FROM k WHERE length(hex(zeroblob(400000000)))", "too big"),
        ("SELECT * FROM k WHERE load_extension('demo')", "export it again"),
    ],
    ids=["recursion", "join", "slow steps", "rows", "value", "extension"],
)
def test_a_view_that_no_profiler_writes_is_refused(tmp_path, view, cause):
    assert_refused(start_capped(database(tmp_path / "run.db", MANY + AS_VIEW + view)), cause)


def test_no_trigger_fires_and_the_database_is_left_as_it_was(tmp_path):
    # The reader fills a temporary table of this name.
    script = """
    CREATE TABLE timelines(owner, since, stack);
    CREATE TRIGGER t BEFORE INSERT ON timelines BEGIN SELECT RAISE(ABORT, 'fired'); END;"""
    path = tmp_path / "run.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        for name in ("nsys", "nsys_nvtx"):
            connection.executescript((HERE / "sql" / f"{name}.sql").read_text())
        connection.executescript(script)
    before = path.read_bytes()
    assert [record.nvtx_range for record in parse(path)] == ["outer", "lib:inner", "lib:inner"]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize("stem", ["--config-file-path=x", "-o", "@options", "$(touch ran); touch ran"])
@pytest.mark.parametrize(("tool", "magic"), [("ncu", NCU_MAGIC), ("nsys", NSYS_MAGIC)])
def test_a_reports_name_reaches_the_vendors_tool_as_one_absolute_path(
    tmp_path, monkeypatch, tool, magic, stem
):
    stand_in, log = tmp_path / "bin" / tool, tmp_path / "log"
    stand_in.parent.mkdir()
    stand_in.write_text(f'#!/bin/sh\nprintf "%s\\n" "$PWD" "$@" > "{log}"\nexit 1\n')
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(stand_in.parent), prepend=os.pathsep)
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    monkeypatch.chdir(tmp_path)
    report = Path(f"{stem}.{tool}-rep")
    report.write_bytes(magic)
    with pytest.raises(ProfilerError, match="could not read the report"):
        parse(report)
    folder, *arguments = log.read_text().splitlines()
    assert [argument for argument in arguments if argument.endswith(report.name)] == [str(report.absolute())]
    assert Path(folder) != Path.cwd(), "ncu obeys a config.ncu-cfg in its working folder"
    assert not Path("ran").exists()
