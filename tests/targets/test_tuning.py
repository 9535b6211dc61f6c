import pytest

from profcollect.results.folder import Options
from profcollect.runner.plan import Machine, make_plan
from profcollect.spec.load import locate, read_spec


def test_the_space_has_over_ten_thousand_valid_points():
    (target,) = make_plan(read_spec(locate("tuning")), Options(), Machine()).targets.values()
    assert len(target.points) == 26_880 or target.skipped


@pytest.mark.usefixtures("opencl")
def test_a_short_search_tries_only_right_kernels_and_draws_its_progress(study):
    run = study("tuning", search=3, set={"n": 128}, profilers=[])
    assert [case.status for case in run.cases] == ["ok"] * 3
    assert "best-so-far" in run.charts() and len(run.tables()["summary"]) == 3
