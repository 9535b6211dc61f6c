"""What a setup or a build depends on, and whether the one that a run has still holds."""

import os
from pathlib import Path

from profcollect.kernels.sources import C_SUFFIXES
from profcollect.results.entries import LEFT_DAEMONS, MADE, Pass
from profcollect.runner.arguments import words
from profcollect.runner.files import MISSING, Dependency
from profcollect.runner.workbench import Workbench
from profcollect.spec.build_files import BUILD_TOOLS, SCRIPT_SUFFIXES, files_under, is_makefile, makefiles
from profcollect.spec.recipe import Preparation
from profcollect.spec.scope import BUILD_DIR

LOADED_SUFFIXES = frozenset((".so", ".dylib", ".cubin", ".fatbin", ".ptx", ".hsaco", ".co", ".spv"))


def tools_of(preparation: Preparation) -> set[str]:
    """The build tools that its steps run."""
    programs = (word.text for argv in preparation.steps for word in words(argv) if word.is_program)
    return {Path(program).name for program in programs} & BUILD_TOOLS


def finds_own_sources(preparation: Preparation) -> bool:
    return preparation.kind == "build" and not preparation.inputs and bool(tools_of(preparation))


def source_folders(bench: Workbench, preparation: Preparation) -> list[Path]:
    """The folders with a makefile that the steps name, or else the one that they run in."""
    places = bench.places.of_build(preparation)
    cwd = Path(places.cwd(preparation.cwd))
    texts = (word.text for argv in preparation.steps for word in words(argv) if BUILD_DIR not in word.text)
    named = [cwd / places.real(text.removeprefix("-C").removeprefix("-S")) for text in texts]
    folders = [path for path in named if os.path.isdir(path) and makefiles([path])]  # noqa: PTH112
    folders = folders or [Path(places.spec) if BUILD_DIR in preparation.cwd else cwd]
    return list(dict.fromkeys(Path(os.path.normpath(folder)) for folder in folders))


def files_nearby(folders: list[Path]) -> list[Path]:
    return list({path: None for folder in folders for path in files_under(folder)})


def dependencies(bench: Workbench, preparation: Preparation) -> tuple[dict[str, Dependency], set[str]]:
    """The files that it reads, and which of them are only suspected.

    A change to a suspect calls for a fresh build, whose programs then show whether it mattered.
    """
    places = bench.places.of_build(preparation)
    cwd = places.cwd(preparation.cwd)
    found = bench.files.named(preparation.steps, preparation.inputs, cwd, preparation.env, places.real)
    named = [Path(file.path) for file in found.values() if file.certain]
    is_script = any(path.suffix in SCRIPT_SUFFIXES for path in named)
    if preparation.kind != "build" or not (is_script or tools_of(preparation)):
        return found, set()
    if is_script and not preparation.inputs:
        # A script names its sources where we cannot see, so all those beside the spec count.
        for path in files_under(Path(places.spec)):
            if path.suffix in C_SUFFIXES:
                found.setdefault(str(path.relative_to(places.spec)), Dependency(str(path), True))
    folders = source_folders(bench, preparation)
    paths = makefiles([*folders, *named])
    if finds_own_sources(preparation):
        suffixes = C_SUFFIXES | LOADED_SUFFIXES
        paths += (path for path in files_nearby(folders) if path.suffix in suffixes or is_makefile(path))
    # Not certain, since the build may be what writes them.
    suspects = {os.path.relpath(path, places.spec): Dependency(str(path), False) for path in paths}
    unnamed = {name: file for name, file in suspects.items() if name not in found}
    return found | unnamed, set(unnamed)


def is_unchanged(bench: Workbench, preparation: Preparation) -> bool:
    """What it made is there, and no file that we know it to read has changed."""
    earlier = next(bench.state.case(preparation.id).results(), None)
    # What a setup started has ended with the attempt.
    if earlier is None or LEFT_DAEMONS in earlier.sources:
        return False
    # A build tool can fail for want of a compiler, and leave a good program in place.
    if earlier.status != "ok" and not (finds_own_sources(preparation) and code_made(earlier)):
        return False
    (files, _), folder = dependencies(bench, preparation), Path(bench.places.of_build(preparation).build)
    if any(file.certain and name not in earlier.files for name, file in files.items()):
        return False
    for name, recorded in earlier.files.items():
        if name.startswith(MADE):
            unchanged = os.path.lexists(folder / name.removeprefix(MADE))
        else:
            now = bench.files.digest(files[name]) if name in files else MISSING
            # A log may have grown, but a program built outside {build_dir} must still be this one.
            is_log = name in earlier.wrote and now != MISSING and not files[name].runnable
            unchanged = now == recorded or is_log
        if not unchanged:
            return False
    return True


def code_made(result: Pass) -> dict[str, str]:
    """The digests of the files in {build_dir} that hold code."""
    return {name: found for name, found in result.files.items() if name.startswith(MADE) and found}


def is_reusable(bench: Workbench, preparation: Preparation) -> bool:
    return not finds_own_sources(preparation) and is_unchanged(bench, preparation)
