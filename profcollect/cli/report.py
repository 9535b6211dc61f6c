"""`profcollect report`: tables, charts and exports of saved runs."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from profcollect.cli.options import CHART_KINDS, RESULTS, Iterations, Results
from profcollect.errors import ProfcollectError

if TYPE_CHECKING:
    from profcollect.api import Run
    from profcollect.model import RunData
    from profcollect.reports.report import Report


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    md = "md"
    latex = "latex"
    html = "html"
    parquet = "parquet"
    bencher = "bencher"
    action = "github-action-benchmark"


# The file that each format adds to the report folder, which always has the page and the CSV.
_FILES = {Format.json: "report.json", Format.md: "report.md", Format.latex: "report.tex"}


MAX_HISTORY = 50


class Best(StrEnum):
    json = "json"
    flags = "flags"


def report(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RUN", help="Run folders or labels; the newest run by default. Several are overlaid."
        ),
    ] = None,
    results: Results = RESULTS,
    summary: Annotated[
        bool, typer.Option("--summary", help="Only compare the cases at the largest size that they share.")
    ] = False,
    output_format: Annotated[
        Format, typer.Option("--format", help="The output format. parquet is written to the report folder.")
    ] = Format.table,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The report folder; by default report/ in the run's folder. "
            "With --summary or --format, files are written only if this is given.",
        ),
    ] = None,
    charts: Annotated[
        str, typer.Option(metavar="KINDS", help="Chart files: any of svg, png and json (Vega-Lite), or none.")
    ] = "svg",
    spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use this spec's formulas and `report` key, not the saved ones."),
    ] = None,
    iterations: Iterations = None,
    best: Annotated[
        Best | None, typer.Option(help="Print only the best configuration, as JSON or as -D flags.")
    ] = None,
    history: Annotated[
        bool,
        typer.Option("--history", help=f"Show each case over the last {MAX_HISTORY} runs of RUN's spec."),
    ] = False,
) -> None:
    """Print a run's tables, and write them with its charts and an HTML page.

    \b
      profcollect report --summary
      profcollect report --format md > report.md
      profcollect report h100 mi300x --out both --charts svg,png
      profcollect report --spec edited.yaml
      profcollect report --best flags
      profcollect report --history
    """
    kinds = _chart_kinds(charts)

    from profcollect.api import load
    from profcollect.cli.output import warn
    from profcollect.reports.report import Report
    from profcollect.reports.status import case_warnings, measurement_warning_lines
    from profcollect.text import slug

    wanted: list[str | None] = [*runs] if runs else [None]
    loaded = [load(run, results=results, spec=spec, iterations=iterations) for run in wanted]
    content = Report(_data(loaded, history, spec, iterations), loaded[0].settings)
    if best:
        _print_best(content, loaded, best)
        return
    extra = _print(content, output_format, summary)
    writes_files = out or output_format is Format.parquet or (output_format is Format.table and not summary)
    unreliable = measurement_warning_lines(content.data, condensed=summary)
    if writes_files:
        content.tables()  # adds a warning for each entry of `report` that comes out empty
    for line in (*content.warnings, *unreliable, *case_warnings(content.data, 1 if summary else 5)):
        warn(line)
    if writes_files:
        # An overlay must not replace the first run's own report.
        default = loaded[0].folder / (
            "report" if content.data is loaded[0].data else f"report-{slug(content.data.id)}"
        )
        _write(content, out, default, kinds, extra)


def _data(runs: "list[Run]", history: bool, spec: Path | None, iterations: str | None) -> "RunData":
    if len(runs) == 1 and not history:
        return runs[0].data
    from profcollect.analysis.history import history_of_runs, overlay
    from profcollect.api import runs_like

    if not history:
        return overlay([run.data for run in runs])
    if len(runs) == 1:
        runs = runs_like(runs[0].folder, MAX_HISTORY, spec=spec, iterations=iterations) or runs
    if len(runs) == 1 and runs[0].data.history:  # the spec has only runs of several commits
        return runs[0].data
    return history_of_runs(sorted((run.data for run in runs), key=lambda data: data.started))


def _print_best(content: "Report", runs: "list[Run]", form: Best) -> None:
    from profcollect.cli.output import print_document, warn
    from profcollect.reports.leaderboard import winners_flags, winners_json

    if len(runs) > 1:
        raise ProfcollectError("--best takes one run")
    boards = [board for board in content.find_leaderboards(always=True) if board.ranking.is_fair]
    if not boards:
        raise ProfcollectError("--best: no case is ok and has a figure that can be ranked")
    for line in content.warnings:
        warn(line)
    defines = [runs[0].defines(board.winner, board.tuned) for board in boards]
    print_document((winners_json if form is Best.json else winners_flags)(boards, defines))


def _chart_kinds(option: str) -> list[str]:
    kinds = list(dict.fromkeys(kind.strip().lower() for kind in option.split(",")))
    if kinds == ["none"]:
        return []
    if unknown := [kind for kind in kinds if kind not in CHART_KINDS]:
        raise ProfcollectError(
            f"--charts: {unknown[0]!r} is not one of {', '.join(CHART_KINDS)}, or none alone"
        )
    return kinds


def _print(content: "Report", output_format: Format, summary: bool) -> dict[str, bytes]:
    """Prints the report. Returns the file, if any, that this format adds to the report folder."""
    from profcollect.cli.output import print_document, terminal, warn
    from profcollect.reports import exports, printing
    from profcollect.text import utf8

    cases = content.summary.cases if summary and content.summary.cases else content.data.cases
    match output_format:
        case Format.table:
            with terminal() as console:
                printing.print_report(console, content, summary=summary)
            return {}
        case Format.parquet:
            return {"cases.parquet": exports.parquet_bytes(content.data, cases)}
        case Format.json:
            text = exports.json_text(content, cases)
        case Format.csv:
            text = exports.tidy_csv(content.data, cases)
        case Format.bencher | Format.action:
            from profcollect.reports.history import action_json, bencher_json

            text = (bencher_json if output_format is Format.bencher else action_json)(
                content.data, content.choice
            )
        case Format.md:
            text = printing.markdown_report(content, summary=summary)
        case Format.latex:
            text = printing.latex_report(content, summary=summary)
        case Format.html:
            from profcollect.reports.page import page_charts, render_page

            text, failure = render_page(content, page_charts(content))
            if failure:
                warn(f"the page has no charts, since {failure}")
    print_document(text)
    return {_FILES[output_format]: utf8(text)} if output_format in _FILES else {}


def _write(
    content: "Report", out: Path | None, default: Path, kinds: list[str], extra: dict[str, bytes]
) -> None:
    from profcollect.cli.output import tell, warn
    from profcollect.errors import FolderError
    from profcollect.reports.folder import PAGE, refuse_link, write_report

    try:
        if out is None:
            refuse_link(default)
        written = write_report(content, out or default, kinds, extra)
    except FolderError as error:
        if out or extra:
            raise
        warn(str(error))  # the tables are already printed, and the user did not ask for files
        return
    for line in written.warnings:
        warn(line)
    main_file = written.paths[next(iter(extra), PAGE)]
    tell(f"Wrote the report to {main_file.parent}; open {main_file}")
