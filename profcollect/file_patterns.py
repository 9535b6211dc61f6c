"""Parameters read from the names of imported files, as `--pattern` describes them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from profcollect.errors import ProfcollectError
from profcollect.model import FILE, Value
from profcollect.spec.values import as_typed, names_as_text, parse_value, show_params
from profcollect.text import listing

_PROFILERS = {"ncu", "nsys", "nvprof", "rocprof", "rocprofv2", "rocprofv3", "oclgrind", "torch"}
_WILDCARD = "*"
_MOST_FIELDS, _MOST_READINGS = 12, 200

Params = dict[str, Value]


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


def parameters_of(
    paths: list[Path], patterns: list[Pattern], numbers: set[str], warnings: list[str]
) -> dict[Path, Params]:
    """Each file's parameters. `numbers` are those that formulas read, which must be numeric."""
    if not patterns:
        stems = [path.absolute().name.removesuffix(".gz") for path in paths]
        stems = [stem if path.is_dir() else Path(stem).stem for path, stem in zip(paths, stems, strict=True)]
        labels = stems if len(set(stems)) == len(stems) else map(str, paths)
        return {
            path: {FILE: name} if len(paths) > 1 else {} for path, name in zip(paths, labels, strict=True)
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
