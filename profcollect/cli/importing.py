"""`profcollect import`."""

from pathlib import Path
from typing import Annotated

import typer

from profcollect.cli.options import RESULTS, Iterations, Label, Results


def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, or folders of them.")],
    pattern: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A file name with {parameter} and * in it. May be repeated."),
    ] = None,
    spec: Annotated[
        str | None,
        typer.Option(
            "--spec",
            metavar="SPEC",
            help="A spec whose formulas, `capture` and `report` to use. It is not run.",
        ),
    ] = None,
    results: Results = RESULTS,
    label: Label = None,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, if a file is ambiguous.")
    ] = None,
    iterations: Iterations = None,
) -> None:
    """Make a run from profiles, benchmark JSON or logs. Files with the same parameters are merged.

    \b
      profcollect import out/*.csv --pattern '*_{algorithm}_{width}.csv' --spec matmul.yaml
    """
    from profcollect import importing
    from profcollect.cli.progress import conclusion, exit_status

    run = importing.import_files(
        paths,
        patterns=pattern or (),
        spec=spec,
        results=results,
        label=label,
        decimal=decimal,
        iterations=iterations,
    )
    warnings = [f"warning: {warning}" for warning in run.data.warnings]
    typer.echo("\n".join([f"Results: {run.folder}", *warnings, *conclusion(run.data, results)]), err=True)
    raise typer.Exit(exit_status(run.data))
