"""The files that a result depends on, and whether they have changed."""

import glob
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from profcollect.kernels.sources import C_SUFFIXES, included_files
from profcollect.runner.arguments import include_folders, looks_like_a_file, words
from profcollect.spec.plan import digest
from profcollect.spec.scope import OUT_DIR, SYMBOLS

# Beyond this, size and time of change stand in for the contents.
LARGEST_HASHED = 2**28
SOURCE_SUFFIXES = C_SUFFIXES | {".py", ".sh", ".jl", ".rs", ".f90", ".cmake", ".mk"}
_C_ENDINGS, _SOURCE_ENDINGS = tuple(C_SUFFIXES), tuple(SOURCE_SUFFIXES)
MISSING = "missing"

Stamp = tuple[int, int, int]


class Dependency(NamedTuple):
    path: str
    certain: bool
    """A program, a source or a declared input. Any other file in the arguments may be an output."""
    runnable: bool = False
    """An executable among the arguments, as behind taskset or mpirun."""
    digest: str = ""
    """Of a folder or a glob pattern, which counts as one."""


def stamp(path: str) -> Stamp | None:
    """None for anything but a plain file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for every argument of every pass)
    except (OSError, ValueError):
        return None
    return (status.st_mtime_ns, status.st_size, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def readable(text: str) -> str:
    """Symbolic folders as the spec writes them."""
    if "\0" in text:
        for name, symbol in SYMBOLS.items():
            text = text.replace(symbol, f"{{{name}}}")
    return text


class Files:
    """Folders and headers are searched once for all the cases that share them, until `look_again`."""

    def __init__(self, ignored: Path) -> None:
        self._ignored = f"{ignored.absolute()}{os.sep}"
        self._digests: dict[tuple[str, Stamp], str] = {}
        self._programs: dict[tuple[str, str | None], str | None] = {}
        self._headers: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
        self._matches: dict[str, dict[str, str]] = {}
        self._groups: dict[str, Dependency] = {}

    def look_again(self) -> None:
        self._programs, self._headers, self._matches, self._groups = {}, {}, {}, {}

    def digest(self, dependency: Dependency) -> str:
        if dependency.digest:
            return dependency.digest
        if (current := stamp(path := dependency.path)) is None:
            return MISSING
        if (path, current) not in self._digests:
            self._digests[path, current] = _digest(path, current)
        return self._digests[path, current]

    def digests(self, dependencies: Mapping[str, Dependency]) -> dict[str, str]:
        return {name: self.digest(dependency) for name, dependency in dependencies.items()}

    def named(
        self,
        steps: Iterable[list[str]],
        inputs: Iterable[str],
        cwd: str,
        env: Mapping[str, str],
        real: Callable[[str], str],
    ) -> dict[str, Dependency]:
        """The programs, the files among their arguments, the headers of those, and `inputs`.

        Each is keyed as the spec names it, which stays the same when folders move.
        """
        found: dict[str, Dependency] = {}
        search = real(env["PATH"]) if "PATH" in env else None
        for step in steps:
            named = [word for word in words(step) if OUT_DIR not in word.text]
            for text, is_program in named:
                name, given = readable(text), real(text)
                path = os.path.join(cwd, given)  # noqa: PTH118 (called for every argument of every case)
                if not (is_program and os.sep not in given) and stamp(path):
                    is_c = path.endswith(_C_ENDINGS)
                    folders = include_folders([real(word.text) for word in named]) if is_c else ()
                    self._add(found, name, path, is_program, tuple(str(Path(cwd, each)) for each in folders))
                elif (
                    given[:1].isalpha() and os.sep not in given and (program := self._program(given, search))
                ):
                    found.setdefault(name, Dependency(program, is_program, runnable=True))
                elif looks_like_a_file(given) and not os.path.exists(path):  # noqa: PTH110
                    found.setdefault(name, Dependency(path, False))
        for pattern in inputs:
            matches = self.matching(pattern, real)
            if "" in matches:
                self._add(found, readable(pattern), matches[""], True, ())
            else:
                if (group := self._groups.get(real(pattern))) is None:
                    group = self._groups[real(pattern)] = self._group(matches)
                found[readable(pattern)] = group
        return found

    def matching(self, pattern: str, real: Callable[[str], str]) -> dict[str, str]:
        """The files of an entry of `inputs`, relative to the spec's folder. A lone file is keyed ""."""
        text = real(pattern)
        if (found := self._matches.get(text)) is None:
            found = self._matches[text] = self._search(text, real(SYMBOLS["spec_dir"]))
        return found

    def _search(self, pattern: str, folder: str) -> dict[str, str]:
        given = Path(folder, pattern)
        expanded = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        found = {}
        for match in [given] if os.path.exists(given) else sorted(Path(folder, name) for name in expanded):  # noqa: PTH110
            for path in sorted(match.rglob("*")) if match.is_dir() else [match]:
                inner = path.relative_to(match).parts
                generated = any(part.startswith(".") or part == "__pycache__" for part in inner)
                is_result = str(path).startswith(self._ignored) and not str(given).startswith(self._ignored)
                if path.is_file() and not (generated or is_result):
                    name = os.path.relpath(match, folder) if match != given else ""
                    found[os.path.join(name, *inner)] = str(path)  # noqa: PTH118
        return found

    def _group(self, paths: Mapping[str, str]) -> Dependency:
        """Several files as one dependency. They are keyed by names that stay the same when folders move."""
        contents = [(name, self.digest(Dependency(path, True))) for name, path in paths.items()]
        return Dependency("", True, digest=digest(contents))

    def _program(self, name: str, path: str | None) -> str | None:
        programs = self._programs
        if (name, path) not in programs:
            programs[name, path] = shutil.which(name, path=path)
        return programs[name, path]

    def _add(
        self, found: dict[str, Dependency], name: str, path: str, certain: bool, folders: tuple[str, ...]
    ) -> None:
        certain = certain or path.endswith(_SOURCE_ENDINGS) or (name in found and found[name].certain)
        found[name] = Dependency(path, certain, not certain and os.access(path, os.X_OK))
        if path.endswith(_C_ENDINGS) and os.access(path, os.R_OK):
            if (headers := self._headers.get((path, folders))) is None:
                headers = self._headers[path, folders] = list(
                    included_files(Path(path), [*map(Path, folders)])
                )
            for number, header in enumerate(headers):
                found[f"{name}:{number}:{header.name}"] = Dependency(str(header), True)


def _digest(path: str, current: Stamp) -> str:
    if current[1] <= LARGEST_HASHED:
        try:
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        except OSError:
            pass  # a program may be executable and not readable
    return f"{current[1]} bytes at {current[0]}"
