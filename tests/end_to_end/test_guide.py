import re
import shutil
import subprocess
from pathlib import Path

import pytest

from profcollect.spec.load import studies_folder

GUIDE = Path(__file__).parents[2] / "docs" / "guide.md"


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_guides_steps_add_up_to_a_spec_that_measures_a_real_program(study, project):
    sources = [studies_folder() / "tensor-ops" / name for name in ("main.cpp", "cpu.cpp")]
    subprocess.run(["c++", "-std=c++17", *sources, "-o", "ops"], check=True)
    steps = GUIDE.read_text().partition("## Start from a study")[0]
    project.write("ops.yaml", "".join(re.findall(r"```yaml\n(.*?)```", steps, re.DOTALL)))
    cases = study("ops", only={"n": 128}).cases
    assert [(case.status, case.metrics["bandwidth_gbs"] > 0) for case in cases] == [("ok", True)] * 2
