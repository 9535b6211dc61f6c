"""`profcollect compare`: what changed between two runs, and a gate for CI."""

import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from profcollect.cli.options import CHART_KINDS, RESULTS, Iterations, Results
from profcollect.errors import ProfcollectError

if TYPE_CHECKING:
    from profcollect.analysis.comparison import Comparison
    from profcollect.model import RunData

_STATUS = {None: 0, "passed": 0, "failed": 1, "undecided": 2}
_MOST_EARLIER_RUNS = 8


def _chart_file(path: Path | None) -> Path | None:
    if path and path.suffix.lower()[1:] not in CHART_KINDS:
        raise ProfcollectError(f"--chart: {path} must end in .svg, .png or .json")
    return path


MetricName = Annotated[
    str | None, typer.Option("--metric", metavar="NAME", help="The metric to compare, in place of the time.")
]
Chart = Annotated[
    Path | None,
    typer.Option(
        "--chart", metavar="FILE", callback=_chart_file, help="Also draw the changes: .svg, .png or .json."
    ),
]


class Format(StrEnum):
    table = "table"
    md = "md"
    json = "json"


def compare(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="A run's folder or label, or a file that `import` reads.")
    ],
    new: Annotated[
        str | None, typer.Argument(metavar="NEW", help="Like BASE. Leave it out to compare parts of BASE.")
    ] = None,
    results: Results = RESULTS,
    fail_on_slowdown: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit 0 if every case is shown to be at most PERCENT worse, 1 if one is worse than that "
            "or no longer ok, and 2 if the runs cannot tell.",
        ),
    ] = None,
    metric: MetricName = None,
    tolerance: Annotated[
        str,
        typer.Option(metavar="PERCENT", help="Call a case `same` if its change is shown to be within this."),
    ] = "5",
    base_only: Annotated[
        list[str] | None, typer.Option("--base", metavar="K=V", help="Use only these cases of BASE.")
    ] = None,
    new_only: Annotated[
        list[str] | None, typer.Option("--new", metavar="K=V", help="Use only these cases of NEW.")
    ] = None,
    output_format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
    chart: Chart = None,
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this spec's formulas for both runs.")
    ] = None,
    iterations: Iterations = None,
) -> None:
    """Say which cases got faster or slower, and which counters changed. It runs no program.

    \b
      profcollect compare main branch --fail-on-slowdown 5 --format md
      profcollect compare main branch --metric global_loads --fail-on-slowdown 0
      profcollect compare both --base target=old --new target=new
      profcollect compare before.ncu-rep after.ncu-rep
      profcollect compare eager.json compiled.json --iterations 10
    """
    limit = None if fail_on_slowdown is None else fraction(fail_on_slowdown, "--fail-on-slowdown")
    same_within = fraction(tolerance, "--tolerance")
    if new is None and not (base_only and new_only):
        raise ProfcollectError("give NEW, or choose two parts of one run with --base K=V and --new K=V")

    from profcollect.analysis.comparison import Side, compare_runs
    from profcollect.cli.output import warn

    before, before_folder = _read(base, results, spec, iterations)
    after, after_folder = (before, None) if new is None else _read(new, results, spec, iterations)
    if before_folder and before_folder == after_folder:
        if base_only == new_only:
            warn(f"BASE and NEW are the same run, {before_folder}")
        after = before
    base_name, new_name = _names(base, new) if new else ("", "")
    comparison = compare_runs(
        Side(before, base_name, base_only or ()),
        Side(after, new_name, new_only or ()),
        metric=metric,
        limit=limit,
        tolerance=same_within,
        earlier=_earlier_runs(before_folder, after_folder, iterations)
        if before_folder and after_folder
        else (),
    )
    present(comparison, output_format, chart)


def present(comparison: "Comparison", output_format: Format, chart: Path | None) -> NoReturn:
    _print(comparison, output_format)
    if chart:
        _draw(comparison, chart)
    raise typer.Exit(_STATUS[comparison.outcome])


def _earlier_runs(base: Path, new: Path, iterations: str | None) -> "list[RunData]":
    """The base and the runs like it before it, which show how much unchanged code varies."""
    from profcollect.api import runs_like

    return [
        run.data
        for run in runs_like(base, _MOST_EARLIER_RUNS, same_label=True, iterations=iterations)
        if run.folder.resolve() != new
    ]


def fraction(text: str, flag: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise ProfcollectError(f"{flag}: '{text}' is not a percentage of 0 or more, such as 5")
    return percent / 100


def _names(base: str, new: str) -> tuple[str, str]:
    """Names for the two sides. Paths are shortened to their last parts if those differ."""
    one, other = Path(base), Path(new)
    if one.name and other.name and one.name != other.name and one.exists() and other.exists():
        return one.name, other.name
    return base, new


def _read(
    name: str, results: Path, spec: Path | None, iterations: str | None
) -> "tuple[RunData, Path | None]":
    """A run's data and its folder. A profiler's file is imported into a folder that is not kept."""
    from profcollect.api import load
    from profcollect.results.folder import list_runs

    # A label such as `main` may also be the name of a file or a folder here. The label wins.
    path = Path(name)
    holds_runs = path.is_dir() and any(any(path.glob(f"{'*/' * depth}manifest.json")) for depth in range(3))
    names = (
        known
        for run in list_runs(results)
        for known in (run.label, run.folder.path.parent.name * path.is_dir())
    )
    if not path.exists() or holds_runs or (path / "attempts").exists() or name in names:
        run = load(name, results=results, spec=spec, iterations=iterations)
        return run.data, run.folder.resolve()
    from tempfile import TemporaryDirectory

    from profcollect.importing import import_files

    with TemporaryDirectory() as scratch:
        return import_files([name], spec=spec, results=scratch, iterations=iterations).data, None


def _print(comparison: "Comparison", output_format: Format) -> None:
    from profcollect.cli.output import print_document, tell, terminal, warn
    from profcollect.reports import comparison as text
    from profcollect.reports.gate import gate_lines

    if output_format is Format.table:
        with terminal() as console:
            text.print_comparison(console, comparison)
    else:
        render = text.comparison_json if output_format is Format.json else text.comparison_markdown
        print_document(render(comparison))
    for line in text.warnings(comparison):
        warn(line)
    if output_format is not Format.table:
        # Stdout is probably redirected, and a CI log must still say why the job failed.
        for line in gate_lines(comparison):
            tell(line)


def _draw(comparison: "Comparison", path: Path) -> None:
    from profcollect.atomic import replace_files
    from profcollect.cli.output import tell, warn
    from profcollect.reports.chart_drawing import chart_files
    from profcollect.reports.comparison_chart import draw_comparison

    chart = draw_comparison(comparison)
    charts = {} if chart is None else {"changes": chart.to_dict(validate=False)}
    files, failure = chart_files(charts, [path.suffix.lower()[1:]])
    if not files:
        warn(f"{path} is not written, since {failure or 'no case has a change to draw'}")
        path.unlink(missing_ok=True)  # an earlier chart could be mistaken for this one
        return
    (content,) = files.values()
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_files({path: content})
    tell(f"Wrote {path}")
