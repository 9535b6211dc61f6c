"""The Python functions, called as people call them."""

from pathlib import Path

import numpy as np
import pytest

import profcollect

FILE = Path(__file__).parent / "parsers" / "synthetic" / "ncu_raw.csv"


@pytest.fixture
def run(project):
    spec = project.write("spec.yaml", "command: echo {n}\ngrid: {n: [1, a]}\nrepeats: 1")
    return lambda **options: profcollect.run(spec, results=project.folder / "results", **options)


@pytest.mark.parametrize(
    ("given", "values"),
    [(np.arange(2), [0, 1]), ([np.float32(0.5)], [0.5]), (np.int64(5), [5]), ({7}, [7]), (["a,b"], ["a,b"])],
)
def test_set_takes_numpy_values_and_any_collection(run, given, values):
    assert [case.params["n"] for case in run(set={"n": given}, repeats=np.int64(2)).cases] == values


@pytest.mark.parametrize(
    "options",
    [{"label": 5}, {"repeats": 0}, {"repeats": "3"}, {"set": {"n": None}}, {"set": {"n": ["a,b", "c"]}}],
)
def test_a_bad_argument_raises_our_error(run, options):
    with pytest.raises(profcollect.ProfcollectError):
        run(**options)


def test_one_path_and_one_pattern_need_no_list(project):
    imported = profcollect.import_files(str(FILE), patterns="ncu_{page}.csv", results=project.folder)
    assert [case.params for case in imported.cases] == [{"page": "raw"}]
