import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = {
    "profcollect": "profcollect",
    **{name: f"profcollect/{name}" for name in ("parsers", "reports", "targets")},
}


def sources():
    """Each file of the checkout that users need, by its path in the wheel."""
    return {
        f"{installed}/{path.relative_to(ROOT / folder)}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and path == path.resolve()
    }


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel built from the sdist and unpacked outside the checkout."""
    pytest.importorskip("build")
    folder = tmp_path_factory.mktemp("wheel")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source"]
    done = subprocess.run(build, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"


def test_the_wheel_holds_every_file(installed):
    """scripts/try-wheel runs it."""
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"profcollect"}
    files = {
        str(path.relative_to(installed)) for path in (installed / "profcollect").rglob("*") if path.is_file()
    }
    assert files == sources()


def test_init_copies_a_study_and_never_overwrites_an_edit(project):
    assert "matmul/kernels.h" in project.cli("init", "matmul").stdout
    project.write("matmul.yaml", "mine")
    assert "would be overwritten" in project.cli("init", "matmul", status=2).stderr
    assert project.lines("matmul.yaml") == ["mine"]
    assert "did you mean 'matmul'" in project.cli("init", "matmull", status=2).stderr


def test_every_dependency_has_an_oldest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert [name for name in project["dependencies"] if ">=" not in name] == []


def test_reading_commands_work_without_posix(project):
    """As on Windows, where many people keep their ncu files."""
    project.write(
        "sitecustomize.py",
        """
        import os, select, signal, sys
        import subprocess, uuid  # these choose their code by platform, and not by what exists
        sys.modules.update(dict.fromkeys(["fcntl", "pty", "resource", "termios", "grp"]))
        del os.pread, os.getsid, os.killpg, os.fork, os.O_NOFOLLOW, select.poll, signal.SIGHUP, signal.SIGKILL
        """,
    )
    project.env["PYTHONPATH"] = str(project.folder)
    file = ROOT / "tests" / "parsers" / "synthetic" / "ncu_raw.csv"
    assert "duration" in project.cli("parse", file, "--format", "json").stdout
    project.cli("import", file, "--label", "a")
    for command in (["report", "--charts", "json"], ["compare", "a", "a"], ["show"], ["list"], ["schema"]):
        assert project.cli(*command).stdout
    assert "needs Linux or another POSIX system" in project.run("command: echo", status=2).stderr


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import profcollect.cli.app", {"numpy", "pandas", "altair", "rich", "pydantic"}),
        ("import profcollect.api", {"numpy", "pandas", "altair", "scipy", "pyopencl"}),
    ],
)
def test_heavy_modules_load_only_where_they_are_used(code, absent):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert absent.isdisjoint(loaded.split())
