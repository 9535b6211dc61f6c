"""Listing the files that a result may depend on."""

import glob
import hashlib
import os
import re
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from profcollect.results.folder import LEDGER
from profcollect.spec.scripts import is_source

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
