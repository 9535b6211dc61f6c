"""Finding a spec's file, and reading its targets from that file or from the text that a stored run keeps."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from profcollect.errors import LineError, Problem, ProfcollectError, SpecError
from profcollect.model import Value
from profcollect.spec.document import Document, KeyPath, read_document, validate, validate_written
from profcollect.spec.fields import walk
from profcollect.spec.formulas import UnreadableFormula
from profcollect.spec.grid import CsvFile, read_columns
from profcollect.spec.keys import Capture, Captures, CustomMetric, SpecFile, Target
from profcollect.spec.limits import MAX_CSV_BYTES, MAX_INHERITED, STORED, budget, is_stored, using_limits
from profcollect.spec.profiling import ProfilerSettings
from profcollect.text import suggest

T = TypeVar("T", bound=Target)
_SPEC_ONLY = SpecFile.model_fields.keys() - Target.model_fields.keys()


@dataclass
class Spec:
    """A spec as read. Keys with mistakes are left out of its targets, and `check` reports them."""

    file: Path
    text: str
    document: Document
    top: SpecFile
    targets: dict[str, Target] = field(default_factory=dict)
    broken: dict[str, set[str]] = field(default_factory=dict)
    """For each target, the keys left out of it because they have mistakes."""
    known_params: list[str] = field(default_factory=list)
    """Parameters that a stored run has, when the spec is only read for its formulas."""
    csv_files: dict[str, str] = field(default_factory=dict)
    """The text of each CSV axis's file, by its name in the spec. A run stores these with the spec."""

    @property
    def name(self) -> str:
        return self.top.name or self.file.stem

    @property
    def folder(self) -> Path:
        return self.file.parent

    def copy(self) -> "Spec":
        """A copy whose targets and problems can be changed."""
        document = replace(self.document, problems=list(self.document.problems))
        broken = {name: set(keys) for name, keys in self.broken.items()}
        return replace(self, document=document, targets=dict(self.targets), broken=broken)

    def path(self, target: str, key: str) -> KeyPath:
        """Where a target's key is written: in the target, or at the top."""
        own = ("targets", target, key)
        return own if own in self.document.lines or (key,) not in self.document.lines else (key,)

    def line(self, target: str, key: str, *rest: str | int) -> int:
        merged = (key, *rest)  # the entries of a merged key may come from either level
        if rest and merged in self.document.lines and ("targets", target, *merged) not in self.document.lines:
            return self.document.lines[merged]
        return self.document.line((*self.path(target, key), *rest))

    def written(self, target: str, key: str) -> Any:
        """A target's key as it was typed, or else the top level's."""
        targets = self.document.data.get("targets")
        own = targets.get(target) if isinstance(targets, dict) else None
        return (own if isinstance(own, dict) and key in own else self.document.data).get(key)

    def first_mention(self, name: str) -> int:
        lines = enumerate(self.text.splitlines(), 1)
        return next((number for number, line in lines if name in line.partition(" #")[0]), 1)

    def report(self, line: int, message: str) -> None:
        self.document.problems.append(Problem(line, message))

    def check(self) -> None:
        """Raise every problem found so far."""
        if self.document.problems:
            raise SpecError(str(self.file), self.document.problems)

    def profiler_settings(
        self, target: str, names: Collection[str], model_of: Callable[[str], type[ProfilerSettings]]
    ) -> dict[str, ProfilerSettings]:
        """Check a target's profiler settings against the profilers' own models."""
        chosen, path = self.targets[target].chosen_profilers, self.path(target, "profilers")
        settings: dict[str, ProfilerSettings] = {}
        for index, use in enumerate(chosen.uses):
            place = self.document.existing((*path, "auto", index, use.name))
            if use.name not in names:
                self.report(
                    self.document.line(place), f"unknown profiler '{use.name}'{suggest(use.name, names)}"
                )
            elif use.name in settings:
                self.report(self.document.line(place), f"the profiler {use.name} is listed twice")
            else:
                settings[use.name], _ = validate(model_of(use.name), use.settings, place, self.document)
        return settings


def studies_folder() -> Path:
    return Path(str(resources.files("profcollect.targets"))).resolve()


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(studies_folder().glob("*.yaml"))}


def locate(given: str | Path) -> Path:
    """Find a spec as given, in ./targets, or among the bundled studies."""
    names = [Path(given)] if Path(given).suffix else [Path(f"{given}.yaml"), Path(given)]
    if found := _first_file([Path(), Path("targets")], names) or _first_file([studies_folder()], names):
        return found.absolute()
    near = [*Path(given).parent.glob("*.y*ml"), *Path("targets").glob("*.y*ml"), *studies().values()]
    hint = suggest(Path(given).name, (path.name for path in near))
    raise ProfcollectError(f"no spec '{given}' here, in ./targets or among the bundled studies{hint}")


def _first_file(folders: list[Path], names: list[Path]) -> Path | None:
    paths = (folder / name for folder in folders for name in names)
    return next((path for path in paths if path.is_file()), None)


def read_spec(file: Path, csv_files: Mapping[str, str] | None = None) -> Spec:
    return parse_spec(_read_text(file, budget.limits.size, "a spec"), file, csv_files)


def _read_text(file: Path, most: int, kind: str) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(most + 1)
    except OSError as error:
        raise ProfcollectError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > most:
        raise SpecError(str(file), [Problem(1, f"{kind} may have {most:,} bytes, and this has more")])
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(
            str(file), [Problem(line, "this is not UTF-8 text; save the file as UTF-8")]
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_spec(text: str, file: Path, csv_files: Mapping[str, str] | None = None) -> Spec:
    """Raises SpecError only where nothing more can be checked; other problems wait for `Spec.check`.

    `csv_files` are a run's copies of the CSV axes' files, which are used in place of those on disk.
    """
    try:
        document = read_document(text)
    except LineError as error:
        raise SpecError(str(file), [error.problem]) from None
    data = document.data
    if not isinstance(data, dict):
        raise SpecError(str(file), [Problem(1, "a spec is a mapping of keys such as `command` and `grid`")])
    entries = data.get("targets")
    if not isinstance(entries, dict):
        entries = {}
    # Targets are validated one by one, so that a mistake in one hides nothing in another.
    top, broken = validate_written(SpecFile, {**data, "targets": {}} if entries else data, (), document)
    broken |= document.dropped
    spec = Spec(file, text, document, top, csv_files=dict(csv_files or {}))
    columns = cache(partial(_csv_columns, spec))  # many targets may name one file
    spec.top = top = _with_csv_columns(top, (), spec, columns)
    if spec.name in ("", ".", "..") or any(mark in spec.name for mark in "/\\\0") or len(spec.name) > 100:
        spec.report(document.line(("name",)), f"name: '{spec.name}' cannot be the name of a folder")
    limits, grids = budget.limits, 0
    if len(entries) > limits.targets:
        message = f"targets: {len(entries):,} targets, and the limit is {limits.targets:,}"
        raise SpecError(str(file), [*document.problems, Problem(document.line(("targets",)), message)])
    inherited = len(entries) * sum(path[:1] != ("targets",) for path in document.lines)
    if is_stored() and inherited > MAX_INHERITED:
        raise SpecError(str(file), [Problem(1, f"the targets inherit more than {MAX_INHERITED:,} values")])
    for name, entry in (entries or {spec.name: None}).items():
        own, own_broken = _target(name, entry, spec)
        own = _with_csv_columns(own, ("targets", name), spec, columns)
        spec.broken[name] = own_broken | (broken - own.model_fields_set) | (broken & {"grid", "let"})
        grids += len(top.grid) * len(own.grid)
        axes = len({*top.axes, *own.axes} - own.let.keys())
        if _is_over(spec, name, "grid", grids, limits.grids, "grids") or _is_over(
            spec, name, "grid", axes, limits.axes, "axes"
        ):
            target = own.model_copy(update={"grid": [{}]}).inheriting(top.model_copy(update={"grid": [{}]}))
        else:
            target = own.inheriting(top)
        for key in ("let", "metrics"):
            if _is_over(spec, name, key, len(getattr(target, key)), limits.formulas, "formulas"):
                target = target.model_copy(update={key: {}})
        spec.targets[name] = target.with_names_as_text()
    return spec


def _with_csv_columns(
    keys: T, path: KeyPath, spec: Spec, columns: Callable[[str], dict[str, list[Value]]]
) -> T:
    """The keys, with the files of their CSV axes read. Without those, no parameter name could be checked."""

    def loaded(index: int, name: str, axis: CsvFile) -> CsvFile:
        try:
            return axis.with_columns(columns(axis.csv))
        except ProfcollectError as error:
            line = spec.document.line((*path, "grid", index, name))
            raise SpecError(
                str(spec.file), [*spec.document.problems, Problem(line, f"grid: {error}")]
            ) from None

    if not any(walk(keys.grid, CsvFile)):
        return keys
    grids = [
        {
            name: loaded(index, name, axis) if isinstance(axis, CsvFile) else axis
            for name, axis in grid.items()
        }
        for index, grid in enumerate(keys.grid)
    ]
    return keys.model_copy(update={"grid": grids})


def _csv_columns(spec: Spec, name: str) -> dict[str, list[Value]]:
    file = spec.folder / name.replace("{spec_dir}", str(spec.folder))
    if name not in spec.csv_files:
        if is_stored():  # someone else's run must not make us read this machine's files
            raise ProfcollectError(f"the run has no copy of {name}")
        spec.csv_files[name] = _read_text(file, MAX_CSV_BYTES, "a CSV axis")
    try:
        return read_columns(spec.csv_files[name])
    except LineError as error:
        raise SpecError(str(file), [error.problem]) from None


def _is_over(spec: Spec, target: str, key: str, count: int, most: int, what: str) -> bool:
    """Whether a key is over its limit. A new spec then raises SpecError, and a stored one loses that key."""
    if count > most:
        spec.report(spec.line(target, key), f"{key}: {count:,} {what}, and the limit is {most:,}")
        spec.broken[target].add(key)
        if not is_stored():
            spec.check()
    return count > most


def _target(name: str, entry: Any, spec: Spec) -> tuple[Target, set[str]]:
    path = ("targets", name)
    if not isinstance(entry, dict | None):
        spec.report(spec.document.line(path), f"targets.{name}: expected a mapping, such as {{command: ...}}")
        return Target.model_construct(), {"command"}
    keys = entry or {}
    for key in keys.keys() & _SPEC_ONLY:
        spec.report(spec.document.line((*path, key)), f"targets.{name}: `{key}` belongs at the top level")
    if not keys:
        return Target.model_construct(), set()
    return validate_written(
        Target, {key: keys[key] for key in keys if key not in _SPEC_ONLY}, path, spec.document
    )


# The keys that affect a stored run's figures. The others only say how to measure.
_USED_ON_READING = {
    *("grid", "let", "device", "timing", "kernel", "function", "iterations", "capture"),
    *("work", "peaks", "metrics", "baseline", "report"),
}


def stored_spec(text: str, file: Path, csv_files: Mapping[str, str] | None = None) -> Spec:
    """A stored run's spec. Checks for new specs are skipped, and an unreadable key spoils no other."""
    with using_limits(STORED):
        try:
            if len(text) > STORED.size:
                raise SpecError(str(file), [Problem(1, f"more than {STORED.size:,} characters")])
            spec = parse_spec(text, file, csv_files)
        except SpecError as error:
            line, cause = error.problems[-1]
            raise ProfcollectError(
                f"the spec in the run's manifest.json is damaged: line {line}: {cause}"
            ) from None
        for name, target in spec.targets.items():
            update: dict[str, Any] = {"metrics": _without_cycles(target)}
            # Without these two keys, a total over all iterations would be shown as the figure of one.
            if "iterations" in spec.broken[name]:
                update["iterations"] = UnreadableFormula("iterations", "the key cannot be read")
            if "capture" in spec.broken[name] and isinstance(written := spec.written(name, "capture"), dict):
                totals = [key for key, how in written.items() if isinstance(how, dict) and how.get("total")]
                captures: dict[str, Any] = dict.fromkeys(totals, Capture.model_construct(total=True))
                update["capture"] = Captures.model_construct(**captures)
            spec.targets[name] = target.model_copy(update=update)
    return spec


def unread_key_warnings(spec: Spec) -> list[str]:
    """A warning if keys that affect the figures could not be read."""
    keys = sorted(_USED_ON_READING.intersection(set().union(*spec.broken.values())))
    if not keys:
        return []
    causes = [problem.message for problem in spec.document.problems]
    cause = next((text for text in causes if keys[0] in text.partition(":")[0]), causes[0])
    return [f"the run is read without its spec's {', '.join(f'`{key}`' for key in keys)} ({cause[:300]})"]


def _without_cycles(target: Target) -> dict[str, CustomMetric]:
    """The target's metrics, with those that depend on a cycle made unreadable."""
    metrics = target.metrics
    sorter = TopologicalSorter({name: metric.expr.names & metrics.keys() for name, metric in metrics.items()})
    with suppress(CycleError):
        sorter.prepare()
    circular = dict(metrics)
    while ready := sorter.get_ready():
        sorter.done(*ready)
        for name in ready:
            del circular[name]
    return metrics | {
        name: metric.model_copy(update={"expr": UnreadableFormula(metric.expr.text, "it depends on a cycle")})
        for name, metric in circular.items()
    }
