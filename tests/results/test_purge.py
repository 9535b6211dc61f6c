import errno
import json
import os
import resource
import shutil
from pathlib import Path

import pytest

from profcollect.cli.purge import purge
from profcollect.errors import ProfcollectError
from profcollect.results.folder import RunFolder, claim
from profcollect.results.purge import choose, delete


@pytest.fixture
def make(study, project):
    def make(name, label=None):
        project.write(f"{name}.yaml", "command: 'true'")
        return study(name, label=label).folder

    return make


def left(*folders):
    return [folder.exists() for folder in folders]


def test_it_only_lists_until_told_to_delete_and_keeps_the_newest_of_each_study(make, project):
    runs = make("a"), make("a"), make("b")
    listed = project.cli("purge", "--keep", "1")
    assert (listed.stdout.split()[0], "--yes" in listed.stderr) == (f"a/{runs[0].name}", True)
    assert left(*runs) == [True] * 3
    purge(keep=1, yes=True)
    assert left(*runs) == [False, True, True]
    assert list(runs[0].parent.iterdir()) == [runs[1]]


def test_a_labelled_run_goes_only_when_named(make):
    runs = make("a", "paper"), make("a"), make("b")
    purge(["a"], yes=True)
    assert left(*runs) == [True, False, True]
    purge(["paper"], yes=True)
    assert left(*runs) == [False, False, True]


def test_age_counts_from_the_last_measurement(make):
    runs = make("a"), make("a")
    for run in runs:
        manifest = json.loads((run / "manifest.json").read_text())
        (run / "manifest.json").write_text(json.dumps(manifest | {"updated": "2001-01-01T00:00:00+00:00"}))
    for journal in runs[0].glob("attempts/*/*.jsonl"):
        os.utime(journal, (1e9, 1e9))
    purge(older_than=30, yes=True)
    assert left(*runs) == [False, True]


@pytest.mark.parametrize("options", [{}, {"names": ["a", "bb"]}])
def test_no_selection_or_a_mistyped_one_deletes_nothing(make, options):
    run = make("a")
    with pytest.raises(ProfcollectError):
        purge(**options, yes=True)
    assert run.exists()


def test_a_run_that_may_still_be_measured_stays(make, project, monkeypatch, capsys):
    runs = here, elsewhere, queued, ended = [make("a") for _ in range(4)]
    claim(RunFolder(here))
    (elsewhere / "attempts/0001/owner.json").write_text(json.dumps({"host": "another-node", "pid": 1}))
    RunFolder(queued).record_jobs(1, ["7"])
    RunFolder(ended).record_jobs(1, ["8"])
    project.write(
        "bin/squeue", '#!/bin/sh\ncase "$*" in *=7) echo 7 PENDING x;; *) echo 8 COMPLETED x;; esac\n'
    )
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    purge(keep=0, yes=True)
    assert left(*runs) == [True, True, True, False]
    assert capsys.readouterr().err.count("keeping") == 3


def test_nothing_that_profcollect_did_not_write_is_deleted_or_reached_through_a_link(make, project):
    run, moved = make("a"), make("b").rename(project.folder / "moved")
    (run.parent / "link").symlink_to(moved)
    (run / "data").symlink_to(moved)
    foreign = project.write("results/a/extension/manifest.json", '{"name": "mine"}')
    notes = project.write("results/a/notes.txt", "mine")
    purge(keep=0, yes=True)
    assert left(run, moved / "manifest.json", foreign, notes) == [False, True, True, True]


def test_it_deletes_though_not_a_byte_can_be_written(make, project):
    runs = make("a", "paper"), make("a"), make("a")
    with (project.folder / "log").open("w") as log:
        project.start(
            *("purge", "a", "--keep", "1", "--yes"),
            stdout=log,
            stderr=log,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        ).wait()
    assert left(*runs) == [True, False, True]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_it_deletes_though_no_name_can_be_made(make, monkeypatch, code):
    def full(*_, **__):
        raise OSError(code, os.strerror(code))

    run = make("a")
    for call in ("mkdir", "rename"):
        monkeypatch.setattr(Path, call, full)
    purge(["a"], yes=True)
    assert list(run.parent.iterdir()) == []


def test_what_a_full_disk_left_goes_and_takes_no_whole_runs_place(make):
    whole, emptied, missing, starting, interrupted, unmeasured = [make("a") for _ in range(6)]
    for journal in unmeasured.glob("attempts/*/*.jsonl"):
        journal.write_text("")
    (emptied / "manifest.json").write_text("")
    (emptied / "attempts/0002").mkdir()
    (emptied / "attempts/0002/owner.json").touch()
    shutil.rmtree(missing / "attempts/0001")
    for run in (missing, starting, interrupted):
        (run / "manifest.json").unlink()
    claim(RunFolder(starting))
    interrupted.rename(whole.with_name(f".purged-{interrupted.name}"))
    whole.with_name("20200101-000000").mkdir()
    (foreign := whole.with_name("20200101-000001")).mkdir()
    (foreign / "notes.txt").write_text("mine")
    purge(keep=1, yes=True)
    assert set(whole.parent.iterdir()) == {whole, starting, foreign, unmeasured}


@pytest.mark.parametrize("at_the_last_moment", [False, True])
def test_a_run_resumed_since_it_was_chosen_stays(make, monkeypatch, at_the_last_moment):
    run, rename = make("a"), Path.rename

    def resume_first(path, target):
        monkeypatch.setattr(Path, "rename", rename)
        claim(RunFolder(run))
        return rename(path, target)

    (candidate,) = choose(run.parents[1], ["a"], None, None, lambda _: False)
    if at_the_last_moment:
        monkeypatch.setattr(Path, "rename", resume_first)
    else:
        claim(RunFolder(run))
    with pytest.raises(ProfcollectError, match="resumed"):
        delete(candidate)
    assert (run / "manifest.json").exists()


def test_a_run_with_another_users_private_files_stays_whole(make, monkeypatch):
    run = make("a")
    (private := run / "passes/case/trace/nsys").mkdir(parents=True)
    monkeypatch.setattr(os, "access", lambda path, _: path != private)  # root may open anything
    purge(keep=0, yes=True)
    assert (run / "manifest.json").exists()
