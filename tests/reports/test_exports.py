import csv
import io
import json
import subprocess
import sys

import pandas as pd
import pytest

from profcollect import reports
from profcollect.cli.output import print_document
from profcollect.reports.exports import json_text, parquet_bytes, tidy_csv

from .synthetic import CPU, MATMUL, case, matmul, report, run


def mixed():
    return run(
        [
            case({"size": 8, "status": "=new"}, 1 / 3, noise=0.5, device=CPU),
            case(
                {"size": "auto", "status": "old"},
                metrics={"global_loads": 2**53 + 1},
                simulated=["global_loads"],
            ),
            case({"size": True}, status="failed", cause="-bad", device=None),
        ]
    )


def test_json_follows_the_contract_unrounded_with_its_labels():
    made = report(matmul(), **MATMUL)
    document = json.loads(json_text(made, made.data.cases))
    first, source = document["cases"][0], made.data.cases[0]
    assert len(document["cases"]) == 48
    assert (first["target"], first["params"], first["status"]) == ("matmul", source.params, "ok")
    assert (first["metrics"], first["samples"]) == (source.metrics, source.samples)
    assert (first["timing"], first["device"]["kind"], first["simulated"]) == (
        "program",
        "cpu",
        ["cgma_flops"],
    )
    assert first["kernels"][0]["kernel"] == "single_block"
    assert document["best"][0]["case"] == "algorithm=prefetch, block=32, width=256"
    assert document["best"][0]["cannot_tell_from"] == ["algorithm=tiled, block=32, width=256"]


def test_json_stays_strict_when_a_value_is_not_finite():
    made = report([case({}, 1, metrics={"ipc": float("nan")}, raw={"x": float("inf")})])
    document = json.loads(json_text(made, made.data.cases), parse_constant=pytest.fail)
    assert (document["cases"][0]["metrics"], document["cases"][0]["raw"]) == (
        {"duration_ns": 1e6},
        {"x": None},
    )


def test_tidy_csv_has_a_row_per_case_with_missing_metrics_empty_and_text_inert():
    data = mixed()
    rows = list(csv.DictReader(io.StringIO(tidy_csv(data, data.cases))))
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    assert columns["status"] == ["ok", "ok", "failed"]
    assert columns["param_status"] == ["'=new", "old", ""]
    assert columns["duration_ns"] == [repr(1 / 3 * 1e6), "", ""]
    assert columns["duration_ns_max"] == [repr(1 / 3 * 1e6 * 1.5), "", ""]
    assert columns["global_loads"] == ["", str(2**53 + 1), ""]
    assert columns["device_kind"] == ["cpu", "gpu", ""]
    assert columns["simulated"] == ["", "global_loads", ""]
    assert columns["cause"] == ["", "", "'-bad"]


def test_the_frame_has_nan_for_a_missing_metric():
    frame = reports.to_frame(mixed())
    assert frame["duration_ns"].isna().tolist() == [False, True, True]
    assert frame["size"].tolist() == [8, "auto", True]


def test_parquet_takes_an_axis_of_mixed_types():
    pytest.importorskip("pyarrow")
    data = mixed()
    frame = pd.read_parquet(io.BytesIO(parquet_bytes(data, data.cases)))
    assert frame["size"].tolist() == ["8", "auto", "true"]
    assert frame["duration_ns"][0] == 1 / 3 * 1e6


def test_text_formats_load_no_chart_or_array_library():
    script = (
        "import sys, profcollect.reports.printing, profcollect.reports.exports\n"
        "print(sorted({'altair', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, b"ab"), (False, b"a\x1b[2Jb")])
def test_escape_codes_in_data_reach_a_file_and_no_terminal(capsysbinary, monkeypatch, is_terminal, shown):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    print_document("a\x1b[2Jb")
    assert capsysbinary.readouterr().out == shown
