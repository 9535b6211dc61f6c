"""Reading a stored run through an edited spec: which edits apply, and which need measuring again."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from profcollect.analysis.totals import Iterations
from profcollect.errors import LineError, ProfcollectError
from profcollect.results.folder import Manifest
from profcollect.spec.fields import names_in
from profcollect.spec.formulas import Scope, read_formula, with_dependencies
from profcollect.spec.keys import Target
from profcollect.spec.limits import NEW, using_limits
from profcollect.spec.load import Spec, stored_spec, unread_key_warnings
from profcollect.spec.selection import apply_settings

# The line number of a formula that --iterations gave.
_ON_THE_COMMAND_LINE = 0
_APPLIED = ("work", "metrics", "baseline", "peaks")
# An edit to one of these takes effect only when the run is measured again.
_MEASURED = ("command", "kernel", "function", "build", "env", "capture", "validate", "timing", "kernels")


@dataclass
class Edits:
    """A stored run's targets as an edited spec changes them."""

    targets: dict[str, Target] = field(default_factory=dict)
    """Each stored target as it was measured, with the edited formulas."""
    lets: dict[str, set[str]] = field(default_factory=dict)
    """For each target, the `let` values to work out anew."""
    warnings: list[str] = field(default_factory=list)


def manifest_spec(manifest: Manifest) -> Spec:
    """The spec as it was run."""
    return stored_spec(manifest.spec, Path(manifest.spec_file), manifest.csv_files)


def apply_edits(manifest: Manifest, spec: Spec, iterations: str | None = None) -> Edits:
    """Apply the edits in `spec` that need no new measurement. `iterations` is from --iterations, and wins."""
    stored = spec if spec.text == manifest.spec else manifest_spec(manifest)
    if spec is not stored:
        with suppress(ProfcollectError):
            apply_settings(stored, manifest.options.set)  # a `let` may have been set to a formula
    edits, ignored = Edits(warnings=unread_key_warnings(stored)), []
    for name in manifest.targets:
        target = _target(stored, name)
        if manifest.imported:  # the spec's way of measuring does not apply to imported files
            target = target.model_copy(update={"timing": "auto", "function": None})
        target = with_iterations(target, manifest.options.iterations)
        edits.lets[name] = set()
        if spec is not stored:
            target, edits.lets[name], unapplied = _edited(target, name, stored, spec, manifest)
            ignored += [f"`{key}`" for key in unapplied]
        with using_limits(NEW):
            edits.targets[name] = with_iterations(target, iterations)
    if ignored:
        remedy = "import the files again" if manifest.imported else "`profcollect run --resume` applies that"
        edits.warnings.append(
            f"{spec.file.name} differs from the run in {', '.join(dict.fromkeys(ignored))}, "
            f"and the figures stay as they were measured; {remedy}"
        )
    return edits


def _edited(
    target: Target, name: str, stored: Spec, spec: Spec, manifest: Manifest
) -> tuple[Target, set[str], list[str]]:
    """The target with the edits that apply, the `let` values to work out anew, and the other edits."""
    edited = _target(spec, name)

    def differs(key: str) -> bool:
        # A spec of formulas alone says nothing of how to measure.
        is_specified = edited.command or edited.in_harness or spec.written(name, key) is not None
        return bool(is_specified) and spec.written(name, key) != stored.written(name, key)

    ignored = [key for key in (("kernels",) if manifest.imported else _MEASURED) if differs(key)]
    changed = {
        key: formula
        for key, formula in edited.let.items()
        if key not in manifest.options.settings
        and (key not in target.let or target.let[key].text != formula.text)
    }
    fixed = set() if manifest.imported else _given_to_program(target)
    ignored += [f"let.{key}" for key in changed if key in fixed]
    changed = {key: formula for key, formula in changed.items() if key not in fixed}
    let = target.let | changed
    anew = {key for key in let if not with_dependencies([key], let).isdisjoint(changed)}
    applied = [*_APPLIED]
    if differs("iterations"):
        # If the command was edited too, the new count probably describes the new command.
        is_measured = target.in_harness or not {"command", "build", "env"}.isdisjoint(ignored)
        if is_measured and not manifest.imported:
            ignored.append("iterations")
        else:
            applied.append("iterations")
    target = target.model_copy(update={key: getattr(edited, key) for key in applied} | {"let": let})
    return target, anew - manifest.options.settings.keys(), ignored


def with_iterations(target: Target, text: str | None) -> Target:
    """The target with the value of --iterations, if one was given."""
    if text is None:
        return target
    try:
        return target.model_copy(update={"iterations": read_formula(text, _ON_THE_COMMAND_LINE)})
    except ValueError as error:
        raise ProfcollectError(f"--iterations: {error}") from None


def iterations_of(target: Target, scope: Scope) -> Iterations | LineError:
    """Evaluate `iterations`. A stored formula's error is returned, since the rest of the run is readable."""
    if target.iterations is None:
        return None
    if target.is_per_launch(scope):
        return "launches"
    try:
        return target.iterations.count(scope)
    except LineError as error:
        if target.iterations.is_stored:
            return error
        where = "--iterations" if target.iterations.line == _ON_THE_COMMAND_LINE else "iterations"
        raise ProfcollectError(f"{where}: {error}; give a whole number, a formula or `launches`") from None


def _target(spec: Spec, name: str) -> Target:
    if name in spec.targets:
        return spec.targets[name]
    if "targets" not in spec.document.data:
        return next(iter(spec.targets.values()))
    raise ProfcollectError(f"{spec.file} has no target '{name}', which the run has")


def _given_to_program(target: Target) -> set[str]:
    """The `let` values that reached the measured program. Python code may have read any of them."""
    if target.function or (target.kernel and isinstance(target.kernel.reference, str)):
        return set(target.let)
    if not target.in_harness:
        target = target.model_copy(update={"iterations": None})
    return with_dependencies(target.program_names | names_in(target.setup), target.let) & target.let.keys()
