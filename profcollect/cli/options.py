"""Options, exit statuses and shell completions that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141
RESULTS = Path("results")
CHART_KINDS = ("svg", "png", "json")
Results = Annotated[Path, typer.Option("--results", metavar="DIR", help="The folder that holds the runs.")]
Label = Annotated[
    str | None, typer.Option("--label", metavar="NAME", help="A name by which to find the run later.")
]
Iterations = Annotated[
    str | None,
    typer.Option(
        "--iterations",
        metavar="N|launches",
        help="How many times the program repeated its work; `launches` counts each kernel once, at its mean.",
    ),
]


def study_names() -> list[str]:
    from profcollect.spec.load import studies

    return list(studies())


def spec_names(incomplete: str) -> list[str]:
    """Completions for SPEC. Given none, the shell offers file names."""
    if "/" in incomplete:
        return []
    own = (path.name for folder in (Path(), Path("targets")) for path in folder.glob("*.y*ml"))
    return sorted({*own, *(f"{name}.yaml" for name in study_names())})


def profiler_names() -> list[str]:
    from profcollect.profilers import PROFILERS

    return [*PROFILERS, "auto", "none"]
