import os
import shutil

import pytest
from standins import profilers as standins
from standins.gpu import enter, environment

import profcollect
from profcollect import tools

# Each argument is `KERNEL COUNT [BLOCKS [NANOSECONDS [STEPS [RANGE]]]]`: launches with 64 threads a block.
APP = """#!/bin/sh
for launches; do
    set -- $launches
    for _ in $(seq "$2"); do
        printf '{"kernel": "%s", "grid": [%s, 1, 1], "block": [64, 1, 1], "duration_ns": %s, ' \\
            "$1" "${3:-1}" "${4:-1000}"
        printf '"args": [%s], "nvtx": "%s", "ipc_factor": %s}\\n' "${5:-1}" "$6" "${3:-1}"
    done >> "${STANDIN_LAUNCH_LOG:-/dev/null}"
done
"""


class Lab:
    """A synthetic machine with a choice of profilers, on which specs run in this process."""

    def __init__(self, project, monkeypatch):
        self.project, self.folder, self._patch = project, project.folder, monkeypatch
        self.results = self.folder / "results"
        project.write("app", APP)

    def equip(self, vendor, *profilers, arch=None):
        """Only these profilers can be found, whatever this machine has."""
        self._patch.setenv("PATH", str(self._utilities()))
        self._patch.setattr(tools, "_INSTALLS", {})
        for name in (*tools._HOMES, "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
            self._patch.delenv(name, raising=False)
        env = environment(vendor, self.folder, arch=arch) if vendor else {}
        enter(self._patch, standins.with_profilers(env, self.folder, *profilers))

    def _utilities(self):
        folder = self.folder / "utilities"
        folder.mkdir()
        for name in ("sh", "env", "seq", "sleep", "g++", "as", "ld"):
            if found := shutil.which(name):
                (folder / name).symlink_to(os.path.realpath(found))
        return folder

    def setenv(self, **variables):
        for name, value in variables.items():
            self._patch.setenv(name, value)

    def run(self, spec, **options):
        self.project.write("spec.yaml", spec)
        options = {"repeats": 1} | options
        self.data = profcollect.run(self.folder / "spec.yaml", results=self.results, **options).data
        return self.data.cases

    def case(self, spec, **options):
        (case,) = self.run(spec, **options)
        return case

    def calls(self, tool, having=""):
        return [call for call in standins.calls(self.folder, tool) if any(having in word for word in call)]


@pytest.fixture
def lab(project, monkeypatch):
    return Lab(project, monkeypatch)


@pytest.fixture
def nvidia(lab):
    lab.equip("nvidia", *standins.NVIDIA)
    return lab


@pytest.fixture
def amd(lab):
    lab.equip("amd", *standins.AMD)
    return lab
