"""Checks that need the planned cases."""

import glob
import os
from collections.abc import Collection, Sequence
from itertools import pairwise

from profcollect.model import Case
from profcollect.spec.baseline import Baselines, Point
from profcollect.spec.fields import names_in
from profcollect.spec.load import Spec
from profcollect.spec.problems import suggest
from profcollect.spec.recipe import Recipe
from profcollect.spec.scope import BUILD_DIR, SPEC_DIR
from profcollect.spec.values import show, show_params

_SHARED_OUTPUT = (
    "build: it differs between cases but never names {build_dir}, so all of them would run "
    "the last program built; write its output into {build_dir}"
)
_UNUSED_OUTPUT = (
    "build: it differs between cases but nothing that runs names {build_dir}, so all of them would run "
    "one program; run the one in {build_dir}"
)


def check_builds(spec: Spec, cases: Sequence[Case], recipes: Sequence[tuple[Case, Recipe]]) -> None:
    """Builds that differ must not share their output."""
    for name, target in spec.targets.items():
        # Judged by the parameters too, since another mistake may have left no recipes.
        used, (written, read) = names_in(target.build), target.build_dir_uses
        values = (
            {ascii([case.params.get(key) for key in used]) for case in cases if case.target == name}
            if used
            else ()
        )
        if len(values) > 1 and not (written and read):
            spec.report(spec.line(name, "build"), _UNUSED_OUTPUT if written else _SHARED_OUTPUT)
    owners: dict[object, str] = {}
    for case, recipe in recipes:
        if (build := recipe.build) is None or BUILD_DIR in build.cwd:
            continue
        named = (following for step in build.steps for word, following in pairwise(step) if word == "-o")
        shared: list[object] = [
            (build.cwd, "-o", os.path.normpath(file)) for file in named if BUILD_DIR not in file
        ]
        if build.has_folder:  # a shared scratch file does no harm, since builds run one by one
            run = {os.path.normpath(word) for step in recipe.command for word in step}
            shared = [(build.cwd, "-o", file) for file in run if (build.cwd, "-o", file) in shared]
        else:
            # Targets also share an output if they share the `build` key, or run one local program.
            shared.append(id(spec.targets[case.target].build))
            if recipe.command and recipe.command[0][0].startswith((".", "\0")):
                shared.append((recipe.cwd, recipe.command[0][0]))
        if any(owners.setdefault(output, build.id) != build.id for output in shared):
            if not any(problem.line == spec.line(case.target, "build") for problem in spec.document.problems):
                spec.report(spec.line(case.target, "build"), _SHARED_OUTPUT)
            return


def check_files(spec: Spec, recipes: Sequence[tuple[Case, Recipe]]) -> None:
    """Without a setup or a build to make them, `cwd` and `inputs` must be there now."""
    plain = {
        (case.target, recipe.cwd, *recipe.inputs)
        for case, recipe in recipes
        if not (recipe.setup or recipe.build)
    }
    for target, cwd, *inputs in plain:
        for key, text in [("cwd", cwd), *(("inputs", pattern) for pattern in inputs)]:
            path = text.replace(SPEC_DIR, ".")
            found = glob.iglob(path, root_dir=spec.folder, recursive=True)  # noqa: PTH207
            if "\0" not in path and not (os.path.exists(spec.folder / path) or any(found)):  # noqa: PTH110
                spec.report(spec.line(target, key), f"{key}: no '{path}' in {spec.folder}")


def check_baselines(
    spec: Spec, cases: Sequence[Case], running: Collection[str], *, may_be_absent: bool
) -> None:
    targets = spec.targets
    # Rows are known only once measured, so their baselines are checked on reading.
    if not any(target.baseline for target in targets.values()) or any(t.row_params for t in targets.values()):
        return
    points = [Point(case.id, case.target, case.params, case.target in running) for case in cases]
    baselines, planned = Baselines(points, targets), {case.target for case in cases}
    for name in running:
        if not (wanted := targets[name].baseline):
            continue
        line = spec.line(name, "baseline")
        if not (baselines.exist(name) or may_be_absent) and wanted.get("target", name) in planned:
            known = (show(case.params[key]) for case in cases for key in wanted if key in case.params)
            hint = suggest(show(next(iter(wanted.values()))), known)
            spec.report(line, f"baseline: no case has {show_params(wanted)}{hint}")
        try:
            for point in points:
                if point.target == name:
                    baselines.of(point)
        except ValueError as error:
            spec.report(line, f"baseline: {error}")
