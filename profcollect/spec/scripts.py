"""The files that a command names, and those that its scripts, makefiles and sources name in turn."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from profcollect.spec.formulas import SPEC_DIR

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".def")
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cl", ".cu", ".hip", ".wgsl", *_HEADER_SUFFIXES)
_SCRIPT_SUFFIXES = (".py", ".sh", ".jl", ".cmake", ".mk")
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "CMakeLists.txt", "meson.build")
_BUILD_TOOLS = ("make", "gmake", "cmake", "meson")
_LONGEST_SCRIPT = 2**18

_WORD = re.compile(r"""[^\s"'`=:,;|&<>(){}\[\]@]+""")
_QUOTED = re.compile(r"""(["'])(.*?)(?=\1)""")  # quotes may nest, so a closing quote may open one too
_UPWARDS = re.compile(r"parent\.parent|parents\[|dirname\(.*dirname\(")
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")
_FOLDER_OPTION = re.compile(r"^-(?:[CILS]|isystem|iquote)")
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_INCLUDE = re.compile(r'include\s*["<]([^">\n]+)')


def is_source(name: str) -> bool:
    return name.endswith((*C_SUFFIXES, *_SCRIPT_SUFFIXES, *_MAKEFILES, ".rs", ".f90"))


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def normalised_path(path: str) -> str:
    """The path without `..`, which after a symbolic link leads to the parent of the link's target."""
    head, up, tail = path.rpartition("/../")
    return os.path.normpath(f"{os.path.realpath(head)}/../{tail}" if up else path)


def is_shared_place(path: str) -> bool:
    """Whether it is a place such as /tmp or the home folder, which changes too often to count as an input."""
    if re.match(r"/(dev(?!/shm/)|proc|sys|run|var/log)/", path):
        return True
    with suppress(OSError):
        if stat.S_ISDIR(mode := Path(path).stat().st_mode):
            return path.count("/") < 2 or Path.home().is_relative_to(path) or bool(mode & stat.S_ISVTX)
    return False


class ReferencedFiles:
    """The files and folders that a command's words name, followed through scripts, makefiles and includes.

    Any word that matches a file counts: a needless one only causes a new measurement, and a missed one could
    leave a stale result. All paths are absolute.
    """

    def __init__(self, texts: Iterable[str], spec: Path, cwd: str, env: Mapping[str, str]) -> None:
        self._spec, self._env = str(spec), env
        self._listings: dict[str, set[str]] = {}
        cwd = self._with_spec(cwd)
        self.cwd = self._spec if "\0" in cwd else os.path.normpath(spec / cwd)
        self._search = [os.path.join(self.cwd, folder) for folder in env.get("PATH", "").split(":") if folder]
        self.words: set[str] = set()
        texts = set(texts)
        words = {*texts, *(text.partition("=")[2] for text in texts), *self._words("\n".join(texts))}
        self.in_command = self._find(words, [self.cwd], may_be_missing=True) | self._on_path(words)
        """The paths in the command itself, which need not exist yet."""
        self.paths = set(self.in_command)
        self.tools: set[str] = set()
        """Those of `paths` that a script finds among the system's programs. They are not read in turn."""
        read: set[str] = set()
        while unread := self._with_makefiles() - read:
            read |= unread
            for path in unread:
                words, folder = set(self._words_of(path)), os.path.dirname(path)
                found = self._find(words, list({self.cwd, folder, os.path.dirname(os.path.realpath(path))}))
                # An installed script, such as a version manager's, names whole installations.
                is_installed = folder in self._search and folder != self.cwd
                self.paths |= set(filter(os.path.isfile, found)) if is_installed else found
                for tool in self._on_path(words):
                    (self.tools if re.match("/(usr/)?s?bin/", tool) else self.paths).add(tool)
                read |= found if is_installed else set()
        self.paths |= self.tools

    def _with_makefiles(self) -> set[str]:
        """Add to `paths` the files that a build tool reads without being told to."""
        if not self.words.isdisjoint(_BUILD_TOOLS):
            self.paths |= self._find(set(_MAKEFILES), [self.cwd, *filter(os.path.isdir, self.paths)])
        return self.paths

    def _words(self, text: str) -> list[str]:
        """The words, variables expanded. An unknown one is usually a nearby folder, and becomes `.`."""
        self.words.update(_VARIABLE.findall(text))
        text = _VARIABLE.sub(lambda found: self._env.get(found[1], "."), text)
        quoted = [inner for _, inner in _QUOTED.findall(text)]  # a name with spaces, or `environ["DATA"]`
        return [*words_in(text), *quoted, *filter(None, map(self._env.get, quoted))]

    def _words_of(self, path: str) -> list[str]:
        is_cmake_folder = "CMakeCache.txt" in self._listing(os.path.dirname(path))
        if is_cmake_folder and path.endswith(("/Makefile", ".cmake")):
            return []  # CMake's generated files name much of the system
        with suppress(OSError, ValueError):
            if Path(path).is_file() and (is_source(path) or os.access(path, os.X_OK)):
                with Path(path).open(encoding="utf-8", errors="replace") as file:
                    text = file.read(2)
                    text += file.read(_LONGEST_SCRIPT) if text == "#!" or is_source(path) else ""
                if path.endswith(C_SUFFIXES):
                    return _INCLUDE.findall(text)
                words = self._words(_COMMENT.sub("", text))
                if path.endswith(".py"):  # `import kernels.gemm`
                    words += [word.partition(".")[0] + suffix for word in words for suffix in ("", ".py")]
                    words += [f"../{word}" for word in words if word] if _UPWARDS.search(text) else []
                # In `$(dirname "$0")/app`, the word `/app` is relative to the script.
                return words + [f".{word}" for word in words if word.startswith("/")]
        return []

    def _find(self, words: set[str], folders: list[str], *, may_be_missing: bool = False) -> set[str]:
        self.words |= words
        found = {f"{folder}/{name}" for folder in folders for name in words & self._listing(folder)}
        texts = (self._with_spec(_FOLDER_OPTION.sub("", w)) for w in words if "/" in w or w[:1] in "-.~\0")
        for text in (os.path.expanduser(text) for text in texts if text and "\0" not in text):
            paths = (os.path.join(folder, text) for folder in folders)
            found.update(paths if may_be_missing and "/" in text else filter(os.path.exists, paths))
        return {path for path in map(normalised_path, found) if not is_shared_place(path)}

    def _on_path(self, words: set[str]) -> set[str]:
        return {f"{folder}/{name}" for folder in self._search for name in words & self._listing(folder)}

    def _with_spec(self, text: str) -> str:
        return text.replace(SPEC_DIR, self._spec)

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set()
            with suppress(OSError, ValueError):
                self._listings[folder].update(os.listdir(folder))
        return self._listings[folder]


def find_interpreter(text: str, folder: Path) -> str | None:
    """The program that a spec's `python` means; None if that is our own. It need not exist yet.

    Links are kept, since a virtual environment's `python` is a link to the system's.
    """
    path = os.path.abspath(folder / os.path.expanduser(text.replace(SPEC_DIR, ".")))
    if os.sep not in text and not os.path.exists(path):
        path = os.path.abspath(shutil.which(text) or path)
    if os.path.isdir(path) or not (os.path.exists(path) or os.path.basename(path).startswith("python")):
        path = f"{path}/bin/python"
    return None if path == sys.executable else path
