"""What may reach a measurement: the project's files, those outside it that it uses, and the environment."""

import glob
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from profcollect.runner.gpus import VISIBILITY_VARIABLES
from profcollect.runner.plan import PlannedCase
from profcollect.spec.formulas import SPEC_DIR
from profcollect.spec.load import studies_folder
from profcollect.spec.plan import SetupOrBuild
from profcollect.spec.scripts import ReferencedFiles, is_shared_place
from profcollect.tools import NoAnswer, ask

# These identify a login, a terminal or a job, and differ from one to the next.
_IDENTIFYING = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|USER|LOGNAME|MAIL|HOST(NAME)?|ENVIRONMENT|TMPDIR|DISPLAY|XAUTHORITY|STY|WINDOW(ID)?"
    r"|COLUMNS|LINES|PS\d|PROMPT_COMMAND|(NO_|FORCE_|LS_|CLI)?COLOR(S|TERM|FGBG)?|EDITOR|VISUAL|PAGER|KRB5CCNAME|MOTD_SHOWN"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST|JOB_(ID|NAME|URL)|BUILD_(ID|NUMBER|TAG|URL)"
    r"|TERM(CAP|IN\w+|_\w+)?|HIST(FILE|SIZE|CONTROL|IGNORE|TIME)\w*|(TMUX|_ModuleTable|__LMOD)\w*"
    r"|\w*SESSION(_?ID|_(KEY|NAME|MANAGER))?|(XDG|DBUS)_SESSION_\w+|XDG_(RUNTIME_DIR|SEAT|VTNR)"
    r"|(SSH|SUDO|GPG|GNOME|KONSOLE|KITTY|WAYLAND|WSL|WT|VSCODE|JPY|CI|GITHUB|ACTIONS|RUNNER|BUILDKITE)_\w+"
    r"|(SLURMD?|SBATCH|SALLOC|SRUN|SQUEUE|SCANCEL|PBS|LSB|LSF|SGE|FLUX|PMIX?)_(?!CPUS_PER_TASK|NTASKS)\w+"
    r"|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|PROFCOLLECT_(OWNER|LOCK_DIR)"
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")
_SEARCHED = ("PYTHONPATH", "LD_PRELOAD")
_SEARCHED_BY_BUILDS = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "LDFLAGS",
)
_COMPILERS = ("cc", "c++", "nvcc", "hipcc")  # make and CMake run them unnamed
_SECONDS = 60

_Groups = dict[tuple[str, str | None, str | None], set[str]]
"""The words of commands, by their `cwd`, PATH and LD_LIBRARY_PATH."""


def environment() -> dict[str, str]:
    """The variables that may change a result."""
    found = {name: value for name, value in os.environ.items() if not _IDENTIFYING.fullmatch(name)}
    if not os.environ.keys().isdisjoint(_JOB_IDS):  # a scheduler chooses which GPUs, and the user how many
        found |= {name: str(found[name].count(",")) for name in VISIBILITY_VARIABLES if name in found}
    return found


def project_of(folder: Path) -> Path:
    """The git checkout that holds the spec's folder, or else that folder."""
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    return folder if top == folder or is_shared_place(str(top)) or folder == studies_folder() else top


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def described_environment(overridden: set[str]) -> dict[str, str]:
    """By the names that a message gives them."""
    variables = {f"${name}": value for name, value in environment().items() if name not in overridden}
    return variables | {"the number of usable cores": str(usable_cores())}


def of_cases(work: Iterable[PlannedCase], folder: Path) -> set[str]:
    """Paths and glob patterns. One that a command names has a final slash."""
    groups: _Groups = {}
    for planned in work:
        recipe, harness_input = planned.recipe, planned.recipe.harness_input
        texts = _group(groups, recipe.cwd, recipe.env, *recipe.command, *recipe.validate)
        if harness_input:
            code = (harness_input.get(key) for key in ("function", "reference", "source"))
            files = (os.path.join(SPEC_DIR, text) for text in code if isinstance(text, str))
            texts.update(
                [harness_input.get("python", sys.executable)], harness_input.get("options", ()), files
            )
    return _used(groups, folder, _SEARCHED, marks=True)


def of_preparations(preparations: Iterable[SetupOrBuild], folder: Path) -> set[str]:
    groups: _Groups = {}
    for each in preparations:
        _group(groups, each.cwd, each.env, *each.steps)
    compilers = filter(None, map(shutil.which, _COMPILERS if groups else ()))
    return _used(groups, folder, (*_SEARCHED, *_SEARCHED_BY_BUILDS)).union(compilers)


def _group(groups: _Groups, cwd: str, env: Mapping[str, str], *steps: list[str]) -> set[str]:
    """Commands that find files alike are searched together, so that thousands cost little more than one."""
    texts = groups.setdefault((cwd, env.get("PATH"), env.get("LD_LIBRARY_PATH")), set())
    texts.update(*steps, (value for name, value in env.items() if name not in ("PATH", "LD_LIBRARY_PATH")))
    return texts


def _used(groups: _Groups, folder: Path, variables: Iterable[str], *, marks: bool = False) -> set[str]:
    found: set[str] = set()
    for (cwd, path, search), texts in groups.items():
        given = {"PATH": path, "LD_LIBRARY_PATH": search}
        env = environment() | {
            name: text.replace(SPEC_DIR, str(folder)) for name, text in given.items() if text
        }
        mentions = ReferencedFiles(
            [*texts, cwd, *(env.get(name, "") for name in variables)], folder, cwd, env
        )
        here = Path(mentions.cwd)
        found |= mentions.paths | libraries(mentions.paths - mentions.tools, here, env)
        found |= {f"{path}/" for path in mentions.in_command if marks and not here.is_relative_to(path)}
        # A library that is loaded by name at run time is on no list.
        found |= {f"{glob.escape(each)}/*.so*" for each in _library_folders(here, env)}
        if not marks:  # nor is an archive that the linker finds
            found |= {f"{glob.escape(each)}/*.a" for each in _library_folders(here, env, "LIBRARY_PATH")}
        for python in mentions.paths:
            if re.search(r"/python[\d.]*$", python) and os.access(python, os.X_OK):
                found.update(_packages(python, mentions.words))
    return found


def _library_folders(cwd: Path, env: Mapping[str, str], name: str = "LD_LIBRARY_PATH") -> list[str]:
    return [str(cwd / each) for each in env.get(name, "").split(":") if each and "\0" not in each]


def libraries(paths: Iterable[str], cwd: Path, env: Mapping[str, str]) -> set[str]:
    """What the loader would load for those of the files that are programs or libraries."""
    given = {
        "PATH": os.environ.get("PATH", os.defpath),
        "LD_LIBRARY_PATH": ":".join(_library_folders(cwd, env)),
    }
    with suppress(NoAnswer):
        if programs := set(map(os.path.realpath, filter(_is_elf, paths))):  # $ORIGIN follows links
            listed = ask(["ldd", *programs], _SECONDS, given, cwd=cwd).output
            return {
                str(cwd / path) for path in re.findall(r"^\t(?:.* => )?(.*/.*) \(0x", listed, re.MULTILINE)
            }
    return set()


def _is_elf(path: str) -> bool:
    with suppress(OSError):
        if (os.access(path, os.X_OK) or ".so" in path) and Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(4) == b"\x7fELF"
    return False


def _packages(python: str, words: set[str]) -> Iterator[str]:
    """Every installed package by its record, and in full those that are named or installed as editable."""
    with suppress(NoAnswer):
        asked = ask([python, "-E", "-c", "import sys; print('\\n'.join(sys.path))"], _SECONDS)
        for site in map(Path, asked.output.splitlines()[1:]):
            if not site.name.endswith("-packages"):
                continue
            yield from (
                f"{glob.escape(str(site))}/{pattern}" for pattern in ("*.dist-info/RECORD", "*.p[yt]*")
            )
            yield from (str(package) for package in site.iterdir() if package.name in words)
            for record in site.glob("*.dist-info/direct_url.json"):
                with suppress(OSError, ValueError, KeyError):
                    origin = json.loads(record.read_bytes())
                    if origin["dir_info"]["editable"] and not record.parent.name.startswith("profcollect-"):
                        yield unquote(urlparse(origin["url"]).path)
