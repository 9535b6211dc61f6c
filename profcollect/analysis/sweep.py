"""Running a spec from Python or the command line."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import cast

from profcollect.analysis.run import Run
from profcollect.parsers.errors import ProfcollectError
from profcollect.results.manifest import Options, check_label, check_storable
from profcollect.runner.attempt import (
    Attempt,
    Executor,
    cases_left_out,
    continued,
    open_attempt,
    run_to_resume,
)
from profcollect.runner.observer import Observer
from profcollect.spec.load import read_spec
from profcollect.spec.locate import locate
from profcollect.spec.values import plain, show

Pairs = Mapping[str, object] | Iterable[str]


def run(
    spec: str | Path,
    *,
    results: str | Path = "results",
    only: Pairs = (),
    set: Pairs = (),
    profilers: Iterable[str] | None = None,
    repeats: int | None = None,
    label: str | None = None,
    resume: bool = False,
    validate_only: bool = False,
    devices: str | int | Iterable[int] | None = None,
    slurm: bool | Mapping[str, object] = False,
) -> Run:
    """Measure a spec, as `profcollect run` does, and print nothing.

    `only` and `set` map names to a value or a list, and `slurm` may hold keys of the spec's `slurm`.
    Raises ProfcollectError for a bad spec; a case that fails is a case with that status.
    """
    names = (
        [] if profilers is None else [profilers] if isinstance(profilers, str) else [*profilers] or ["none"]
    )
    if repeats is not None and not (isinstance(repeats, Integral) and repeats >= 1):
        raise ProfcollectError(f"repeats: expected a whole number of 1 or more, not {repeats!r}")
    options = Options(_pairs(only), _pairs(set), names, repeats and int(repeats), validate_only)
    executor = choose_executor(devices, {} if slurm is True else slurm or None)
    sweep = Sweep(locate(spec), options, Path(results), label, executor, resume=resume)
    return sweep.measure(Observer())[0]


def require_posix() -> None:
    if find_spec("fcntl") is None:
        raise ProfcollectError(
            "running a spec needs Linux or another POSIX system, such as WSL; "
            "parse, import, report and compare work here"
        )


def choose_executor(
    devices: str | int | Iterable[int] | None, slurm: Mapping[str, object] | None, *, detach: bool = False
) -> Executor:
    require_posix()
    if slurm is None:
        from profcollect.runner.local import Local

        if isinstance(devices, Iterable) and not isinstance(devices, str):
            devices = ",".join(map(str, devices))
        return Local(None if devices is None else str(devices))
    if devices is not None:
        raise ProfcollectError("--devices and --slurm do not combine: Slurm gives each task its GPU")
    from profcollect.runner.slurm.executor import Slurm

    return Slurm(slurm, detach=detach)


class Sweep:
    """A planned study, and the run that it continues, if any."""

    def __init__(
        self,
        file: Path,
        options: Options,
        results: Path,
        label: str | None,
        executor: Executor,
        *,
        resume: bool,
    ) -> None:
        check_label(label)
        check_storable(file, results.absolute(), *options.set, *options.only)
        self._results, self._label, self._executor = results, label, executor
        spec = read_spec(file)
        self.resumed = run_to_resume(results, spec, label) if resume else None
        earlier = self.resumed.manifest() if self.resumed else None
        self.study = executor.plan(
            spec, continued(options, earlier.options, spec) if earlier else options, earlier
        )
        if self.resumed and earlier:
            self.study.warnings += cases_left_out(self.study, self.resumed, earlier)

    def foresee(self, *, with_environment: bool) -> str:
        """What a resume would reuse."""
        from profcollect.runner.resume import describe_reuse, foreseen_reasons

        assert self.resumed
        attempt = Attempt(self.resumed, self.resumed.last_attempt(), self.study, None, self.resumed.state())
        return describe_reuse(foreseen_reasons(attempt, with_environment=with_environment))

    def measure(self, observer: Observer) -> tuple[Run, bool]:
        """The run, and whether all of its work was done."""
        with open_attempt(self.study, self._results, self._label, self.resumed) as attempt:
            observer.started(attempt.folder.path, resumed=self.resumed is not None)
            finished = self._executor.execute(attempt, observer)
        return Run(attempt.folder, attempt.folder.manifest(), self.study.spec, attempt.state), finished


def _pairs(given: Pairs) -> list[str]:
    if not isinstance(given, Mapping):
        return [given] if isinstance(given, str) else list(given)
    pairs = []
    for name, value in given.items():
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        try:
            items = [show(plain(item)) for item in cast(Iterable[object], value if is_list else [value])]
        except ValueError as error:
            raise ProfcollectError(f"{name}: {error}") from None
        if is_list and any("," in item for item in items):
            if len(items) > 1:
                raise ProfcollectError(f"{name}: a value with a comma must be the only one")
            items = [f"'{items[0]}'"]
        pairs.append(f"{name}={','.join(items)}")
    return pairs
