"""Snapshots of the files and variables that results depend on, and what has changed since each.

A file that the sweep itself writes keeps the digest that it had before, so it never counts as a change.
"""

import fnmatch
import glob
import hashlib
import json
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from profcollect.results.folder import LEDGER
from profcollect.runner.dependencies import project_of
from profcollect.spec.load import Spec
from profcollect.spec.plan import digest
from profcollect.spec.scripts import is_source, normalised_path

LARGEST_HASHED = 2**26
COMPILED = (".o", ".a", ".so", ".dylib", ".cubin", ".fatbin", ".ptx", ".hsaco", ".co", ".spv")

# Notes, logs, and what editors and version control keep. They count only where something names them.
_NO_INPUT_ENDINGS = (".md", ".rst", ".log", ".swp", ".swo", ".swx", "~")
_NO_INPUT = re.compile(
    r"(?i:(readme|notes|todo|licen[sc]e|changelog)(\.txt)?)|\.?#.*|nohup\.out|slurm-.*\.out|__pycache__"
    r"|\.(git.*|hg|svn|jj|idea|vscode|DS_Store|.*cache|ipynb_checkpoints|nfs.*)"
)
_REPORT = re.compile(r"index\.html|cases\.\w+|tables|charts|\.profcollect.*")

Stamps = dict[str, str]
"""By a file's name: its size, its time of modification, and its time of last change."""


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_stamp(path: str | Path) -> str:
    """Empty if the file is missing."""
    with suppress(OSError):
        return _stamp(Path(path).stat())
    return ""


def size_and_time(stamp: str) -> str:
    """The part of a stamp that a copy keeps."""
    return stamp.rpartition(" ")[0]


def content(path: str | Path) -> str:
    """A digest of the file; empty if it is missing."""
    with suppress(OSError):
        status = Path(path).stat()
        with suppress(OSError), Path(path).open("rb") as file:  # a program need not be readable
            if status.st_size <= LARGEST_HASHED:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return size_and_time(_stamp(status))
    return ""


def is_code(path: str | Path) -> bool:
    return is_source(str(path)) or str(path).endswith(COMPILED) or os.access(path, os.X_OK)


def is_compiled(path: Path) -> bool:
    with suppress(OSError):
        if path.suffix not in COMPILED and os.access(path, os.X_OK) and path.is_file():
            with path.open("rb") as file:
                return b"\0" in file.read(16)  # a program, and no script
    return path.suffix in COMPILED


class Listing:
    """One look at the file system. Names are relative to `project`, so that it can move, or absolute."""

    def __init__(self, project: Path, ignored: re.Pattern[str], own: set[str]) -> None:
        """`own` are the names of the spec and of the results."""
        self._project, self._ignored = project, ignored
        self._own = {*own, str(project)}  # or a folder above it would list it again, under other names
        self._folders: dict[str, tuple[Stamps, Stamps, list[str]]] = {}

    def of(self, root: str) -> Stamps:
        """The files of a file, a folder or a glob pattern. With a final slash, notes and logs count too."""
        found: Stamps = {}
        given, is_named = root.rstrip("/"), root.endswith("/")
        matches = glob.iglob(given, root_dir=self._project, recursive=True)
        for name in [given] if self._status(given) else matches:
            if (status := self._status(name)) is None or self._ignored.match(name):
                continue
            if stat.S_ISREG(status.st_mode):
                if is_named or not (name in self._own or name.endswith(".log")):
                    found[name] = _stamp(status)
            elif is_named or not _NO_INPUT.fullmatch(name.rpartition("/")[2]):
                self._walk(name.rstrip("/"), found, with_notes=is_named)
        return found

    def _status(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(os.path.join(self._project, name))
        except (OSError, ValueError):
            return None

    def _walk(self, top: str, found: Stamps, *, with_notes: bool) -> None:
        pending, seen = [top], set()
        for folder in pending:
            if (status := self._status(folder)) and (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))  # links may form a loop
                if folder not in self._folders:
                    self._folders[folder] = self._read(folder)
                files, notes, folders = self._folders[folder]
                found |= files
                found |= notes if with_notes else {}
                pending += sorted(folders)

    def _read(self, folder: str) -> tuple[Stamps, Stamps, list[str]]:
        files: Stamps = {}
        notes: Stamps = {}
        folders, prefix = list[str](), "" if folder == "." else f"{folder}/"
        with suppress(OSError), ExitStack() as stack:
            descriptor = os.open(self._project / folder, os.O_DIRECTORY)  # which spares each stat the path
            stack.callback(os.close, descriptor)
            entries = {entry.name: entry for entry in os.scandir(descriptor)}
            # A stored run is no input. Of a Python environment, `dependencies` picks the packages.
            is_environment = prefix and ("pyvenv.cfg" in entries or "conda-meta" in entries)
            if is_environment or ("manifest.json" in entries and "attempts" in entries):
                return {}, {}, []
            unread = {
                *filter(_NO_INPUT.fullmatch, entries),
                *filter(_REPORT.fullmatch, entries if LEDGER in entries else ()),
            }
            if self._project / folder == Path.home():
                unread.update(name for name in entries if name[0] == ".")
            for base, entry in entries.items():
                if (name := prefix + base) in self._own or self._ignored.match(name):
                    continue
                is_input = not (base in unread or base.endswith(_NO_INPUT_ENDINGS))
                try:
                    if entry.is_file():
                        (files if is_input else notes)[name] = _stamp(entry.stat())
                    elif is_input and entry.is_dir():
                        folders.append(name)
                except OSError:  # deleted just now, or behind a link that we may not follow
                    continue
        return files, notes, folders


# Past these, files are compared by size and time. Those at the top of the project come first.
_MOST_HASHED_FILES, _MOST_HASHED_BYTES = 2000, 2**28


class Snapshots:
    def __init__(self, spec: Spec, run: Path) -> None:
        self.project, self._run = project_of(spec.folder), run
        results = run.parents[1]  # which under another name may well hold sources too
        self._own = {self.name(spec.file), self.name(results if results.name == "results" else run)}
        ignored = [text if text[:1] == "$" else self.name(spec.folder / text) for text in spec.top.ignore]
        patterns = [fnmatch.translate(text + below) for text in ignored for below in ("", "/*")]
        self._ignored = re.compile("|".join(patterns) or "(?!)")
        latest = read_private(run, "latest")
        self.id: str = latest.get("id", "")
        self.roots: dict[str, Stamps] = {root: {} for root in latest.get("roots", ())}
        """The files, folders and glob patterns that are watched, with what each holds."""
        self.stamps: Stamps = latest.get("stamps", {})
        self.changed: Stamps = {}
        """The earlier stamps of the files that have changed since `take`; empty for a new file."""
        self._contents: dict[str, str] = latest.get("contents", {})
        self._kept: dict[str, str] = latest.get("kept", {})
        self._env: dict[str, str] = latest.get("env", {})
        self._salt: str = latest.get("salt", os.urandom(16).hex())
        self._changes: dict[str, list[str] | None] = {}
        self._saved_id, self._is_outdated, self._is_saved = self.id, False, True

    def name(self, path: str | Path) -> str:
        return f"{normalised_path(str(path))}/".removeprefix(f"{self.project}/").removesuffix("/") or "."

    def look(self, paths: Iterable[str] = ()) -> set[str]:
        """The watched files that have changed since the last look. From now on, `paths` are watched too."""
        listing, now = Listing(self.project, self._ignored, self._own), dict[str, str]()
        for root in self.roots:
            self.roots[root] = listing.of(root)
            now |= self.roots[root]
        changed = set() if now == self.stamps else {name for name, _ in now.items() ^ self.stamps.items()}
        self.changed = {name: self.stamps.get(name, "") for name in changed} | self.changed
        for path in paths:
            root = self.name(path) + "/" * path.endswith("/")
            if root not in self.roots and not path.startswith(f"{self._run}/"):
                self.roots[root], self._is_outdated = listing.of(root), True
                now |= self.roots[root]
        self.stamps = now
        return changed

    def read_environment(self, variables: Mapping[str, str]) -> None:
        env = {name: digest(self._salt, name, value) for name, value in variables.items()}
        self._is_outdated, self._env = self._is_outdated or env != self._env, env

    def is_as_before(self, name: str) -> bool:
        return content(self.project / name) == self._contents.get(name)

    def take(self, is_own: Mapping[str, bool], *, in_use: bool = False) -> list[str]:
        """Bring `id` up to date with these changed files, and return those that somebody else has edited.

        For files that were `in_use`, an edit counts even if it has been undone.
        """
        earlier = {name: (self._contents.pop(name, ""), self.changed.pop(name)) for name in is_own}
        self._hash(self.stamps.keys() - self._contents.keys() - self.changed.keys())
        edited = []
        for name, (was, stamp) in earlier.items():
            if is_own[name]:
                self._kept.setdefault(name, was)
            elif self._contents.get(name, "") != was:
                self._kept.pop(name, None)
                edited.append(name)
            elif in_use and size_and_time(stamp) != size_and_time(self.stamps.get(name, "")):
                self._kept[name] = self.stamps.get(name, "")
                edited.append(name)
        if edited or self._is_outdated:
            self.id, self._changes, self._is_outdated = os.urandom(6).hex(), {}, False
        self._is_saved &= not earlier and self.id == self._saved_id
        return sorted(edited)

    def _hash(self, names: Iterable[str]) -> None:
        room = _MOST_HASHED_BYTES
        for count, name in enumerate(sorted(names, key=lambda name: (name[0] == "/", name.count("/"), name))):
            size = int(self.stamps[name].partition(" ")[0])
            if count < _MOST_HASHED_FILES and size <= room:
                self._contents[name], room = content(self.project / name), room - size
            else:
                self._contents[name] = size_and_time(self.stamps[name])

    def _digests(self) -> dict[str, str]:
        return self._contents | self._kept | self._env

    def since(self, snapshot: str) -> list[str] | None:
        """The files and variables that differ from that snapshot; None if it is not stored."""
        if snapshot == self.id:
            return []
        if snapshot not in self._changes:
            old = read_private(self._run, snapshot)
            self._changes[snapshot] = self._differences(old) if "digests" in old else None
        return self._changes[snapshot]

    def _differences(self, old: dict[str, Any]) -> list[str]:
        then, now = old["digests"], self._digests()
        # A file that was not watched then, such as a new target's, is no reason to measure again.
        names = set(then).union(self._env, *(self.roots.get(root, ()) for root in old["roots"]))
        differing = (name for name in names if then.get(name, "") != now.get(name, ""))
        return sorted(
            (name for name in differing if not self._ignored.match(name)),
            key=lambda name: (name[0] == "/", name),
        )

    def save(self, *, as_latest: bool) -> None:
        if self.id != self._saved_id:
            write_private(self._run, self.id, {"roots": list(self.roots), "digests": self._digests()})
        if as_latest and not self._is_saved:
            files = {"stamps": self.stamps | self.changed, "contents": self._contents, "kept": self._kept}
            rest = {"id": self.id, "roots": list(self.roots), "env": self._env, "salt": self._salt}
            write_private(self._run, "latest", rest | files)
        self._saved_id, self._is_saved = self.id, True


def write_private(run: Path, name: str, data: Mapping[str, object]) -> None:
    """Only the owner may read digests, since a short password could be guessed from one."""
    folder = run / "inputs"
    folder.mkdir(exist_ok=True)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        file.write(json.dumps(data))
    Path(file.name).replace(folder / f"{name}.json")


def read_private(run: Path, name: str) -> dict[str, Any]:
    """Empty if the file is missing, damaged or somebody else's."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run / "inputs" / f"{name}.json").read_bytes()))
    return {}
