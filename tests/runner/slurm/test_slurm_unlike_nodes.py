"""Real Slurm, on nodes whose stand-in GPUs are of different models."""

import os

import pytest
from standins.gpu import NAMES, environment

# Every second task sees another model, wherever Slurm puts it.
SPEC = """
    command: echo {cuda_cc}
    device: cuda
    grid: {variant: [a, b]}
    capture: {cc: (.+)}
    repeats: 1
    profilers: []
    slurm:
      gres: gpu:1
      preamble: test "$SLURM_ARRAY_TASK_ID" != 1 || export STANDIN_GPU_NAME=A100 STANDIN_GPU_ARCH=sm_80
"""


@pytest.mark.skipif(
    not os.environ.get("PROFCOLLECT_TEST_CLUSTER"), reason="no test cluster: see scripts/slurm-cluster"
)
def test_a_run_is_measured_on_one_model_of_gpu(project):
    project.env |= environment("nvidia", project.folder.parent / "unlike", count=2)
    errors = project.run(SPEC, "--slurm", status=1).stderr
    assert ("ask for one kind of node" in errors, "did not finish" in errors) == (True, False)
    assert [(case.params, case.device.name, case.metrics["cc"]) for case in project.cases()] == [
        ({"variant": "a"}, NAMES["nvidia"], 90)
    ]
