import json
import os

import pytest

from profcollect.cli.purge import purge
from profcollect.parsers.errors import ProfcollectError
from profcollect.results.folder import RunFolder
from profcollect.results.ownership import claim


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
