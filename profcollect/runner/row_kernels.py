"""Sharing out a profiled program's launches among the rows of its table."""

from collections.abc import Callable, Iterable, Mapping

from profcollect.model import Pass, Row
from profcollect.profilers.base import listed
from profcollect.spec.formulas import Scope
from profcollect.spec.keys import Target
from profcollect.spec.profiling import KernelChoice
from profcollect.spec.values import show_params


def row_choices(rows: Iterable[Row], target: Target, scope: Scope) -> dict[str, KernelChoice]:
    """`kernels` for each row, by its parameters. Raises ValueError or LineError."""
    return {
        show_params(row.params): target.kernel_choice(scope.including(row.params))
        for row in rows
        if row.status == "ok"
    }


def row_parts(
    whole: Pass, choices: Mapping[str, KernelChoice], read: Callable[[Pass, KernelChoice], None]
) -> dict[str, Pass]:
    """A pass for each row, which `read` fills in. Launches that two rows select count for neither."""
    parts, owners = {}, dict[object, list[str]]()
    for key, choice in choices.items():
        parts[key] = part = Pass("pass", whole.case, whole.name, whole.role, whole.index)
        read(part, choice)
        for record in part.kernels:
            owners.setdefault((record.kernel, choice.blocks), []).append(key)
    for key, part in parts.items():
        shared = (
            (record.name, other)
            for record in part.kernels
            for other in owners[record.kernel, choices[key].blocks]
            if other != key
        )
        if clash := next(shared, None):
            part.cause = (
                f"the row {clash[1]} selects {clash[0]} too, so neither gets its figures; "
                "tell them apart with `kernels.include` or `kernels.grid`"
            )
        elif not part.kernels:
            part.cause = (
                f"no launch matches this row's `kernels`; it saw {listed([k.kernel for k in whole.kernels])}"
            )
        if part.cause:
            part.status, part.warnings = "skipped", [f"{whole.name}: {part.cause}"]
            part.kernels, part.busy, part.operators = [], None, []
    return parts
