"""Running a spec from Python or the command line."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from profcollect.analysis.run import Run
from profcollect.parsers.errors import ProfcollectError
from profcollect.results.manifest import Options, check_label
from profcollect.runner.attempt import Executor, continued, open_attempt, run_to_resume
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
    devices: str | Iterable[int] | None = None,
    slurm: bool | Mapping[str, object] = False,
) -> Run:
    """Measure a spec, as `profcollect run` does, and print nothing.

    `only` and `set` map names to a value or a list, and `slurm` may hold keys of the spec's `slurm`.
    Raises ProfcollectError for a bad spec; a case that fails is a case with that status.
    """
    names = (
        [] if profilers is None else [profilers] if isinstance(profilers, str) else [*profilers] or ["none"]
    )
    options = Options(_pairs(only), _pairs(set), names, repeats, validate_only)
    executor = choose_executor(devices, {} if slurm is True else slurm or None)
    sweep = Sweep(locate(spec), options, Path(results), label, executor, resume=resume)
    return sweep.measure(Observer())[0]


def choose_executor(
    devices: str | Iterable[int] | None, slurm: Mapping[str, object] | None, *, detach: bool = False
) -> Executor:
    if find_spec("fcntl") is None:
        raise ProfcollectError(
            "running a spec needs Linux or another POSIX system, such as WSL; "
            "parse, import, report and compare work here"
        )
    if slurm is None:
        from profcollect.runner.local import Local

        return Local(devices if isinstance(devices, str | None) else ",".join(map(str, devices)))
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
        self._results, self._label, self._executor = results, label, executor
        spec = read_spec(file)
        self.resumed = run_to_resume(results, spec.name, label) if resume else None
        earlier = self.resumed.manifest() if self.resumed else None
        self.study = executor.plan(
            spec, continued(options, earlier.options, spec) if earlier else options, earlier
        )

    def measure(self, observer: Observer) -> tuple[Run, bool]:
        """The run, and whether all of its work was done."""
        with open_attempt(self.study, self._results, self._label, self.resumed) as attempt:
            observer.started(attempt.folder.path, resumed=self.resumed is not None)
            finished = self._executor.execute(attempt, observer)
        return Run(attempt.folder, attempt.folder.manifest(), self.study.spec, attempt.state), finished


def _pairs(given: Pairs) -> list[str]:
    if not isinstance(given, Mapping):
        return [given] if isinstance(given, str) else list(given)
    lists = {
        name: value if isinstance(value, list | tuple | range) else [value] for name, value in given.items()
    }
    return [f"{name}={','.join(show(plain(item)) for item in values)}" for name, values in lists.items()]
