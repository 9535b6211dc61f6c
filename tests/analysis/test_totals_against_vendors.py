"""Imports of the corpus's real traces, against the vendors' own summaries of them."""

import csv
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import profcollect

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.exists(), reason="no corpus of real files beside the checkout")


def assert_agrees(trace, results, rows):
    """Rows are the vendor's (kernel, launches, total in ns). These programs barely overlap their launches."""
    rows = [row for row in rows if not row[0].startswith("__amd_rocclr_")]
    (case,) = profcollect.import_files(trace, results=results).cases
    total = sum(float(time) for _, _, time in rows)
    assert case.metrics["calls"] == sum(int(calls) for _, calls, _ in rows) > 1
    assert case.metrics["summed_duration_ns"] == pytest.approx(total, rel=1e-9)
    assert total * 0.999 < case.metrics["duration_ns"] <= total + 0.001 and not case.estimates


@pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not installed")
@pytest.mark.parametrize("name", ["2021_tensorflow_nvtx", "2026_streams_memcpy", "old_schema_openacc"])
def test_an_nsys_export_agrees_with_nsys_stats(tmp_path, name):
    export = shutil.copyfile(CORPUS / "nsys" / f"export_{name}.sqlite", tmp_path / "copy.sqlite")
    command = ["nsys", "stats", "-q", "--format", "csv", "--report", "cuda_gpu_kern_sum", export]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().splitlines()
    rows = [(row["Name"], row["Instances"], row["Total Time (ns)"]) for row in csv.DictReader(lines)]
    assert_agrees(export, tmp_path, rows)


def test_a_rocprof_trace_agrees_with_its_stats(tmp_path):
    folder = CORPUS / "rocprof" / "v1_old_columns_trace_and_stats"
    stats = csv.DictReader((folder / "results.stats.csv").read_text().splitlines())
    assert_agrees(
        folder / "results.csv", tmp_path, [(r["Name"], r["Calls"], r["TotalDurationNs"]) for r in stats]
    )


@pytest.mark.parametrize("name", ["ck", "gemm"])
def test_a_rocpd_database_agrees_with_its_top_kernels(tmp_path, name):
    path = CORPUS / "rocprof" / f"rocpd_mi300x_{name}_results.db"
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        rows = database.execute("SELECT name, total_calls, 1000 * total_duration FROM top_kernels").fetchall()
    assert_agrees(path, tmp_path, rows)
