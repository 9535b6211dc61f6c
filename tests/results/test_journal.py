"""What journals store, and how those of release 0.1.0 are read. The profiler files are synthetic."""

import json

import profcollect
from profcollect.results.journal import RunState, read_journals

NCU = """\
"ID","Kernel Name","gpu__time_duration.sum","smsp__inst_executed.sum"
"","","ns","inst"
"0","k","2000","5000"
"""


def rewrite_passes(folder, change):
    for journal in folder.glob("attempts/*/*.jsonl"):
        entries = [json.loads(line) for line in journal.read_text().splitlines()]
        for entry in entries:
            if entry["type"] == "pass":
                change(entry)
        journal.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def test_derived_metrics_are_not_stored_and_a_run_that_stored_them_reads_the_same(project):
    run = profcollect.import_files(project.write("a.csv", NCU), results=project.folder / "results")
    (case,) = run.cases
    assert case.metrics["mips"] == case.kernels[0].metrics["mips"] == 2500
    (journal,) = run.folder.glob("attempts/*/*.jsonl")
    assert "instructions" in journal.read_text() and "mips" not in journal.read_text()

    rewrite_passes(run.folder, lambda entry: entry["kernels"][0]["metrics"].update(mips=2500))
    (old,) = profcollect.load(run.folder).cases
    assert (old.metrics, old.kernels) == (case.metrics, case.kernels)


def test_row_bounds_that_release_0_1_0_kept_in_sources_still_judge_the_rows(project):
    project.write("sweep", "#!/bin/sh\nprintf 'n,ms,error\\n1,2,0.001\\n2,4,0.5\\n' > out.csv\n")
    spec = """
        command: ./sweep
        capture:
          rows: {file: out.csv, params: {n: n}, metrics: {duration: {column: ms, unit: ms}, error: error}}
        validate: {max: {error: 0.01}}
        repeats: 1
    """
    run = profcollect.run(project.write("spec.yaml", spec), results=project.folder / "results")
    outcome = [("ok", ""), ("invalid", "error is 0.5, and may be at most 0.01")]
    assert [(case.status, case.cause) for case in run.cases] == outcome

    def as_released(entry):
        entry.pop("bounds", None)
        entry["sources"] = {"bound:error": "0.01"}

    rewrite_passes(run.folder, as_released)
    assert [(case.status, case.cause) for case in profcollect.load(run.folder).cases] == outcome


def test_flags_that_release_0_1_0_kept_in_sources_and_files_move_to_their_fields(tmp_path):
    setup = {"case": "s", "name": "setup", "role": "prepare", "sources": {"inputs": "abc", "daemons": "yes"}}
    setup["files"] = {"made:app": "123", "data.bin": "456"}
    timed = {"case": "c", "name": "time", "role": "time", "sources": {"inputs": "a capture of that name"}}
    lines = [json.dumps({"type": "pass", **entry}) + "\n" for entry in (setup, timed)]
    (tmp_path / "0000-main-1.jsonl").write_text("".join(lines))
    read_journals(tmp_path, state := RunState())
    (setup,), (timed,) = (list(state.cases[name].results()) for name in "sc")
    assert (setup.code_digest, setup.left_daemons, setup.sources) == ("abc", True, {})
    assert (setup.build_dir_files, setup.files) == ({"app": "123"}, {"data.bin": "456"})
    assert timed.sources == {"inputs": "a capture of that name"}
