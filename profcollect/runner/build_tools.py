"""Keeps make and CMake from carrying one build's settings into the next.

make compares only file times, so it keeps objects that were compiled with other variables. CMake keeps the
first flags that a build folder was given. Both remember across runs, so our record of them does too.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from profcollect.runner.execution import Folders
from profcollect.runner.inputs import Inputs
from profcollect.runner.snapshots import file_stamp, read_private, write_private
from profcollect.spec.plan import COMPILER_VARIABLE, SetupOrBuild, digest
from profcollect.spec.scripts import C_SUFFIXES, ReferencedFiles, words_in

_RECORD = "build-tools"
_CMAKE_CACHE = "CMakeCache.txt"
# The variables that CMake reads only when it first configures a folder, and where it then keeps each.
_READ_ONCE = {
    "CFLAGS": "CMAKE_C_FLAGS",
    "CXXFLAGS": "CMAKE_CXX_FLAGS",
    "CUDAFLAGS": "CMAKE_CUDA_FLAGS",
    "HIPFLAGS": "CMAKE_HIP_FLAGS",
    "FFLAGS": "CMAKE_Fortran_FLAGS",
    "LDFLAGS": "CMAKE_EXE_LINKER_FLAGS",
    "CC": "CMAKE_C_COMPILER",
    "CXX": "CMAKE_CXX_COMPILER",
    "CUDACXX": "CMAKE_CUDA_COMPILER",
    "HIPCXX": "CMAKE_HIP_COMPILER",
    "FC": "CMAKE_Fortran_COMPILER",
    "CUDAHOSTCXX": "CMAKE_CUDA_HOST_COMPILER",
    "CUDAARCHS": "CMAKE_CUDA_ARCHITECTURES",
    "CMAKE_BUILD_TYPE": "CMAKE_BUILD_TYPE",
}


class BuildTools:
    """What make and CMake may have kept, as it concerns one setup or build that is about to run."""

    def __init__(
        self, preparation: SetupOrBuild, folders: Folders, inputs: Inputs, spec: Path, *, whole: bool
    ) -> None:
        """With `whole`, every file must be compiled, since the compiler's messages are wanted."""
        self._preparation, self._inputs, self._spec, self._run = preparation, inputs, spec, Path(folders.run)
        self._env = os.environ | folders.env(preparation.env)
        self._texts = [text for step in preparation.steps for text in step]
        self._words = [word for text in self._texts for word in words_in(text)]
        cwd = Path(folders.cwd(preparation.cwd))
        named = (cwd / folders.real(word.removeprefix("-C")) for word in self._words)
        self.folders = [cwd, *filter(os.path.isdir, named)]
        """The folders in which the steps may compile."""
        # The newest record of any spec, since specs may share a source tree.
        records = self._run.parents[1].glob(f"*/*/inputs/{_RECORD}.json")
        newest = max(records, key=os.path.getmtime, default=None)
        self._record: dict[str, Any] = {"salt": os.urandom(16).hex(), "setups": {}, "cmake": {}}
        self._record |= read_private(newest.parents[1], _RECORD) if newest else {}
        self._setup_key = digest(preparation.id, str(cwd))
        self._uses_cmake = "cmake" in self._words or any((f / _CMAKE_CACHE).exists() for f in self.folders)
        cleans, is_built = "clean" in self._words, whole and inputs.has_built_files()
        self.forces_make = not (self._uses_cmake or cleans) and (is_built or self._may_keep_stale_files())
        starts_afresh = cleans or preparation.has_folder or "--clean-first" in self._words
        self.may_skip_files = is_built and not starts_afresh and (self._uses_cmake or "ninja" in self._words)

    def _references(self) -> ReferencedFiles:
        return ReferencedFiles(self._texts, self._spec, self._preparation.cwd, self._env)

    def _may_keep_stale_files(self) -> bool:
        if self._preparation.kind == "build":
            return self._inputs.has_built_files()
        # A setup may build incrementally on what it made itself, with the same variables.
        references, setups = self._references(), self._record["setups"]
        if earlier := setups.get(self._setup_key):
            is_as_left = all(file_stamp(path) == stamp for path, stamp in earlier["stamps"].items())
            return not (is_as_left and earlier["variables"] == self._variables(references))
        return (
            any("=" in text for text in self._texts)
            or not references.words.isdisjoint(self._preparation.env)
            or any(not references.paths.isdisjoint(other["made"]) for other in setups.values())
            or self._inputs.has_built_files()
        )

    def _variables(self, references: ReferencedFiles) -> str:
        """A digest of those that compilers read, or that the makefiles and scripts mention."""
        names = sorted(n for n in self._env if n in references.words or COMPILER_VARIABLE.fullmatch(n))
        return self._digest(self._env.get("PATH"), [(n, self._env[n]) for n in names])

    def _digest(self, *values: object) -> str:
        return digest(self._record["salt"], *values)

    def make_environment(self, scratch: Path) -> dict[str, str]:
        """Under -B make runs every rule, so the usual one that creates a folder must not fail."""
        if not self.forces_make:
            return {}
        mkdir = shlex.quote(shutil.which("mkdir") or "/bin/mkdir")
        (scratch / "mkdir").write_text(f'#!/bin/sh\nexec {mkdir} ${{MAKELEVEL:+-p}} "$@"\n')
        (scratch / "mkdir").chmod(0o700)
        # When make itself sets MAKEFLAGS, it leaves out the first dash.
        flags = re.sub(r"^(?=[A-Za-z]+( |$))", "-", self._env.get("MAKEFLAGS", ""))
        return {"MAKEFLAGS": f"-B {flags}".strip(), "PATH": f"{scratch}:{self._env.get('PATH', os.defpath)}"}

    def names_a_shared_folder(self) -> bool:
        """Whether it names a temporary folder, where two variants could use one file name."""
        return any(
            re.search(r"/tmp\b|/dev/shm|^TMPDIR$", word)
            for word in self._references().words
            if not word.startswith(str(self._spec))
        )

    def advice_on_failure(self) -> str:
        if self.forces_make and "make" in self._words:
            return "; make ran with -B, so give it `-o TARGET` for a rule that cannot run twice"
        return ""

    def remember_setup(self, written: Iterable[str], headers: Iterable[str], *, is_sound: bool) -> None:
        """Record the files whose change make may overlook: its products, makefiles, compilers and headers."""
        earlier = self._record["setups"].pop(self._setup_key, {"stamps": {}, "made": []})
        if is_sound:
            references = self._references()
            made = {*earlier["made"], *(str(self._inputs.snapshots.project / name) for name in written)}
            named = (p for p in references.paths if not p.endswith(C_SUFFIXES) and Path(p).is_file())
            self._record["setups"][self._setup_key] = {
                "variables": self._variables(references),
                "made": sorted(made),
                "stamps": {path: file_stamp(path) for path in {*earlier["stamps"], *made, *named, *headers}},
            }
        write_private(self._run, _RECORD, self._record)

    def stale_cmake_setting(self) -> str | None:
        """After the steps: the cause of failure, if CMake has used a setting of an earlier build."""
        references, files = self._references(), self._inputs.snapshots
        configured = {
            str(files.project / name).removesuffix("/CMakeFiles/cmake.check_cache")
            for name in files.changed
            if name.endswith("CMakeFiles/cmake.check_cache")
        }
        named = {references.cwd, *references.paths} if self._uses_cmake or "cmake" in references.words else ()
        causes = []
        for folder in sorted({*configured, *named}):
            with suppress(OSError):
                cache = Path(folder, _CMAKE_CACHE).read_text(errors="replace")
                entries = dict(re.findall(r"^(\w+):\w+=(.*)", cache, re.MULTILINE))
                if kept := self._kept_by_cmake(folder, entries, references.words, folder in configured):
                    causes.append(
                        f"{files.name(folder)}/{_CMAKE_CACHE} has kept {kept} from an earlier build; "
                        "delete that file, give cmake --fresh, or build in {build_dir}"
                    )
                write_private(self._run, _RECORD, self._record)
        return next(iter(causes), None)

    def _kept_by_cmake(
        self, folder: str, entries: dict[str, str], words: set[str], was_configured: bool
    ) -> str | None:
        files = self._inputs.snapshots
        given = {name for name in entries if f"-D{name}" in words or {"-D", name} <= words}
        wanted = {entry: self._env.get(name, "") for name, entry in _READ_ONCE.items()}
        digests = {entry: self._digest(value.split()) for entry, value in wanted.items()}
        checked = sorted(wanted.keys() & entries.keys() - given)
        # CMake writes this file only when it starts a new cache.
        markers = sorted(Path(folder).glob("CMakeFiles/*/CMakeSystem.cmake"))
        created = [file_stamp(path) for path in markers]
        known = self._record["cmake"].get(folder)
        if known and known["created"] == created:
            stale = [entry for entry in checked if known["variables"].get(entry) != digests[entry]]
        else:
            known, stale = {"created": created, "variables": digests, "defined": {}}, []
            if not any(files.name(path) in files.changed for path in markers):  # configured by hand
                held = {entry: f"{entries[entry]} {entries.get(f'{entry}_ARG1', '')}" for entry in checked}
                stale = [e for e in checked if not all(word in held[e] for word in wanted[e].split())]
        if was_configured:  # an option stays in the cache after its -D is taken off the command
            dropped = (name for name in known["defined"] if name not in given and f"-U{name}" not in words)
            stale += [name for name in dropped if self._digest(entries.get(name)) == known["defined"][name]]
        if stale:
            return stale[0]
        if was_configured:
            known["defined"] = {name: self._digest(entries[name]) for name in given}
        self._record["cmake"][folder] = known
        return None
