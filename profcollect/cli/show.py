"""`profcollect show`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from profcollect.cli.options import RESULTS, Results
from profcollect.errors import ProfcollectError

if TYPE_CHECKING:
    from profcollect.model import CaseData, RunData

_STATUS = "status"


def show(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN] [K=V|ID]...", help="A run (the newest by default), then a case's parameters or id."
        ),
    ] = None,
    results: Results = RESULTS,
    only: Annotated[list[str] | None, typer.Option("--only", metavar="K=V", help="The same as K=V.")] = None,
) -> None:
    """Show one case: each metric's source, the samples, the commands and their output.

    Where several cases match, they are listed.

    \b
      profcollect show algorithm=tiled block=16 width=128
      profcollect show status=failed
    """
    import re

    from profcollect.api import load
    from profcollect.cli.output import columns
    from profcollect.model import Status
    from profcollect.spec.selection import known_values, parse_filter
    from profcollect.spec.values import show_case
    from profcollect.text import printable

    pairs = [word for word in words or () if "=" in word and not Path(word).exists()]
    ids = [word for word in words or () if re.fullmatch(r"([\w-]+/)?[0-9a-f]{12}", word)]
    runs = [word for word in words or () if word not in (*pairs, *ids)]
    if len(runs) > 1:
        raise ProfcollectError(f"'{runs[1]}' is not K=V, and one run is already named")
    run = load(runs[0] if runs else None, results=results)
    data = run.data
    described = [{_STATUS: case.status, **case.params, "target": case.target} for case in data.cases]
    known = known_values([*described, *({_STATUS: status} for status in get_args(Status))])
    wanted = parse_filter([*pairs, *(only or ())], known, flag="show")
    cases = [
        case
        for case, values in zip(data.cases, described, strict=True)
        if wanted.keeps(values) and case.id in (ids or [case.id])
    ]
    if not cases:
        if ids or wanted.wanted.keys() != {_STATUS}:
            raise ProfcollectError(f"no measured case of {run.folder} matches")
        typer.echo(f"no case of {run.folder} has that status", err=True)
        return
    if len(cases) == 1:
        folder = run.folder / "commits" / cases[0].id.partition("/")[0] if data.history else run.folder
        print(printable("\n".join(_lines(cases[0], data, folder))))
        return
    print(columns([[case.id, case.status, show_case(case.target, case.params)] for case in cases]))
    typer.echo(f"{len(cases)} cases match; give an id or more K=V to see one", err=True)


def _lines(case: "CaseData", data: "RunData", folder: Path) -> Iterator[str]:
    import shlex
    import textwrap

    from profcollect.analysis.figures import SAY_ITERATIONS
    from profcollect.cli.output import columns
    from profcollect.reports.status import all_warnings, repeat_command
    from profcollect.spec.values import show_case
    from profcollect.text import joined, one_line, withheld_lines

    yield show_case(case.target, case.params)
    overview = [
        ["case", case.id],
        ["run", str(folder)],
        ["status", f"{case.status}: {case.cause}" if case.cause else case.status],
    ]
    if case.device:
        details = filter(
            None,
            (case.device.kind.upper(), case.device.runtime, case.device_id and f"device {case.device_id}"),
        )
        overview.append(["device", f"{case.device.name} ({', '.join(details)})"])
    overview += [["warning", warning] for warning in all_warnings(case)]
    for finding in case.findings:
        overview.append(["finding", str(finding)])
        overview += [["", joined(": ", *texts)] for texts in finding.line_texts()]
    if command := repeat_command(data, case):
        overview.append(["repeat", command])
    yield columns(overview, "  ")
    if case.metrics:
        yield "\nMetrics"
        yield columns([_metric(case, name, data) for name in case.metrics], "  ")
    if case.withheld:
        yield "\nLeft out, since they would be wrong"
        yield from (f"  {one_line(line)}" for line in withheld_lines([case.withheld]))
    if case.needs_iterations:
        yield f"  To get them, {SAY_ITERATIONS}."
    if samples := [
        [name, " ".join(f"{value:.7g}" for value in values)] for name, values in case.samples.items()
    ]:
        yield "\nSamples, one per process"
        yield columns(samples, "  ")
    if len(case.shares) > 1:
        yield "\nShares of the kernel time"
        yield columns([[f"{share:.1%}", name] for name, share in case.shares.items()], "  ")
    if case.kernels:
        yield "\nKernels, per launch"
    for kernel in case.kernels:
        yield f"  {kernel.kernel}"
        figures = " ".join(f"{name}={value:.7g}" for name, value in kernel.metrics.items())
        yield textwrap.fill(figures, 100, initial_indent="    ", subsequent_indent="    ")
    for result in case.passes:
        yield f"\nPass {result.name}: {result.status}" + (f": {result.cause}" if result.cause else "")
        yield from (f"  $ {shlex.join(command)}" for command in result.commands)
        yield from (f"  | {line}" for line in result.output.splitlines())
        if result.log:
            yield f"  log: {folder / result.log}"


def _metric(case: "CaseData", name: str, data: "RunData") -> list[str]:
    labels = ["simulated"] * (name in case.simulated) + ["estimate"] * (name in case.estimates)
    source = case.sources.get(name, "") + (f" [{', '.join(labels)}]" if labels else "")
    if (interval := case.intervals.get(name)) and interval[0] < interval[1]:
        source += f"; 95% interval {interval[0]:.4g} to {interval[1]:.4g}"
    return [name, f"{case.metrics[name]:.10g} {data.metric(name).unit}".strip(), source]
