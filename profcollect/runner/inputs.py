"""Watching a run's inputs, and telling the files that the sweep writes from those that somebody edits.

No system says who wrote a file. So one counts as the sweep's if it appeared while the sweep ran, or if it
changed each time that some case ran. Sources and declared `inputs` need more proof.
"""

import glob
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from profcollect.results.folder import list_runs
from profcollect.results.journal import Watched
from profcollect.runner import dependencies
from profcollect.runner.attempt import Attempt
from profcollect.runner.snapshots import Snapshots, is_code, is_compiled, size_and_time
from profcollect.spec.formulas import SPEC_DIR
from profcollect.spec.scripts import C_SUFFIXES, is_source

# Between passes, looking for what they wrote may take this long, and this share of the time.
_FREE_SECONDS, _LOOKING_SHARE = 0.003, 0.005
_MOST_SEARCHED_FILES, _LARGEST_SEARCHED = 50, 2**26


class Inputs:
    def __init__(
        self, attempt: Attempt, writer: str | None, *, leads: bool = True, with_environment: bool = True
    ) -> None:
        """Without a writer's name, nothing is stored. A Slurm task follows the first job, which `leads`."""
        plan, run = attempt.plan, attempt.folder
        self._attempt, self._writer, self._leads = attempt, writer, leads
        self.snapshots = files = Snapshots(plan.spec, run.path)
        texts = {text.replace(SPEC_DIR, ".") for planned in plan.work for text in planned.recipe.inputs}
        self._declared = {f"{files.name(plan.spec.folder / text)}/" for text in texts if "\0" not in text}
        self._streams = {files.name(os.path.realpath(f"/dev/{name}")) for name in ("stdout", "stderr")}
        self._earlier, self._ended = run.watched()
        self._outputs = {name for each in self._earlier for name in each.outputs}
        self._products = {name for each in self._earlier for name in each.products}
        # What an earlier run created is there already, and is still no input.
        others = [other.folder for other in list_runs(run.path.parent, "*") if other.folder.path != run.path]
        last = others[-1].watched()[0] if others else []
        self._known_outputs = self._outputs.union(*(each.outputs for each in last))
        self._known_products = self._products.union(*(each.products for each in last))
        self._snapshots = attempt.state.snapshots()
        self._lock, self._ran = threading.Lock(), set[object]()
        # By a case's or a target's pass, the looks that followed it; by a file, those that found it changed.
        self._looks: dict[object, set[int]] = defaultdict(set)
        self._writes: dict[str, set[int]] = defaultdict(set)
        self._start, self._spent = time.monotonic(), -_FREE_SECONDS
        self._used: set[str] = set()
        """What the cases' commands name or load."""
        self._trees = {"."}
        self._lists: dict[str, str] = {}
        self.overwritten: set[str] = set()
        """Programs that somebody has replaced since they were built, which a Slurm task cannot mend."""
        self._read_changes(with_environment=with_environment)

    def _read_changes(self, *, with_environment: bool) -> None:
        """Take in what has changed since the last attempt."""
        plan, files = self._attempt.plan, self.snapshots
        declared = (f"{files.project / root}/" for root in self._declared)
        files.look([str(files.project), *declared, *self._paths()])
        if self._leads and with_environment:
            overridden = set.intersection(*(set(target.env) for target in plan.spec.targets.values()))
            files.read_environment(dependencies.described_environment(overridden))
        if self._leads:
            is_own = {name: self._was_left_by_the_last_attempt(name) for name in files.changed}
        else:  # other tasks are writing their outputs by now, so only code can be judged
            old = (name for name, stamp in files.changed.items() if stamp and name not in self._known_outputs)
            is_own = {name: False for name in old if is_code(files.project / name)}
        self._take(self._with_own_reports(is_own))

    def _paths(self) -> set[str]:
        plan, name = self._attempt.plan, self.snapshots.name
        used = dependencies.of_cases(plan.work, plan.spec.folder)
        built = dependencies.of_preparations(plan.preparations(), plan.spec.folder)
        self._used.update(map(name, used))
        self._trees.update(name(path) for path in built if "-packages" not in path and Path(path).is_dir())
        return used | built

    def exists(self, pattern: str) -> bool:
        """Whether an entry of `inputs` matches a file."""
        files = self.snapshots
        root = files.name(self._attempt.plan.spec.folder / pattern)
        return bool(files.roots.get(f"{root}/") or glob.glob(root, root_dir=files.project, recursive=True))

    def is_used(self, name: str) -> bool:
        return name in self._used

    def _was_left_by_the_last_attempt(self, name: str) -> bool:
        files = self.snapshots
        stamp, is_output = files.stamps.get(name), name in self._outputs
        if stamp is None:
            return is_output or name in self._products
        if name in self._streams or any(e.outputs.get(name) == size_and_time(stamp) for e in self._earlier):
            return True
        if all(each.is_final for each in self._earlier):
            return False
        # It was cut off, and could not note what the process in flight had written.
        was_running = int(stamp.rpartition(" ")[2]) <= self._ended and not self._is_declared(name)
        is_rewritten = is_output and (was_running or not is_code(files.project / name))
        if is_own := is_rewritten or (was_running and not files.changed[name]):
            self._outputs.add(name)
            self._known_outputs.add(name)
        return is_own

    def _is_declared(self, name: str) -> bool:
        return any(name in self.snapshots.roots[root] for root in self._declared)

    def rewritten_files(self, endings: tuple[str, ...]) -> list[Path]:
        """The watched files with these endings, but for those already returned as they are now."""
        self.snapshots.look()
        known = self._lists
        self._lists = {name: stamp for name, stamp in self.snapshots.stamps.items() if name.endswith(endings)}
        return [self.snapshots.project / name for name, _ in self._lists.items() - known.items()]

    def after_preparing(self, read: Iterable[str], loaded: set[str]) -> tuple[list[str], list[str]]:
        """The files that a setup or a build has written, and the sources that were edited meanwhile."""
        files = self.snapshots
        files.look([*read, *loaded])
        self._used.update(map(files.name, loaded))
        is_own = {
            name: not (stamp and is_source(name)) or name in self._known_products or files.is_as_before(name)
            for name, stamp in files.changed.items()
        }
        written = sorted((files.stamps.keys() & filter(is_own.get, is_own)) - self._streams)
        self._products.update(written)
        self._known_products.update(written)
        return written, self._take(is_own)

    def after_all_builds(self) -> None:
        """Programs that were built among the sources can now tell their libraries."""
        self.snapshots.look(self._paths())
        self._take({})

    def has_built_files(self) -> bool:
        """Whether make could find something that an earlier build left among the sources."""
        files = self.snapshots
        return any(
            (is_code if name in self._known_products else is_compiled)(files.project / name)
            for tree in self._trees
            for name in files.roots.get(tree, ())
        )

    def after_pass(self, target: str, case: str, name: str) -> None:
        with self._lock:
            self._ran |= {None, (target, name), (case, name)}
            # Two looks tell a log from an edit, which a kill must not leave undecided.
            is_due = len(self._looks[None]) < 1 + bool(self._writes)
            if is_due or self._spent <= _LOOKING_SHARE * (time.monotonic() - self._start):
                start = time.monotonic()
                if found := {name for name in self._look() - self._outputs if self._is_output(name)}:
                    self._outputs |= found
                    self._publish()
                self._spent += time.monotonic() - start

    def _look(self) -> set[str]:
        changed, number = self.snapshots.look(), len(self._looks[None])
        while self._ran:
            self._looks[self._ran.pop()].add(number)
        for name in changed:
            self._writes[name].add(number)
        return changed

    def _is_output(self, name: str) -> bool:
        files, writes = self.snapshots, self._writes[name]
        is_new = not files.changed[name] and name not in self._products
        is_known = is_new or name in self._known_outputs
        needs_proof = self._is_declared(name) or (is_source(name) and not (is_new and len(writes) < 2))
        if name in self._streams or (is_known and not needs_proof):
            return True
        is_regular = len(writes) > 1 and any(len(one) > 1 and one <= writes for one in self._looks.values())
        return is_regular and (is_known or not is_code(files.project / name) or files.is_as_before(name))

    def finish(self, *, is_last: bool = False) -> tuple[list[str], list[str]]:
        """The files edited in mid-run that outdate its results, and those that are left to the next resume.

        A build's sources are left, since they were compiled before. After a last try, so is any file that
        no command is known to read, or a busy folder could keep a run from ever giving a result.
        """
        files = self.snapshots
        if self._ran:
            self._look()
        is_own = {name: self._is_output(name) for name in files.changed}
        self._outputs = self._outputs - is_own.keys() | {name for name in is_own if is_own[name]}
        self._known_outputs |= self._outputs
        is_own = self._with_own_reports(is_own)
        unread = (n for n in is_own if not (is_own[n] or n in self._used or self._is_declared(n)))
        left = {name for name in unread if is_last or (name.endswith(C_SUFFIXES) and name in files.roots)}
        judged = {name: own for name, own in is_own.items() if name not in left}
        return self._take(judged, in_use=True, is_final=True), sorted(left)

    def _take(self, is_own: Mapping[str, bool], *, in_use: bool = False, is_final: bool = False) -> list[str]:
        edited = self.snapshots.take(is_own, in_use=in_use)
        if not self._leads:
            self.overwritten.update(n for n in edited if is_code(self.snapshots.project / n))
        if self._writer:
            self.snapshots.save(as_latest=self._leads)
        self._publish(is_final=is_final)
        return edited

    def _with_own_reports(self, is_own: dict[str, bool]) -> dict[str, bool]:
        """A file that names the run is an export of it, or its messages under `tee`."""
        for name in [name for name, own in is_own.items() if not own][:_MOST_SEARCHED_FILES]:
            path = self.snapshots.project / name
            with suppress(OSError):
                if not is_code(path) and path.stat().st_size < _LARGEST_SEARCHED:
                    is_own[name] = self._attempt.folder.id.encode() in path.read_bytes()
        return is_own

    def _publish(self, *, is_final: bool = False) -> None:
        attempt, files = self._attempt, self.snapshots
        self._snapshots.add(files.id)
        attempt.state.current = {each for each in self._snapshots if files.since(each) == []}
        outputs = {name: size_and_time(files.stamps.get(name, "")) for name in self._outputs}
        if self._writer:
            watched = Watched(sorted(attempt.state.current), outputs, sorted(self._products), is_final)
            attempt.folder.record_watched(attempt.number, self._writer, watched)
