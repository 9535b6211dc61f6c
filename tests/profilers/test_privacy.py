"""The environment stays with its owner. Every secret here is made up."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import profcollect
from profcollect.results.privacy import protect_pass

SECRET = "made-up-4711"
GIT = shutil.which("git")
needs_nsys = pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not on PATH")
pytestmark = pytest.mark.skipif(not GIT, reason="git is not on PATH")

# Synthetic, with the tables and columns in which each tool keeps the environment.
NSYS_EXPORT = f"""
    CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
    INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'KEY={SECRET}'), ('CpuCores', 'kept');
    CREATE TABLE META_DATA_CAPTURE (name, value);
    INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'KEY="{SECRET * 999}"');
    CREATE TABLE StringIds (id, value);
    INSERT INTO StringIds VALUES (1, 'A=b' || char(0) || 'KEY={SECRET}'), (2, 'k<int=16>');
"""
ROCPD = f"""
    CREATE TABLE rocpd_info_process_0a_1b (command, environment);
    CREATE VIEW rocpd_info_process AS SELECT * FROM rocpd_info_process_0a_1b;
    INSERT INTO rocpd_info_process_0a_1b VALUES ('kept', '{{"KEY": "{SECRET * 999}"}}');
"""


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def staged(folder):
    """The names of the files that `git add -A` would stage."""
    subprocess.run([GIT, "init", "-q"], cwd=folder, check=True)
    listing = subprocess.check_output([GIT, "ls-files", "-zo", "--exclude-standard"], cwd=folder, text=True)
    return {Path(name).name for name in listing.split("\0") if name}


def holding_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def is_private(path):
    return not path.stat().st_mode & 0o077


@needs_nsys
def test_the_real_nsys_leaves_the_environment_only_in_its_private_report(lab, monkeypatch):
    temp = lab.folder / "temp, 100%"
    temp.mkdir()
    lab.setenv(API_KEY=SECRET, TMPDIR=str(temp))
    monkeypatch.setattr("tempfile.tempdir", None)
    # While nsys collects, the program lists the raw streams that other users could reach.
    lab.project.write(
        "look.sh", 'echo "temp is $TMPDIR."; find "$TMPDIR" ! -perm -o=r -prune -o -name "*.qdstrm" -print'
    )
    output = lab.case("{command: sh look.sh, profilers: [nsys]}").output
    assert f"temp is {temp}.\n" in output and ".qdstrm\n" not in output
    assert not list(temp.glob("profcollect-*"))
    (export,) = lab.results.rglob("report.sqlite")
    assert set(holding_secret(lab.folder)) <= {export.with_suffix(".nsys-rep")}
    assert is_private(export.parent)
    assert not {"report.nsys-rep", "report.sqlite"} & staged(lab.folder)
    stats = subprocess.run(["nsys", "stats", "-r", "nvtx_sum", export], capture_output=True, text=True)
    assert "does not contain NV Tools Extension" in stats.stdout + stats.stderr


def test_a_profilers_folder_is_private_and_ignored_before_it_starts(nvidia):
    nvidia.project.write(
        "spy",
        f"""
        #!/bin/sh
        for own in results/*/*/passes/*/*/nsys; do
            [ -d "$own" ] && {shutil.which("ls", path=os.defpath)} -ld "$own" && {GIT} check-ignore "$own"
        done > seen
        exec ./app 'k 1'
        """.lstrip("\n"),
    )
    staged(nvidia.folder)
    assert nvidia.case("{command: ./spy, profilers: [nsys]}").status == "ok"
    listing, ignored = nvidia.project.lines("seen")
    assert listing.startswith("drwx------") and ignored.endswith("/nsys")


def test_a_moved_run_keeps_its_native_files_out_of_git_and_opens_without_them(nvidia, tmp_path_factory):
    nvidia.project.write(".gitignore", "!*\n")
    nvidia.results = nvidia.folder
    case = nvidia.case("{name: study, command: ./app 'k 1', profilers: [nsys, ncu]}")
    assert (nvidia.folder / ".gitignore").read_text() == "!*\n"
    assert {"spec.yaml", "manifest.json"} <= staged(nvidia.folder)
    (run,) = nvidia.folder.glob("study/*")
    moved = run.rename(tmp_path_factory.mktemp("elsewhere") / "run")
    assert list(moved.rglob("report.*"))
    assert not [name for name in staged(moved) if name.startswith("report.") or name.endswith(".csv")]
    shutil.rmtree(moved / "passes")
    assert profcollect.load(moved).data.cases[0].metrics == case.metrics


@pytest.mark.parametrize(("usual", "seen"), [("", "unset"), (", env: {TMPDIR: /mine}", "/mine")])
def test_the_program_keeps_its_own_temporary_folder_under_nsys(nvidia, monkeypatch, usual, seen):
    monkeypatch.delenv("TMPDIR", raising=False)
    nvidia.project.write("spy", "#!/bin/sh\necho ${TMPDIR-unset} >> seen\nexec ./app 'k 1'")
    assert nvidia.case(f"{{command: ./spy, profilers: [nsys]{usual}}}").status == "ok"
    assert set(nvidia.project.lines("seen")) == {seen}


def test_behind_a_launcher_the_temporary_folder_is_one_that_it_must_see(nvidia):
    nvidia.project.write("contain", '#!/bin/sh\necho "$TMPDIR" > "${0%/*}/seen"\nexec "$@"')
    case = nvidia.case("{command: ./app 'k 1', profilers: {nsys: {launcher: ./contain}}}")
    temp = Path(nvidia.project.lines("seen")[0])
    assert case.status == "ok" and not temp.exists()
    assert temp.is_relative_to(nvidia.results) and is_private(temp.parent)


def test_native_files_that_a_command_writes_are_protected_and_its_other_files_are_not(lab):
    made = lab.folder / "made"
    made.mkdir()
    database(made / "[1] export.sqlite", NSYS_EXPORT)
    database(made / "7_results.db", ROCPD)
    own = database(made / "own.db", "CREATE TABLE notes (text)")
    for name in ("a.nsys-rep", "a.qdstrm", "a.ncu-rep", "cut.db"):
        (made / name).write_text("synthetic")
    (made / ".gitignore").write_text("mine")
    assert lab.case("{command: 'cp -R made/. {out_dir}', profilers: []}").status == "ok"
    (out,) = lab.results.glob("*/*/passes/*/*")
    assert holding_secret(out) == []
    for name in ("[1] export.sqlite", "7_results.db"):
        assert b"kept" in (out / name).read_bytes()
    assert b"k<int=16>" in (out / "[1] export.sqlite").read_bytes()
    assert (out / "own.db").read_bytes() == own.read_bytes()
    assert (out / ".gitignore").read_text().startswith("mine\n")
    others = {".gitignore", "own.db", "cut.db"}
    assert {path.name for path in out.iterdir() if not is_private(path)} <= others
    assert staged(out) == others


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_a_database_that_a_launcher_left_to_another_user_is_cleaned(tmp_path):
    export = database(tmp_path / "report.sqlite", NSYS_EXPORT)
    os.chown(export, 65534, 65534)
    protect_pass(tmp_path)
    assert (holding_secret(tmp_path), export.stat().st_uid, is_private(export)) == ([], 0, True)


def test_a_resume_protects_the_files_that_the_first_release_left_open(lab):
    spec = "{command: 'true', profilers: []}"
    lab.case(spec)
    (mark,) = lab.results.rglob("protected-*")
    mark.unlink()
    own = mark.parents[2] / "passes/0123456789ab/nsys-1-4f09ac/nsys-step2"
    own.mkdir(parents=True)
    database(own / "report.sqlite", NSYS_EXPORT)
    (own / "report.nsys-rep").write_text(SECRET)
    (own.parent / "output.log").write_text("shared")
    lab.case(spec, resume=True)
    assert holding_secret(lab.results) == [own / "report.nsys-rep"] and is_private(own)
    assert staged(own.parent) == {"output.log"}
