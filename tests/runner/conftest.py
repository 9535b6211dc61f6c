import pytest


@pytest.fixture
def logger(project):
    """./log appends its arguments to calls.log, which no command names."""
    project.write("log", '#!/bin/sh\necho "$@" >> calls.log\n')

    def take():
        calls = project.lines("calls.log")
        (project.folder / "calls.log").unlink(missing_ok=True)
        return calls

    return take


@pytest.fixture
def measure(project):
    """Run a spec in this process, which is quicker than the command line."""
    import profcollect

    def measure(spec=None, **options):
        if spec is not None:
            project.write("spec.yaml", spec)
        profcollect.run(project.folder / "spec.yaml", results=project.folder / "results", **options)
        return project.cases()

    return measure


@pytest.fixture(autouse=True)
def own_locks(project, monkeypatch):
    project.env["PROFCOLLECT_LOCK_DIR"] = str(project.folder)
    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
