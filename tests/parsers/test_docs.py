"""The examples in docs/parsers.md."""

import re
import shutil
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "parsers.md").read_text(encoding="utf-8")


def test_the_python_examples_print_what_the_page_says(tmp_path, monkeypatch, capsys, synthetic):
    shutil.copy(synthetic / "ncu_details.csv", tmp_path / "report.csv")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", example, re.MULTILINE)
