"""A program's saved output, read through a spec's `capture` and `validate` as if it had just run."""

from pathlib import Path

from profcollect.model import Case, Pass, Status
from profcollect.parsers.source import open_source
from profcollect.runner.capture import Captured, describe
from profcollect.runner.rows import MAX_BYTES, RowReader
from profcollect.spec.fields import fill_patterns
from profcollect.spec.formulas import Scope
from profcollect.spec.keys import Rows, Target, metric_name
from profcollect.text import ESCAPE_SEQUENCE


def read_text(path: Path) -> str:
    """Raises ValueError or ParseError."""
    data = bytearray()
    with open_source(path, str(path)) as source:
        for chunk in source.utf8(2**20):
            data += chunk
            if len(data) > MAX_BYTES:
                raise ValueError(f"it has more than {MAX_BYTES:,} bytes")
        if source.truncated:
            raise ValueError("the gzip archive is truncated")
    return ESCAPE_SEQUENCE.sub("", data.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")


def read_output(text: str, case: Case, target: Target, scope: Scope, *, is_benchmark: bool) -> Pass:
    """One timed process. A benchmark library's JSON needs no `capture`. Raises ValueError or LineError."""
    result = Pass("pass", case.id, "time", "time")
    names = {*case.params, "target"}
    values = {} if is_benchmark or not target.capture else target.capture.values
    captures = {name: fill_patterns(capture, names, scope) for name, capture in values.items()}
    captured = Captured(captures)
    for watch in captured.watches:
        for match in watch.regex.finditer(text):
            watch.on_match(match)
    rows = target.rows or (Rows() if is_benchmark else None)
    limits = (
        {name: bound.number(scope) for name, bound in target.validation.max.items()}
        if target.validation
        else {}
    )
    result.bounds = {
        name: limit for name, limit in limits.items() if rows and metric_name(name) in rows.columns
    }
    if not is_benchmark and (fault := _fault(text, target, scope, names, captured, limits)):
        result.status, result.cause = fault
        return result
    for name, capture in captures.items():
        if found := captured.read(name, is_bounded=name in map(metric_name, limits)):
            result.metrics[name], result.sources[name] = found.value, found.source
            result.estimates |= {name: found.estimate} if found.estimate else {}
        elif not capture.optional or name in map(metric_name, limits):
            raise ValueError(f"the capture of {name} found nothing: no output matches {describe(capture)}")
    if result.metrics.get("duration_ns", 1) <= 0:
        raise ValueError("the time reported is zero or less")
    if rows:
        reader = RowReader(
            fill_patterns(rows, names, scope), case.params, target.formula_names, result.warnings
        )
        result.rows = reader.read(text)
    return result


def _fault(
    text: str, target: Target, scope: Scope, names: set[str], captured: Captured, limits: dict[str, float]
) -> tuple[Status, str] | None:
    declined = target.unsupported and fill_patterns(target.unsupported, names, scope).regex
    if declined and (said := declined.search(text)):
        return "unsupported", f"declined by the program: {said[0].strip()[:200]}"
    validation = target.validation
    # With a `command`, the regex is for that command's output.
    right = validation and not validation.command and fill_patterns(validation, names, scope).regex
    if right and not right.search(text):
        return "invalid", f"the output does not match '{right.pattern}'"
    for name, limit in limits.items():
        if (value := captured.worst(metric_name(name))) is not None and not abs(value) <= limit:
            return "invalid", f"{name} is {value:g}, and may be at most {limit:g}"
    return None
