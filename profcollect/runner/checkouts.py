"""Copies of a repository's files, as of a commit or as they are now. Nothing is written to the repository."""

import glob
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from profcollect.errors import ProfcollectError
from profcollect.model import Commit
from profcollect.results.folder import git_commit
from profcollect.runner.snapshots import is_code

MAX_COMMITS = 100
WORKING_TREE = "working-tree"
_SUBMODULE = "160000"
# A git hook sets these, and they would redirect the commands that run in a submodule.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class GitError(ProfcollectError):
    pass


def _git(folder: Path, *words: str, index: Path | None = None) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    env |= {"GIT_INDEX_FILE": str(index)} if index else {}
    settings = ("core.splitIndex=false", "core.sparseCheckout=false", f"core.hooksPath={os.devnull}")
    command = ["git", "--no-optional-locks", *(word for each in settings for word in ("-c", each)), *words]
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: "))
    return os.fsdecode(done.stdout)


def _names(folder: Path, *words: str) -> list[str]:
    return _git(folder, *words).split("\0")[:-1]


class Repository:
    """The git repository that holds a spec."""

    def __init__(self, spec: Path) -> None:
        try:
            self.top = Path(_git(spec.parent, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
        except GitError as error:
            raise ProfcollectError(f"{spec} must be in a git repository: {error}") from None
        self.spec = spec.parent.resolve().relative_to(self.top) / spec.name

    def commit(self, ref: str, flag: str) -> Commit:
        try:
            full = _git(self.top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
            line = _git(self.top, "show", "--no-patch", "--no-show-signature", "--format=%h %s", full, "--")
        except GitError:
            is_shallow = _git(self.top, "rev-parse", "--is-shallow-repository").startswith("true")
            advice = "; this clone is shallow, so fetch that commit first" * is_shallow
            raise ProfcollectError(f"{flag}: '{ref}' is not a commit of {self.top}{advice}") from None
        name, _, subject = line.strip().partition(" ")
        return Commit(name, full, os.fsencode(subject).decode(errors="replace"))

    def commits(self, text: str) -> list[Commit]:
        """`A,B`, in which any entry may be a range `A..B`. As in git, a range leaves out A."""
        refs: list[str] = []
        for entry in filter(None, map(str.strip, text.split(","))):
            first, dots, last = entry.partition("..")
            if not dots:
                refs.append(entry)
                continue
            old, new = (self.commit(end or "HEAD", "--commits").id for end in (first, last))
            refs += _git(self.top, "rev-list", "--first-parent", "--reverse", f"{old}..{new}", "--").split()
        if not 0 < len(refs) <= MAX_COMMITS:
            advice = f"the limit is {MAX_COMMITS}" if refs else "a range is written OLDER..NEWER"
            raise ProfcollectError(f"--commits: '{text}' has {len(refs):,} commits; {advice}")
        return list(dict.fromkeys(self.commit(ref, "--commits") for ref in refs))

    def working_tree(self) -> Commit:
        return Commit(WORKING_TREE, git_commit(self.top) or "", "")

    def copy(self, commit: Commit, to: Path, without: Path) -> None:
        """Of the working tree, this copies what git does not ignore, but not the runs in `without`."""
        to.mkdir()
        if commit.name == WORKING_TREE:
            _copy_working_tree(self.top, to, without.resolve())
        else:
            try:
                _copy_commit(self.top, commit.id, to, to.with_suffix(".index"))
            except GitError as error:
                raise ProfcollectError(f"{commit.name} cannot be checked out: {error}") from None

    def link_untracked(self, copy: Path, inputs: Iterable[str]) -> None:
        """Link what no commit has and a program needs: Python environments, and the data among `inputs`."""
        untracked = _names(self.top, "ls-files", "-z", "--others", "--directory")
        links = [path for name in untracked if is_environment(path := self.top / name)]
        folder = self.top / self.spec.parent
        for pattern in inputs:
            for name in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
                path = Path(os.path.normpath(folder / name))
                links += (file for file in (path, *path.rglob("*")) if file.is_file() and not is_code(file))
        prefixes = tuple(untracked)
        for path in (path for path in links if path.is_relative_to(self.top)):
            link = copy / path.relative_to(self.top)
            if f"{path.relative_to(self.top)}/".startswith(prefixes) and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)

    def tracked(self) -> set[str]:
        return set(_names(self.top, "ls-files", "-z"))


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _copy_commit(top: Path, commit: str, to: Path, index: Path) -> None:
    # `git archive` would obey export-ignore, and a worktree would have to be unregistered after a kill.
    _git(top, "read-tree", commit, index=index)
    _git(top, f"--work-tree={to}", "checkout-index", "--all", index=index)
    index.unlink()
    for entry in _names(top, "ls-tree", "-z", "-r", commit):
        details, _, name = entry.partition("\t")
        mode, _, pinned = details.split()
        if mode == _SUBMODULE and (top / name / ".git").exists():
            _copy_commit(top / name, pinned, to / name, index)


def _copy_working_tree(top: Path, to: Path, without: Path) -> None:
    names = _names(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    folders = {top / name.partition("/")[0] for name in names}
    # With `--results .`, only the folders of the runs themselves are left out.
    runs = [manifest.parent for manifest in without.glob("*/*/manifest.json")]
    left_out = tuple(f"{folder}/" for folder in (*runs, *filter(is_environment, folders)))
    for name in dict.fromkeys(names):
        path = top / name
        if str(path).startswith(left_out):
            continue
        if path.is_symlink() or path.is_file():
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, to / name, follow_symlinks=False)
        elif (path / ".git").exists():
            _copy_working_tree(path, to / name, without)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed even if this process is killed."""
    folder = tempfile.mkdtemp(prefix="profcollect-")
    # The second try is for files that a build wrote before it was ended too.
    script = 'read -r word; rm -rf "$1"; [ -n "$word" ] || { sleep 3; rm -rf "$1"; }'
    cleaner = subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield Path(folder).resolve()
    finally:
        cleaner.communicate(b"done\n")
