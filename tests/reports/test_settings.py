import json
import re
from pathlib import Path

import jsonschema
import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from profcollect.spec.report import ReportSettings

DOCS = Path(__file__).parents[2] / "docs" / "reports.md"
EXAMPLES = re.findall(r"```yaml\n(.*?)```", DOCS.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_documented_example_is_valid_to_the_model_and_its_schema_and_survives_saving(example):
    spec = YAML(typ="safe").load(example)
    (written,) = [part["report"] for part in (spec, *spec.get("targets", {}).values()) if "report" in part]
    settings = ReportSettings.model_validate(written)
    jsonschema.validate(written, ReportSettings.model_json_schema())
    assert ReportSettings.model_validate(json.loads(settings.model_dump_json())) == settings


def test_references_give_each_name_its_place_and_leave_out_the_built_in_axes():
    settings = ReportSettings.model_validate(
        {
            "group": "target",
            "x": "n",
            "series": ["run", "block"],
            "metrics": ["gflops", {"name": "ipc"}],
            "charts": [{"y": "speedup", "row": "dtype", "where": {"op": "sum"}}],
        }
    )
    assert list(settings.references()) == [
        (("x",), "parameter", "n"),
        (("series", 1), "parameter", "block"),
        (("metrics", 0), "metric", "gflops"),
        (("metrics", 1), "metric", "ipc"),
        (("charts", 0, "row"), "parameter", "dtype"),
        (("charts", 0, "where", "op"), "parameter", "op"),
        (("charts", 0, "y"), "metric", "speedup"),
    ]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"seris": "block"}, "Extra inputs"),
        ({"metrics": [{"name": "gflops", "unit": "ms"}]}, "gflops cannot be shown in 'ms'"),
        ({"metrics": [{"name": "ipc", "range": [1, 0]}]}, "low below high"),
        ({"metrics": [{"name": "ipc", "range": [0, 1], "scale": "log2"}]}, "starts above zero"),
        ({"where": {"n": {"from": 1}}}, "a value or a list of values"),
        ({"charts": [{"kind": "heatmap", "y": ["ipc", "mips"]}]}, "draws one metric"),
        ({"x": "n", "series": "n"}, "n is both x and series"),
        ({"colors": {"a": "url(x)"}}, "should match pattern"),
    ],
)
def test_a_mistake_is_one_error_with_its_cause(written, cause):
    with pytest.raises(ValidationError, match=re.escape(cause)) as caught:
        ReportSettings.model_validate(written)
    assert caught.value.error_count() == 1
