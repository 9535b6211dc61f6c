import shutil
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


def test_the_fused_form_is_checked_timed_and_compared_with_the_eager_one(study):
    eager, fused = study("attention", only={"form": ["eager", "fused"], "length": 128}).cases
    assert (eager.status, fused.status, eager.metrics["speedup"]) == ("ok", "ok", 1)
    assert fused.metrics["gflops"] * fused.metrics["duration_ns"] == pytest.approx(16_777_216)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_the_compiled_form_gives_the_right_answer(study):
    (case,) = study("attention", only={"form": "compiled", "length": 128}, validate_only=True).cases
    assert case.status == "ok", case.cause
