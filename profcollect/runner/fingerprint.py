"""Which of a case's earlier passes still hold, and why the others are measured again."""

from profcollect.model import FAULTS
from profcollect.results.journal import SETTINGS, Begin, CaseState
from profcollect.runner.commands import pass_name
from profcollect.runner.plan import PlannedCase, PlannedTarget
from profcollect.spec.plan import digest, written_keys
from profcollect.text import listing

# Settings that decide whether a pass runs or how it is shown, and not what it measures.
_IDLE_SETTINGS = {"where", "budget"}
_ANY_PROFILER = "profiled"
# Raise it when the harness, profilers or captures measure differently, so that --resume measures again.
_METHOD = 2


class Fingerprints:
    """Digests of what the spec, the builds and the device decide of one target's passes."""

    def __init__(self, target: PlannedTarget) -> None:
        keys = target.keys
        self._device = target.device and (*target.device.model, target.device.driver)
        self._validation, self._outputs = (
            written_keys(keys.validation),
            digest(written_keys(keys.capture), written_keys(keys.unsupported)),
        )
        self._kernels = digest(written_keys(keys.kernels)) if keys.kernels else ""
        self._in_outputs = sorted(keys.pattern_names("capture", "validate", "unsupported"))
        self._in_kernels = sorted(keys.pattern_names("kernels"))
        self._profilers = {
            pass_name(tool, role): (
                tool.settings.model_dump(exclude=_IDLE_SETTINGS, exclude_defaults=True),
                tool.requested(role),
            )
            for tool in target.profilers
            for role in tool.roles
        }

    def __call__(self, planned: PlannedCase, built: object) -> dict[str, str]:
        recipe, values = planned.recipe, planned.recipe.patterns.values
        env = sorted(recipe.env.items())
        program = digest(
            _METHOD, recipe.command, recipe.harness_input, env, recipe.cwd, recipe.inputs, built, self._device
        )
        judging = (self._validation, recipe.validate, recipe.bounds and (recipe.bounds, self._outputs))
        verdict = digest(program, judging, [values[name] for name in self._in_outputs], recipe.rows_file)
        kernels = self._kernels + "".join([digest(values[name]) for name in self._in_kernels])
        kernels += "".join([f" {size}" for size in recipe.patterns.kernels.blocks])
        if planned.target.keys.rows:  # each row's kernels are chosen by its parameters
            kernels += digest(self._outputs, planned.case.params)
        profiled = f"{program}{kernels}{'' if recipe.iterations is None else 'n'}"
        return {
            "time": f"{verdict} {self._outputs}",
            _ANY_PROFILER: profiled,
            SETTINGS: planned.case.settings or "",
            **{name: digest(profiled, settings) for name, settings in self._profilers.items()},
        }


def still_valid(state: CaseState, keys: dict[str, str]) -> dict[str, int]:
    """How many results of each pass hold, given that no input has changed. Failures are measured again.

    A wrong answer is not, since one that comes only at times would then pass for right.
    """
    assert state.begin
    before = state.begin.keys
    if any(result.status == "invalid" for result in state.results()):
        is_same = before.get("time", "").split()[:1] == keys.get("time", "").split()[:1]
        return {name: len(results) for name, results in state.passes.items() if is_same and name != "prepare"}
    keep = {}
    for name, results in state.passes.items():
        # A profiler that is not asked for this time keeps what it measured of the same program.
        key = (
            "time"
            if results[0].role in ("compile", "validate", "time")
            else name
            if name in keys
            else _ANY_PROFILER
        )
        count = next(
            (index for index, result in enumerate(results) if result.status in (*FAULTS, "skipped")),
            len(results),
        )
        if count and key in keys and before.get(key) == keys[key]:
            keep[name] = count
    return keep


def why_measured(state: CaseState, begin: Begin, changed: list[str] | None, env: dict[str, str]) -> str:
    """For a case that has work to do. `changed` are the files and variables, and `env` is the spec's."""
    earlier, first = (
        state.begin,
        next((result for result in state.results() if result.role != "prepare"), None),
    )
    if not (earlier and first):
        return "failed before" if state.passes else "not measured yet"
    if changed is None:
        return "the run has no record of the files and the environment at the time"
    if changed:
        return f"{listing(changed, 3)} changed"
    if (
        (old := earlier.device)
        and (new := begin.device)
        and (old.model, old.driver) != (new.model, new.driver)
    ):
        return f"the device was {old.name}" if old.model != new.model else f"the driver was {old.driver}"
    if names := [name for name, value in env.items() if "\0" not in value and first.env.get(name) != value]:
        return f"{listing(names, 3)} changed in the spec's `env`"
    if differing := [
        name for name in begin.keys if earlier.keys.get(name, begin.keys[name]) != begin.keys[name]
    ]:
        if "time" not in differing and SETTINGS not in differing:
            return "the spec's settings for profiling changed"
        is_rebuilt = SETTINGS not in differing and begin.preparations
        return "a build or a setup made new files" if is_rebuilt else "the spec changed"
    return "failed before" if any(result.status in FAULTS for result in state.results()) else "unfinished"
