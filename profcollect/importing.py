"""Making a run out of existing files: profiles, benchmark libraries' results, and programs' logs."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from profcollect.analysis.edits import iterations_of, with_iterations
from profcollect.api import Run
from profcollect.errors import LineError, ProfcollectError
from profcollect.file_patterns import Params, Pattern, parameters_of
from profcollect.model import PROFILED, Case, Pass, Role, Value
from profcollect.parsers import ParseError, Profile, parse
from profcollect.parsers.errors import BenchmarkFileError, UnknownFormatError
from profcollect.parsers.formats.ncu.source import source_lines, with_hottest_lines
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
from profcollect.runner.row_kernels import row_choices, row_parts
from profcollect.runner.saved_output import read_output, read_text
from profcollect.spec.checks import check_spec
from profcollect.spec.fields import names_in
from profcollect.spec.formulas import BuiltIns, Scope, with_dependencies
from profcollect.spec.keys import Target
from profcollect.spec.load import Spec, locate, parse_spec, read_spec
from profcollect.spec.plan import case_id
from profcollect.spec.profiling import KernelChoice
from profcollect.text import suggest
from profcollect.version import __version__

# The built-in names that formulas can use. Of imported files, we know only that a GPU made them.
_FACTS: dict[str, Value] = {"gpu": True}
_ROUNDING = 1e-3  # how far a printed summary can be from its own trace


@dataclass
class _File:
    """A file, read as one pass."""

    result: Pass
    path: Path
    is_summary: bool = False
    profile: Profile | None = None
    """Kept only where each row of a log chooses its own kernels from it."""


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
        paths: Profiler files or folders, the JSON of Google Benchmark or NVBench, or a program's logs.
        patterns: How file names give parameters, such as `ncu_{algorithm}_{width}.csv`.
        spec: A spec whose formulas, `baseline`, `kernels`, `capture` and `report` apply to the files.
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
    params = parameters_of(given, [Pattern(text) for text in patterns], numbers, warnings)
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
        if file := _read(path, case, formulas, decimal, warnings):
            cases.setdefault(case.id, (case, []))[1].append(file)
    for case, files in cases.values():
        _check_alike(files)
        _share_among_rows(files, formulas.targets[case.target], _scope(formulas, case.target, case.params))
    if len(formulas.targets) > 1 and not any("target" in found for found in params.values()):
        first = next(iter(formulas.targets))
        warnings.append(f"the files are taken for the target '{first}'; {{target}} in --pattern would choose")
    every = [file.result for _, files in cases.values() for file in files]
    if all(result.status == "failed" for result in every):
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
    scope = _scope(spec, name, axes)
    for key in target.let:
        with suppress(LineError):  # it may be for a command, and need parameters that the names lack
            scope[key]
    iterations_of(target, scope)  # to report a mistake in it before anything is stored
    return Case(case_id(name, axes), name, dict(scope))


def _scope(spec: Spec, target: str, params: Params) -> Scope:
    return Scope(params, spec.targets[target].let, BuiltIns(target, _FACTS, {}, spec.first_mention))


def _read(path: Path, case: Case, spec: Spec, decimal: str | None, warnings: list[str]) -> _File | None:
    result = Pass("pass", case.id, "import", "counters", commands=[["profcollect", "import", str(path)]])
    target, scope = spec.targets[case.target], _scope(spec, case.target, case.params)
    try:
        choice = (
            KernelChoice()
            if target.rows_choose_kernels
            else target.kernel_choice(scope.including({"target": case.target}))
        )
    except ValueError as error:
        raise ProfcollectError(f"{path}: kernels: {error}") from None
    try:
        profile = parse(path, decimal=decimal)
    except ParseError as error:
        is_benchmark = isinstance(error, BenchmarkFileError)
        if is_benchmark or (isinstance(error, UnknownFormatError) and target.capture and path.is_file()):
            return _File(_read_output(path, case, target, scope, is_benchmark=is_benchmark), path)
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
    _fill(result, chosen)
    if profile.profiler == "ncu":
        try:
            lines = source_lines(path)
            result.kernels = [with_hottest_lines(record, lines) for record in result.kernels]
        except ParseError as error:
            warnings.append(f"no source lines: {error}")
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
    is_summary = "calls" in profile.records[0].metrics
    return _File(result, path, is_summary, profile if target.rows_choose_kernels else None)


def _fill(result: Pass, chosen: Profile) -> None:
    result.kernels, result.busy, result.operators = (
        list(chosen.summary()),
        chosen.busy(),
        chosen.operator_times(),
    )


def _read_output(path: Path, case: Case, target: Target, scope: Scope, *, is_benchmark: bool) -> Pass:
    try:
        result = read_output(read_text(path), case, target, scope, is_benchmark=is_benchmark)
    except (ValueError, ProfcollectError) as error:
        result = Pass("pass", case.id, "time", "time", 0, "failed", str(error).removeprefix(f"{path}: "))
    result.cause = result.cause and f"{path}: {result.cause}"
    result.commands = [["profcollect", "import", str(path)]]
    return result


def _share_among_rows(files: list[_File], target: Target, scope: Scope) -> None:
    """Give each row of the case's logs its own kernels from the case's profiles."""
    rows = [row for file in files for row in file.result.rows]
    for file in files:
        if profile := file.profile:

            def read(part: Pass, choice: KernelChoice, profile: Profile = profile) -> None:
                _fill(part, chosen_launches(profile, choice))
                part.incomplete = "; ".join(profile.incomplete)

            try:
                file.result.parts = row_parts(file.result, row_choices(rows, target, scope), read)
            except (ValueError, ProfcollectError) as error:
                raise ProfcollectError(f"{file.path}: kernels: {error}") from None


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
        for part in result.parts.values():
            part.name, part.capped = result.name, result.capped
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
        tools = {
            result.name.partition("-")[0]
            for result in passes
            if result.status == "ok" and result.role in PROFILED
        }
        targets[case.target].profilers = sorted(tools.union(targets[case.target].profilers))
    with writing(results, spec.name) as (folder, attempt):
        time = now()
        manifest = Manifest(FORMAT_VERSION, spec.name, str(spec.file), spec.text, time, time, attempt, label)
        manifest.csv_files = spec.csv_files
        manifest.imported, manifest.targets, manifest.warnings = True, targets, warnings
        manifest.tools, manifest.options = {"profcollect": __version__}, options
        with closing(folder.journal(attempt, "import")) as journal:
            for case, passes in cases:
                journal.append(Begin("begin", case.id, {}), *passes, Done("done", case.id))
        folder.save(manifest, [case for case, _ in cases])
    return Run(folder, manifest, spec)
