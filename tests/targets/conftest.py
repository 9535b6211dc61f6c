import subprocess
from pathlib import Path

import pytest

from profcollect.spec.load import studies_folder


@pytest.fixture
def standin_gpu(study, project, monkeypatch):
    def install(vendor, *profilers):
        from standins import gpu
        from standins.profilers import with_profilers

        for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
        env = with_profilers(gpu.environment(vendor, project.folder), project.folder, *profilers)
        gpu.enter(monkeypatch, env)

    return install


@pytest.fixture
def edit(project):
    """Change the project's copy of a study, made at the first call."""

    def replace(name, file, old, new):
        if not (project.folder / f"{name}.yaml").exists():
            from profcollect.cli.init import init

            init(name, project.folder)
        path = project.folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace


@pytest.fixture
def build_as_written(tmp_path, monkeypatch):
    """Run a bundled target's own build steps for a GPU that is not here. Returns the build folder."""
    from profcollect.spec.load import read_spec

    def build(name, target, **facts):
        keys = read_spec(studies_folder() / f"{name}.yaml").targets[target]
        values = facts | {"build_dir": str(tmp_path)}
        for variable, value in keys.env.items():
            monkeypatch.setenv(variable, value(values))
        for step in keys.build.steps:
            words = [word(values) for word in step]
            done = subprocess.run(words, cwd=studies_folder(), capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        return Path(tmp_path)

    return build
