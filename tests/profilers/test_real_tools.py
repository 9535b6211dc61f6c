"""NVIDIA's real tools, as far as they go without a GPU."""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from profcollect.model import Device
from profcollect.parsers import parse
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.profilers import PROFILERS
from profcollect.profilers.base import COLLECTIVE, Context, Job, name_pattern
from profcollect.profilers.ncu import launch_filters
from profcollect.spec.profiling import KernelChoice

CHIPS = {
    "gv100": 70,
    "tu102": 75,
    "ga100": 80,
    "ga102": 86,
    "ad102": 89,
    "gh100": 90,
    "gb100": 100,
    "gb202": 120,
}


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not on PATH")


no_driver = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has an NVIDIA driver")


def made(name, arch="sm_90", **settings):
    device = Device("GPU", "gpu", "cuda", "nvidia", arch)
    return PROFILERS[name](
        PROFILERS[name].Settings(**settings), Context(device, metrics=frozenset(CATALOGUE))
    )


def said(argv):
    return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@pytest.fixture
def sample():
    """A report that comes with ncu, of one launch of `void Sobel<float>(...)`."""
    homes = Path(shutil.which("ncu")).resolve().parents
    found = (path for home in homes[:2] for path in home.glob("extras/samples/*/sobelFloat.ncu-rep"))
    return next(found, None) or pytest.skip("this ncu has no sample reports")


@needs("ncu")
@pytest.mark.parametrize("chip", CHIPS)
def test_ncu_knows_every_counter_that_we_request(chip):
    names = [
        name for name in made("ncu", f"sm_{CHIPS[chip]}").requested("counters") if "launch__" not in name
    ]
    bases = ",".join({name.partition(".")[0] for name in names})
    listing = said(["ncu", "--chip", chip, "--query-metrics-mode", "suffix", "--metrics", bases])
    assert len(names) > 25
    assert set(names) - set(re.findall(r"^\S+", listing, re.MULTILINE)) == set()


@needs("ncu")
@no_driver
@pytest.mark.parametrize(
    ("settings", "kernels"),
    [
        ({}, {}),
        ({"cache": "warm", "sections": ["SpeedOfLight", "Occupancy"], "launches": 25}, {"skip": 100}),
        (
            {"counters": ["regex:^lts__t_sectors$"], "args": "--target-processes application-only"},
            {"nvtx": "step"},
        ),
        ({"launches": "all"}, {"include": ["ns::a<16>", "b$"], "exclude": "c", "nvtx": "lib:a/b[0]"}),
    ],
)
def test_ncu_accepts_our_command_and_its_missing_driver_gives_our_message(tmp_path, settings, kernels):
    tool, job = made("ncu", **settings), Job(["true", "-x"], "counters", tmp_path, KernelChoice(**kernels))
    job = replace(job, traced=(), own_range="profcollect")
    output = said(tool.commands(job)[0].argv)
    errors = re.findall("==ERROR== (.{20})", output)
    assert sorted(errors) == ["Nsight Compute faile", "The application retu"]
    failure = tool.explain(job, output)
    assert "No NVIDIA driver was found" in str(failure) and failure.lasting


@needs("ncu")
def test_a_real_report_is_imported_with_all_its_digits(tmp_path, sample):
    folder = tmp_path / "100%p"
    folder.mkdir()
    shutil.copy(sample, folder / "report.ncu-rep")
    tool, job = made("ncu", "sm_86"), Job(["true"], "counters", folder, KernelChoice())
    assert re.match(r"20\d\d\.", tool.probe())
    for invocation in tool.commands(job)[1:]:
        subprocess.run(invocation.argv, check=True)
    (kernel,) = tool.read(job, "").kernels
    assert (kernel.short_name, kernel.grid, kernel.metrics["duration_ns"]) == ("Sobel", (64, 64, 1), 31872)
    assert kernel.metrics["achieved_occupancy"] == pytest.approx(0.83835971, abs=1e-9)
    assert isinstance(kernel.metrics["dram_read_bytes"], int)


@needs("ncu")
@pytest.mark.parametrize(
    ("kernels", "is_kept"),
    [
        ({"skip": 120}, True),
        ({"include": [name_pattern("Sobel"), "ns::other"]}, True),
        ({"include": name_pattern("Sob")}, False),
        ({"exclude": ["ns::other", COLLECTIVE.pattern]}, True),
        ({"include": "Sobel", "exclude": "<float>"}, False),
    ],
)
def test_ncu_reads_our_filters_as_we_mean_them(sample, kernels, is_kept):
    filters = launch_filters(KernelChoice(**kernels), 3)
    output = said(
        ["ncu", "--import", sample, "--page", "raw", "--metrics", "gpu__time_duration.sum", *filters]
    )
    assert ("Sobel" in output, "==ERROR==" in output) == (is_kept, False)


@needs("ncu")
def test_a_renames_file_in_the_home_folder_does_not_change_parsed_names(project, monkeypatch, sample):
    monkeypatch.setenv("HOME", str(project.folder))
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    said(["ncu", "--import", sample, "--rename-kernels-export", "on"])
    (renames,) = project.folder.rglob("ncu-kernel-renames.yaml")
    renames.write_text(re.sub(r"Renamed:.*", "Renamed: other", renames.read_text()))
    assert "other" in said(["ncu", "--import", sample])
    assert parse(sample).records[0].short_name == "Sobel"


@needs("nvprof")
@no_driver
def test_nvprof_accepts_our_commands_and_its_silence_is_a_failure(lab):
    case = lab.case("{command: 'true', kernels: {skip: 1}, profilers: [nvprof]}")
    causes = {each.name: each.cause for each in case.passes}
    assert case.status == "failed"
    assert "No NVIDIA driver was found" in causes["nvprof-trace"]
    assert "driver" in causes["nvprof-counters"] and "option" not in causes["nvprof-counters"]


@needs("nsys")
@pytest.mark.skipif(not find_spec("nvtx"), reason="the nvtx package is not installed")
@pytest.mark.parametrize("results", ["results", "100%p"])
def test_nsys_traces_an_nvtx_program_whose_lack_of_kernels_is_a_failure(lab, results):
    lab.results = lab.folder / results
    lab.project.write("marked.py", "import nvtx, sys\nwith nvtx.annotate(sys.argv[1]): print('done')")
    case = lab.case("{command: '{python} marked.py \"a $step\"', profilers: [nsys]}")
    assert case.status == "failed"
    assert "saw no kernel" in case.cause and "NVTX ranges: a $step" in case.cause
    assert results != "results" or ("done" in case.output and "%" not in case.output)
    (export,) = lab.results.glob("*/*/passes/*/*/nsys/report.sqlite")
    with closing(sqlite3.connect(export)) as database:
        assert database.execute("SELECT COUNT(*) FROM NVTX_EVENTS WHERE eventType = 59").fetchone() == (1,)


@needs("nsys")
def test_a_timeout_under_nsys_leaves_no_process(lab):
    marker = f"left-by-{lab.folder}"
    # It hangs only under nsys, and leaves its process group, as nsys's own agent does.
    lab.project.write(
        "hang.py",
        """
        import os, time
        if any(name.startswith(("NSYS", "QUADD")) for name in os.environ):
            os.fork() or os.setsid()
            time.sleep(600)
        """,
    )
    lab.setenv(LAB_MARKER=marker)
    case = lab.case(f"{{command: {sys.executable} -S hang.py, timeout: 5, profilers: [nsys]}}")
    assert (case.status, case.cause.partition(":")[0]) == ("timeout", "nsys")
    living = [
        process.info
        for process in psutil.process_iter(["environ", "cmdline", "status"])
        if (process.info["environ"] or {}).get("LAB_MARKER") == marker and process.info["status"] != "zombie"
    ]
    assert [process["cmdline"] for process in living] == []


@needs("ncu")
@no_driver
def test_ncu_accepts_the_commands_that_count_and_print_source_lines(tmp_path, sample):
    profiler = made("ncu")
    profiler.probe()
    job = Job(["true"], "counters", tmp_path, KernelChoice(include=[name_pattern("Sobel")]))
    collect, page = profiler.source_commands(job)
    errors = re.findall("==ERROR== (.{20})", said(collect.argv))
    assert sorted(errors) == ["Nsight Compute faile", "The application retu"]  # for want of a driver
    shutil.copy(sample, tmp_path / "source.ncu-rep")
    subprocess.run(page.argv, check=True)
    (kernel,) = profiler.with_source_lines(job, list(parse(sample).summary()))
    assert max((line.counters.get("excess_sectors", 0), line.line) for line in kernel.lines) == (
        1_270_788,
        78,
    )
