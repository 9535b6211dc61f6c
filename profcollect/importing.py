"""Making a run out of existing profiler files, with parameters taken from the files' names."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from profcollect.analysis.edits import iterations_of, with_iterations
from profcollect.api import Run
from profcollect.errors import LineError, ProfcollectError
from profcollect.model import Case, Pass, Role, Value
from profcollect.parsers import ParseError, parse
from profcollect.parsers.model import Record
from profcollect.profilers.base import chosen_launches, listed
from profcollect.profilers.counting import TRACED_METRICS
from profcollect.results.folder import (
    FORMAT_VERSION,
    Manifest,
    Options,
    TargetInfo,
    check_label,
    check_storable,
    now,
    writing,
)
from profcollect.results.journal import Begin, Done
from profcollect.spec.checks import check_spec
from profcollect.spec.fields import names_in
from profcollect.spec.formulas import BuiltIns, Scope, with_dependencies
from profcollect.spec.load import Spec, locate, parse_spec, read_spec
from profcollect.spec.plan import case_id
from profcollect.spec.profiling import KernelChoice
from profcollect.spec.values import as_typed, names_as_text, parse_value, show_params
from profcollect.text import listing, suggest
from profcollect.version import __version__

# The built-in names that formulas can use. Of imported files, we know only that a GPU made them.
_FACTS: dict[str, Value] = {"gpu": True}
_PROFILERS = {"ncu", "nsys", "nvprof", "rocprof", "rocprofv2", "rocprofv3", "oclgrind"}
_ROUNDING = 1e-3  # how far a printed summary can be from its own trace
_WILDCARD = "*"
_MOST_FIELDS, _MOST_READINGS = 12, 200

Params = dict[str, Value]


@dataclass
class _File:
    """A profiler's file, read as one pass."""

    result: Pass
    path: Path
    is_summary: bool = False


def import_files(
    paths: str | Path | Iterable[str | Path],
    *,
    patterns: str | Sequence[str] = (),
    spec: str | Path | None = None,
    results: str | Path = "results",
    label: str | None = None,
    decimal: str | None = None,
    iterations: int | str | None = None,
) -> Run:
    """Store existing profiler files as a run, as `profcollect import` does. Nothing is executed.

    Files with the same parameters are one case, and a file that cannot be read makes its case `failed`.

    Args:
        paths: Profiler files, or folders of them.
        patterns: How file names give parameters, such as `ncu_{algorithm}_{width}.csv`.
        spec: A spec whose `work`, `metrics`, `baseline`, `kernels` and `report` apply to the files.
        results: The folder in which the run is stored.
        label: A name by which `load` and the commands can find the run.
        decimal: The files' decimal mark, `.` or `,`, where they do not show it.
        iterations: How often each file's program did its work: a number, a formula or `"launches"`.

    Raises:
        ProfcollectError: A path is missing, a name fits no pattern, or no file can be read.
    """
    check_label(label)
    paths = [paths] if isinstance(paths, str | Path) else paths
    patterns = [patterns] if isinstance(patterns, str) else patterns
    given = list({os.path.realpath(path): Path(path) for path in paths}.values())
    if missing := [str(path) for path in given if not path.exists()]:
        raise ProfcollectError(f"{', '.join(missing)}: no such file or folder")
    warnings: list[str] = []
    formulas = read_spec(locate(spec)) if spec else parse_spec("name: imported\n", Path("imported.yaml"))
    numbers = {name for target in formulas.targets.values() for name in target.formula_names}
    params = _parameters(given, [Pattern(text) for text in patterns], numbers, warnings)
    check_storable(formulas.file, *params, *warnings)
    formulas.known_params = list(
        {name: None for found in params.values() for name in found if name != "target"}
    )
    check_spec(formulas, to_run=False)
    formulas.check()
    options = Options(iterations=None if iterations is None else str(iterations))
    cases: dict[str, tuple[Case, list[_File]]] = {}
    for path, found in params.items():
        case = _case(formulas, path, found, options)
        try:
            choice = formulas.targets[case.target].kernel_choice({**case.params, "target": case.target})
        except ValueError as error:
            raise ProfcollectError(f"{path}: kernels: {error}") from None
        if file := _read(path, case, choice, decimal, warnings):
            cases.setdefault(case.id, (case, []))[1].append(file)
    for _, files in cases.values():
        _check_alike(files)
    if len(formulas.targets) > 1 and not any("target" in found for found in params.values()):
        first = next(iter(formulas.targets))
        warnings.append(f"the files are taken for the target '{first}'; {{target}} in --pattern would choose")
    every = [file.result for _, files in cases.values() for file in files]
    if not any(result.status == "ok" for result in every):
        raise ProfcollectError(
            "\n".join([result.cause for result in every] or warnings or ["no files to import"])
        )
    ordered = sorted(
        cases.values(), key=lambda pair: [(isinstance(v, str), v) for v in pair[0].params.values()]
    )
    passes = [(case, _passes(files)) for case, files in ordered]
    return _store(formulas, passes, Path(results), label, options, warnings)


def _case(spec: Spec, path: Path, params: Params, options: Options) -> Case:
    axes = dict(params)
    name = str(axes.pop("target", next(iter(spec.targets))))
    if name not in spec.targets and "targets" in spec.document.data:
        raise ProfcollectError(f"{path}: {spec.file} has no target '{name}'{suggest(name, spec.targets)}")
    target = spec.targets.setdefault(name, next(iter(spec.targets.values())))
    target = with_iterations(target, options.iterations)
    needed = with_dependencies(names_in([target.work, target.metrics, target.iterations]), target.let)
    if absent := sorted(needed.intersection(target.axes).difference(axes)):
        raise ProfcollectError(
            f"{path}: {spec.file} has formulas over {', '.join(absent)}, which --pattern does not give"
        )
    scope = Scope(axes, target.let, BuiltIns(name, _FACTS, {}, spec.first_mention))
    for key in target.let:
        with suppress(LineError):  # it may be for a command, and need parameters that the names lack
            scope[key]
    iterations_of(target, scope)  # to report a mistake in it before anything is stored
    return Case(case_id(name, axes), name, dict(scope))


def _read(
    path: Path, case: Case, choice: KernelChoice, decimal: str | None, warnings: list[str]
) -> _File | None:
    result = Pass("pass", case.id, "import", "counters", commands=[["profcollect", "import", str(path)]])
    try:
        profile = parse(path, decimal=decimal)
    except ParseError as error:
        result.status, result.cause = "failed", str(error)
        return _File(result, path)
    if not len(profile):
        warnings.append(f"{path}: left out, since it holds no kernel")
        return None
    try:
        chosen = chosen_launches(profile, choice)
    except ProfcollectError as error:
        result.status, result.cause = "failed", f"{path}: {error}"
        return _File(result, path)
    result.kernels, result.busy = list(chosen.summary()), chosen.busy()
    result.incomplete = "; ".join(profile.incomplete)
    result.name, result.warnings = profile.profiler, list(profile.warnings)
    result.role = "simulation" if profile.simulated else _role(profile.profiler, result.kernels)
    if result.role == "trace":
        result.metrics = {**profile.process_totals()}
    if not result.kernels:
        is_default = choice == KernelChoice()
        why = "it holds only the runtime's copies" if is_default else "no launch matches `kernels`"
        result.status, result.cause = "failed", f"{path}: {why}"
    elif result.role == "trace" and result.busy is None:
        result.status, result.cause = "failed", f"{path}: no launch has a valid time"
    return _File(result, path, "calls" in profile.records[0].metrics)


def _role(profiler: str, kernels: list[Record]) -> Role:
    counted = any(
        record.metrics.keys() - TRACED_METRICS or (record.raw and profiler != "nsys") for record in kernels
    )
    return "counters" if counted or profiler == "ncu" else "trace"


def _check_alike(files: list[_File]) -> None:
    """A case's files are merged or pooled, which is right only if they are of one program on one device."""
    first_of: dict[object, _File] = {}
    for file in (file for file in files if file.result.status == "ok"):
        first = first_of.setdefault((file.result.name, file.result.role), file)
        for what, describe in (("kernels", _functions), ("devices", _devices)):
            ours, theirs = describe(file), describe(first)
            if ours and theirs and ours != theirs:
                raise ProfcollectError(
                    f"{first.path} and {file.path} have the same parameters and different {what} "
                    f"({listed(sorted(ours ^ theirs))}); name what tells them apart in --pattern, "
                    "or choose the kernels with `kernels` in a --spec"
                )


def _functions(file: _File) -> set[str]:
    return {record.short_name for record in file.result.kernels}


def _devices(file: _File) -> set[str]:
    return {
        record.device for record in file.result.kernels if record.device and not record.device.isdecimal()
    }


def _passes(files: list[_File]) -> list[Pass]:
    """Files of one kind are repeats; files with different counters are different passes."""
    kinds: dict[object, list[Pass]] = {}
    traces = [file.result for file in files if not file.is_summary]
    for file in files:
        result = file.result
        if not (file.is_summary and any(_same_launches(result, trace) for trace in traces)):
            counters = frozenset(
                name for record in result.kernels for name in record.raw if result.role != "trace"
            )
            kinds.setdefault((result.name, result.role, result.status, counters), []).append(result)
    passes: list[Pass] = []
    for number, repeats in enumerate(kinds.values(), 1):
        is_taken = any(result.name == repeats[0].name for result in passes)
        for index, result in enumerate(repeats):
            result.name, result.index = f"{result.name}-{number}" if is_taken else result.name, index
        passes += repeats
    # Whoever made the files may have capped the counted launches, which a trace then corrects.
    for result in passes:
        result.capped = result.role == "counters" and any(other.role == "trace" for other in passes)
    return passes


def _same_launches(summary: Pass, trace: Pass) -> bool:
    def totals(result: Pass) -> tuple[float, float]:
        return sum(each.calls for each in result.kernels), sum(each.total_ns or 0 for each in result.kernels)

    (calls, time), (traced_calls, traced_time) = totals(summary), totals(trace)
    same_kind = (summary.name, summary.role) == (trace.name, "trace")
    return same_kind and calls == traced_calls and math.isclose(time, traced_time, rel_tol=_ROUNDING)


def _store(
    spec: Spec,
    cases: list[tuple[Case, list[Pass]]],
    results: Path,
    label: str | None,
    options: Options,
    warnings: list[str],
) -> Run:
    targets = {case.target: TargetInfo(facts=_FACTS) for case, _ in cases}
    for case, passes in cases:
        tools = {result.name.partition("-")[0] for result in passes if result.status == "ok"}
        targets[case.target].profilers = sorted(tools.union(targets[case.target].profilers))
    with writing(results, spec.name) as (folder, attempt):
        time = now()
        manifest = Manifest(FORMAT_VERSION, spec.name, str(spec.file), spec.text, time, time, attempt, label)
        manifest.imported, manifest.targets, manifest.warnings = True, targets, warnings
        manifest.tools, manifest.options = {"profcollect": __version__}, options
        with closing(folder.journal(attempt, "import")) as journal:
            for case, passes in cases:
                journal.append(Begin("begin", case.id, {}), *passes, Done("done", case.id))
        folder.save(manifest, [case for case, _ in cases])
    return Run(folder, manifest, spec)


class Pattern:
    """`{name}` is a parameter and `*` is anything. With slashes it covers the last folders of a path too."""

    def __init__(self, text: str) -> None:
        self.text = text
        pieces = re.split(r"(\{[^{}]*\}|\*)", text.removeprefix("./").rstrip("/"))
        self._literals, self._fields = pieces[::2], [piece.strip("{}") for piece in pieces[1::2]]
        self._depth = "".join(self._literals).count("/") + 1
        self.names = [name for name in self._fields if name != _WILDCARD]
        if re.search("[{}]", "".join(self._literals)) or not all(name.isidentifier() for name in self.names):
            raise ProfcollectError(
                f"--pattern {text}: write each parameter as one name in braces, like {{width}}"
            )
        if "" in self._literals[1:-1]:
            raise ProfcollectError(
                f"--pattern {text}: nothing marks where one field ends and the next starts"
            )
        if len(self._fields) > _MOST_FIELDS:
            raise ProfcollectError(f"--pattern {text}: more than {_MOST_FIELDS} fields")

    def readings(self, path: Path) -> list[Params]:
        """The parameters that the path can give. Of several splits, those with the most numbers are kept."""
        name = "/".join(path.absolute().parts[-self._depth :])
        names = (name, name.removesuffix(".gz"))
        splits = next(
            (found for text in names if (found := list(islice(self._splits(text, 0), _MOST_READINGS)))), []
        )
        readings = []
        for texts in splits:
            fields = [(name, parse_value(text)) for name, text in zip(self._fields, texts, strict=True)]
            params = {name: value for name, value in fields if name != _WILDCARD}
            if all(params.get(name, value) == value for name, value in fields):
                # Among equals, a wildcard takes as little as it can.
                wild = sum(
                    len(text) for name, text in zip(self._fields, texts, strict=True) if name == _WILDCARD
                )
                readings.append(((-sum(map(_is_number, params.values())), wild), params))
        best = min((rank for rank, _ in readings), default=None)
        return list({show_params(params): params for rank, params in readings if rank == best}.values())

    def _splits(self, text: str, index: int) -> Iterator[tuple[str, ...]]:
        literal = self._literals[index]
        if not text.startswith(literal):
            return
        text = text.removeprefix(literal)
        if index == len(self._fields):
            yield from [()] * (not text)
            return
        if not text.endswith(self._literals[-1]):
            return
        for end in range(self._fields[index] != _WILDCARD, len(text.partition("/")[0]) + 1):
            yield from ((text[:end], *rest) for rest in self._splits(text[end:], index + 1))


def _is_number(value: Value) -> bool:
    return not isinstance(value, str) and "_" not in as_typed(value)


def _parameters(
    paths: list[Path], patterns: list[Pattern], numbers: set[str], warnings: list[str]
) -> dict[Path, Params]:
    """Each file's parameters. `numbers` are those that formulas read, which must be numeric."""
    if not patterns:
        stems = [path.absolute().name.removesuffix(".gz") for path in paths]
        stems = [stem if path.is_dir() else Path(stem).stem for path, stem in zip(paths, stems, strict=True)]
        labels = stems if len(set(stems)) == len(stems) else map(str, paths)
        return {
            path: {"file": name} if len(paths) > 1 else {} for path, name in zip(paths, labels, strict=True)
        }
    found = match_paths(paths, patterns, warnings, numbers)
    # A field that only names the profiler must not keep a case's files apart.
    names = {name for params in found.values() for name in params}
    tools = {name for name in names if all(params.get(name) in _PROFILERS for params in found.values())}
    return {
        path: {name: params[name] for name in params if name not in tools} for path, params in found.items()
    }


def match_paths(
    paths: Sequence[Path], patterns: Sequence[Pattern], warnings: list[str], in_formulas: Collection[str] = ()
) -> dict[Path, Params]:
    """Each file, or folder of one profile, with its parameters. Other folders are searched.

    `in_formulas` are the parameters that must be numbers where they can be.
    """
    found: dict[Path, list[Params]] = {}
    unmatched: list[Path] = []

    def visit(path: Path) -> None:
        readings = next(filter(None, (pattern.readings(path) for pattern in patterns)), None)
        if readings:
            found[path] = readings
        elif path.is_dir() and (path in paths or not path.is_symlink()):
            for child in sorted(path.iterdir()):
                if not child.name.startswith("."):
                    visit(child)
        else:
            unmatched.append(path)

    for path in paths:
        visit(path)
    written = " or ".join(pattern.text for pattern in patterns)
    if named := [str(path) for path in unmatched if path in paths or not found]:
        raise ProfcollectError(
            f"{listing(named, 5)}: the name does not match --pattern {written}; * matches anything"
        )
    if unmatched:
        warnings.append(
            f"left out, since the name does not match {written}: {listing([*map(str, unmatched)], 5)}"
        )
    chosen = _chosen(found)
    for name in {name for params in chosen.values() for name in params}:
        having = [params for params in chosen.values() if name in params]
        values = names_as_text([params[name] for params in having], in_formulas=name in in_formulas)
        for params, value in zip(having, values, strict=True):
            params[name] = value
    return chosen


def _chosen(found: Mapping[Path, list[Params]]) -> dict[Path, Params]:
    """Where a name splits in several ways, prefer the values that unambiguous names have."""
    sure = {pair for readings in found.values() if len(readings) == 1 for pair in readings[0].items()}
    chosen = {}
    for path, readings in found.items():
        scores = [len(sure.intersection(params.items())) for params in readings]
        best = [params for params, score in zip(readings, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            raise ProfcollectError(
                f"{path}: the name could mean {show_params(best[0])} or {show_params(best[1])}; "
                "spell more of it out in --pattern, which may be given several times"
            )
        chosen[path] = best[0]
    return chosen
