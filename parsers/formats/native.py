"""The vendors' own report files, converted in a temporary folder to something that we read."""

import csv
import os
import subprocess
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

from profcollect.parsers.errors import ParseError, ProfilerError
from profcollect.parsers.failures import explain_log
from profcollect.parsers.header import split
from profcollect.parsers.tools import find_tool

NCU_MAGIC = b"NVR\0"
NSYS_MAGIC = b"NVIDIA Tegra Profiler Report"


def _run(command: list[str | Path], folder: Path, output: Path, name: str) -> Path:
    # An empty working folder holds no config.ncu-cfg, and the C locale keeps numbers plain.
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    log = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode or not output.exists() or "Exportation error" in log:
        if output.suffix == ".csv" and output.exists():
            log += output.read_text(errors="replace")[:2000]
        cause, said = explain_log(log) or ("bad_report", log.strip()[-300:])
        raise ProfilerError(f"{name}: {Path(command[0]).name} could not read the report: {said}", cause)
    return output


def convert_nsys(report: Path, folder: Path, name: str) -> Path:
    nsys = find_tool("nsys")
    if nsys is None:
        raise ParseError(
            f"{name}: only nsys can read this report, and it was not found. Put it on PATH, or run "
            "`nsys export --type sqlite` where it is installed and parse the result."
        )
    output = folder / "report.sqlite"
    return _run([nsys, "export", "--type", "sqlite", "--output", output, report], folder, output, name)


def convert_ncu(report: Path, folder: Path, name: str) -> Path:
    """The raw page, by way of the `ncu-report` package, which does not round, or else of ncu."""
    output = folder / "report.csv"
    try:
        import ncu_report
    except ImportError:
        ncu = find_tool("ncu")
        if ncu is None:
            raise ParseError(
                f"{name}: reading this report takes ncu, which was not found. Put it on PATH, or "
                "`pip install ncu-report`, or parse the output of `ncu --import REPORT --csv --page raw`."
            ) from None
        command: list[str | Path] = [ncu, *_own_names(ncu), "--import", report, "--csv", "--page", "raw"]
        pages = {units: folder / f"{units}.csv" for units in ("base", "auto")}
        for units, page in pages.items():
            _run([*command, "--print-units", units, "--log-file", page], folder, page, name)
        write_most_exact(pages["base"], pages["auto"], output)
        return output
    try:
        _write_details(ncu_report.load_report(str(report)), output, name)
    except (RuntimeError, SystemError) as error:
        raise ProfilerError(f"{name}: ncu-report could not read the report: {error}", "bad_report") from None
    return output


def _own_names(ncu: Path) -> list[str]:
    """A file in the user's home would rename kernels, in the releases that can."""
    usage = subprocess.run([ncu, "--help"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return ["--rename-kernels", "off"] if b"--rename-kernels " in usage.stdout else []


def write_most_exact(base: Path, auto: Path, output: Path) -> None:
    """Base units round ratios to two decimals and scaled units round counts, so take the best of each."""
    with ExitStack() as stack:
        pages = [stack.enter_context(page.open(encoding="utf-8", errors="replace")) for page in (base, auto)]
        file = stack.enter_context(output.open("w", encoding="utf-8", newline=""))
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        unscaled: list[bool] = []
        for line, other_line in zip_longest(*pages, fillvalue=""):
            row, other = (split(text.rstrip("\n"), ",") or [] for text in (line, other_line))
            if not line.startswith('"') or not row or len(row) != len(other):
                file.write(line)
                continue
            if not row[0]:
                unscaled = [unit == other_unit for unit, other_unit in zip(row, other, strict=True)]
            elif len(row) == len(unscaled):
                row = [b if same else a for a, b, same in zip(row, other, unscaled, strict=True)]
            writer.writerow(row)


def _write_details(report: Any, output: Path, name: str) -> None:
    actions = [action for launches in report for action in launches]
    if not actions:
        message = "the report holds no kernel: it is empty, damaged, or newer than the ncu-report package"
        raise ProfilerError(f"{name}: {message}", "bad_report")
    with output.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(
            ["ID", "Push/Pop_Range:", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"]
        )
        for number, action in enumerate(actions):
            launch = [number, _ranges(action), action.name(action.NameBase_DEMANGLED)]
            for counter in action.metric_names():
                metric = action.metric_by_name(counter)
                value = metric.value()
                if value is not None and not counter.startswith(("breakdown:", "group:")):
                    # An exponent leaves no doubt that the point is a decimal one.
                    cell = f"{value:.17e}" if isinstance(value, float) else " ".join(str(value).split())
                    writer.writerow([*launch, counter, metric.unit(), cell])


def _ranges(action: Any) -> str:
    """The launch's NVTX ranges, spelt as in ncu's CSV."""
    state = action.nvtx_state()
    domains = [state.domain_by_id(domain) for domain in state.domains()] if state else []
    return " ".join(
        f'"{domain.name()}:{name}::::::"'
        for domain in domains
        for name in (*domain.start_end_ranges(), *domain.push_pop_ranges())
    )
