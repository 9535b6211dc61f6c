"""Expanding a target into its cases."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from profcollect.model import Case, Value
from profcollect.spec import grid
from profcollect.spec.formulas import Lookup, Scope, with_dependencies
from profcollect.spec.kernel import python_arguments
from profcollect.spec.keys import Target
from profcollect.spec.limits import MAX_CASES
from profcollect.spec.load import Spec
from profcollect.spec.problems import LineError


def digest(*parts: object) -> str:
    """A short, stable hash of plain data. Stored runs hold these, so it must never change."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def case_id(target: str, axes: Mapping[str, Value]) -> str:
    return digest(target, sorted(axes.items()))[:12]


def expand(spec: Spec, name: str, built_in: Lookup, room: int = MAX_CASES) -> list[Case]:
    """A target's cases in grid order. Raises LineError, before expanding, if there are more than `room`."""
    target = spec.targets[name]
    root = Scope({}, target.let, built_in)
    if any(total > room for total in accumulate(grid.count(axes, root) for axes in target.grid)):
        raise LineError(spec.line(name, "grid"), f"grid: more than {MAX_CASES:,} cases; split the study")
    read = _names_read(target, spec.folder)
    deciding = None if read is None else _deciding_names(target, read)
    program = _program_digest(target)
    shown = sorted({*target.axes, *target.let} if read is None else read)
    cases: dict[str, Case] = {}
    first_with: dict[str, str] = {}
    for axes, point in _points(target, root):
        identity = case_id(name, axes)
        if identity in cases or not all(condition.holds(point) for condition in target.where):
            continue
        case = cases[identity] = Case(identity, name, axes | {key: point[key] for key in target.let})
        case.settings = digest(program, [case.params.get(key) for key in shown])[:8]
        if deciding is not None:
            first = first_with.setdefault(ascii([case.params.get(key) for key in deciding]), identity)
            case.same_as = first if first != identity else None
    return list(cases.values())


def _points(target: Target, root: Scope) -> Iterator[tuple[dict[str, Any], Scope]]:
    for axes in target.grid:
        names = grid.parameters(axes)
        for point in grid.points(axes, root):
            yield {name: point[name] for name in names}, point


def written_keys(data: object) -> object:
    """A model as plain data for a digest.

    Defaults are left out, so that a key added by a later version changes no digest. So are `label` and
    `better`, which affect only reports.
    """
    if isinstance(data, BaseModel):
        data = data.model_dump(exclude_unset=True)
    if not isinstance(data, dict):
        return data
    return {
        key: written_keys(value)
        for key, value in sorted(data.items())
        if not (key in ("label", "better") and isinstance(value, str))
    }


def _program_digest(target: Target) -> str:
    steps = [
        part and part.model_dump(include={"steps"}) for part in (target.command, target.build, target.setup)
    ]
    texts = [part and part.text for part in (target.function, target.cwd)]
    models = [target.kernel, target.capture, target.validation, target.unsupported, target.kernels]
    env = sorted((name, value.text) for name, value in target.env.items())
    return digest(steps, texts, env, [written_keys(model) for model in models])


def _names_read(target: Target, folder: Path) -> frozenset[str] | None:
    """The parameters that reach the program; None where Python code may read any."""
    kernel = target.kernel
    code = target.function.text if target.function else kernel and kernel.reference
    taken = python_arguments(code, folder) if isinstance(code, str) else frozenset()
    if taken is None:
        return None
    return target.program_names | taken


def _deciding_names(target: Target, direct: frozenset[str]) -> list[str] | None:
    """The parameters that tell one measurement from another; None where that is every axis.

    Only an axis that reaches the program through a `let` alone can make two cases equal. An axis that
    reaches nothing is a label, such as a trial number, and keeps its cases apart.
    """
    indirect = with_dependencies(direct, target.let).intersection(target.axes) - direct
    if not indirect:
        return None
    return [name for name in target.axes if name not in indirect] + sorted(direct.intersection(target.let))
