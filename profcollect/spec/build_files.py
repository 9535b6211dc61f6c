"""The files that a build tool reads without the spec naming them."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

# These find their own sources, so without `inputs` only running them tells whether anything changed.
BUILD_TOOLS = frozenset(("bazel", "cargo", "cmake", "gmake", "make", "meson", "ninja", "scons"))
SCRIPT_SUFFIXES = (".sh", ".py")
MOST_FILES = 5000

_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "CMakeLists.txt", "meson.build")
_INCLUDE = re.compile(
    r"^[ \t]*(?:[-s]?include[ \t]+([^#(\n][^#\n]*)|(?:include|add_subdirectory)[ \t]*\(\s*([^\s)]+))",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\$[({][^)}]*[)}]")
_SKIPPED = ("CMakeFiles", "__pycache__", "node_modules", "site-packages")


def is_makefile(path: Path) -> bool:
    """For make, or for CMake or Meson."""
    return path.name in _MAKEFILES or path.suffix in (".mk", ".cmake")


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def makefiles(places: Iterable[Path]) -> list[Path]:
    """The makefiles among these files or directly in these folders, and those that they include."""
    found: dict[Path, None] = {}
    pending = [(file, file.parent) for place in places for file in _at(place) if is_makefile(file)]
    while pending and len(found) < MOST_FILES:
        file, start = pending.pop()
        if (file := Path(os.path.normpath(file))) not in found:
            found[file] = None
            pending += [(included, start) for included in _included(file, start)]
    return sorted(found)


def _at(place: Path) -> list[Path]:
    return [path for path in (place, *(place / name for name in _MAKEFILES)) if os.path.isfile(path)]  # noqa: PTH113


def _included(file: Path, start: Path) -> Iterator[Path]:
    """make looks from the folder that it runs in, and CMake from the file's."""
    for for_make, for_cmake in _INCLUDE.findall(text_of(file)):
        # A variable mostly stands for the file's own folder or the project's.
        for name in _VARIABLE.sub(".", for_make or for_cmake.strip('"')).split():
            # Compilers write .d files anew in each build.
            for folder in (start, file.parent) if name != "." and not name.endswith(".d") else ():
                for match in glob.iglob(name, root_dir=folder):  # noqa: PTH207
                    yield from _at(folder / match)


def files_under(folder: Path) -> Iterator[Path]:
    """Up to MOST_FILES, without stored runs, hidden folders and those that tools generate."""

    def walk() -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            if "attempts" in folders and "manifest.json" in names:
                folders.clear()
                continue
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
            yield from (Path(parent, name) for name in sorted(names))

    return islice(walk(), MOST_FILES)
