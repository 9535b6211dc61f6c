"""Source lines and the roofline of the sample reports that come with Nsight Compute."""

import json
import shutil
from pathlib import Path

import pytest

import profcollect


@pytest.fixture
def sample():
    homes = Path(shutil.which("ncu") or "/").resolve().parents

    def find(name):
        found = (path for home in homes[:2] for path in home.glob(f"extras/samples/*/{name}.ncu-rep"))
        return next(found, None) or pytest.skip("needs ncu with its sample reports")

    return find


@pytest.mark.parametrize("reader", ["ncu-report", "ncu"])
@pytest.mark.parametrize(
    ("slow", "mended", "rule", "counter", "lines"),
    [
        ("addConstDouble3", "addConstDouble", "uncoalesced", "excess_sectors",
         {55: 1_572_864, 59: 1_572_864}),
        ("transposeCoalesced", "transposeNoBankConflicts", "bank_conflicts", "excess_wavefronts",
         {95: 65_011_712}),
        ("sobelDouble", "sobelFloat", "fp64", "fp64_instructions",
         {123: 458_752, 78: 360_448, 110: 294_912, 111: 294_912, 115: 294_912, 116: 294_912, 119: 65_536}),
    ],
)  # fmt: skip
def test_a_finding_names_its_lines_and_the_mended_twin_has_none(
    project, sample, reader, slow, mended, rule, counter, lines
):
    if reader == "ncu":
        project.env["PYTHONPATH"] = str(project.write("hidden/ncu_report.py", "raise ImportError").parent)
    found, twin = (
        json.loads(project.cli("parse", sample(name), "--explain", "--lines", "--format", "json").stdout)
        for name in (slow, mended)
    )
    finding = found["findings"][0]
    assert finding["rule"] == rule
    assert [(line["line"], line["counters"][counter]) for line in finding["lines"]] == list(lines.items())
    assert [line for line in twin["lines"] if counter in line["counters"]] == []


def test_the_table_of_lines_starts_with_the_faults_own(project, sample):
    project.env["COLUMNS"] = "200"
    rows = project.cli("parse", sample("transposeCoalesced"), "--lines").stdout.splitlines()
    assert rows[3].startswith("sharedBankConflicts.cu:95  odata[")


def test_an_import_has_a_roofline_and_ranks_no_unrelated_kernels(project, sample):
    files = [sample(name) for name in ("sobelDouble", "addConstDouble3")]
    add, sobel = profcollect.import_files(files, results=project.folder / "results").cases
    peaks = [sobel.roofline.compute.value, sobel.roofline.bandwidth.value]
    assert (sobel.roofline.precision, peaks) == ("fp64", pytest.approx([235, 607], rel=1e-3))
    assert add.metrics["percent_of_peak"] == pytest.approx(88, abs=1)  # ncu's own DRAM throughput
    project.env["COLUMNS"] = "200"
    text = project.cli("report", "--charts", "json").stdout
    assert ("Best" in text, "repeats" in text, "* best" in text) == (False, False, False)
    assert "addConstDouble3  uncoalesced global access (uncoalescedGlobalAccesses.cu:55)" in text
    assert len(list(project.folder.glob("results/*/*/report/charts/roofline*"))) == 1
