"""Passes with no profiler: validating a case, and timing one process of it."""

import json
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from profcollect.analysis.rows import row_fault
from profcollect.kernels.protocol import RESULT_MARK
from profcollect.model import Row
from profcollect.parsers.model import Record
from profcollect.runner.capture import Captured, Watch, describe
from profcollect.runner.commands import program_steps, validation_steps, write_harness_input
from profcollect.runner.execution import Execution, PassError
from profcollect.runner.plan import PlannedCase
from profcollect.runner.process import Exit
from profcollect.runner.ranks import rank_groups
from profcollect.runner.rows import MAX_BYTES, RowReader, RowsFile
from profcollect.spec.keys import Capture, metric_name
from profcollect.spec.plan import Argv
from profcollect.spec.values import show_params

_RESULT = re.compile(rf"^{RESULT_MARK}(.*)$", re.MULTILINE)
_LAUNCHER = re.compile(r"python[\d.]*|(ba|da|z)?sh|env|julia|mpiexec|mpirun|node|perl|srun")


def _program(argv: Argv) -> Argv:
    """What tells one program from another. A launcher's name does not."""
    return argv if _LAUNCHER.fullmatch(Path(argv[0]).name) else argv[:1]


class UnprofiledPass:
    """One such pass. Its methods fill in the execution's result, or raise PassError."""

    def __init__(self, planned: PlannedCase, execution: Execution) -> None:
        self._planned, self._execution, self._result = planned, execution, execution.result
        self._keys = keys = planned.target.keys
        self._captures: dict[str, Capture] = planned.recipe.patterns.captures
        self._captured = Captured(self._captures)
        columns = keys.rows.columns if keys.rows else {}
        self._column_bounds = {
            name: bound for name, bound in planned.recipe.bounds.items() if metric_name(name) in columns
        }
        self._seen: dict[str, str] = {}
        self._watches = list(self._captured.watches)
        if keys.in_harness:
            self._watch("harness", _RESULT)
        if unsupported := planned.recipe.patterns.unsupported:
            self._watch("unsupported", unsupported)
        if right := planned.recipe.patterns.right:
            self._watch("right", right)

    def _watch(self, name: str, regex: re.Pattern[str]) -> None:
        self._watches.append(Watch(regex, lambda match: self._seen.update({name: match[0]})))

    def validate(self) -> None:
        planned = self._planned
        own, checks = validation_steps(planned)
        write_harness_input(planned, self._execution)
        if own:
            self._run_and_read_rows(own)
        reported = self._harness_result() if planned.recipe.harness_input else {}
        if reported.get("timed") is False:
            self._result.iterations = 0
        for argv in checks:
            ended = self._run(argv)
            if not ended.ok:
                raise self._refusal(argv, ended)
        self._check_pattern(applies=bool(checks) or not reported.get("timed"))
        self._check_bounds()
        rows, self._result.rows = self._result.rows, []
        if not checks:  # else timed processes follow, whose rows are judged one by one
            self._check_rows(rows)
        if not (self._keys.validation or planned.recipe.harness_input):
            self._result.warnings.append("it has no `validate`, so only its exit status was checked")
        bounded = [metric_name(name) for name in planned.recipe.bounds if name not in self._column_bounds]
        self._read_captures([name for name in bounded if name in self._captures], required=False)
        # What only a timed process prints is judged there; a function's check has no later chance.
        for name in bounded:
            if name not in self._result.metrics and (
                name not in self._captures or not (checks or planned.recipe.harness_input)
            ):
                raise PassError("failed", f"nothing reported '{name}', which `validate.max` bounds")

    def compile(self) -> None:
        write_harness_input(self._planned, self._execution)
        self._run_program(program_steps(self._planned, "compile"))
        self._harness_result()

    def _refusal(self, argv: Argv, ended: Exit) -> PassError:
        """A program that validates itself and has exit codes for a wrong answer fails by any other."""
        codes = self._keys.validation.exit_code if self._keys.validation else []
        is_own = bool(codes) and _program(argv) in map(_program, self._planned.recipe.command)
        is_wrong = ended.code in codes if is_own else ended.code >= 0
        return PassError("invalid" if is_wrong else "failed", f"the validation ended with {ended.describe()}")

    def _check_rows(self, rows: list[Row]) -> None:
        """A validation keeps no rows, so one bad row decides for the whole process."""
        faults = [(row, fault) for row in rows if (fault := row_fault(row, self._column_bounds))]
        if faults:
            row, (status, cause) = min(faults, key=lambda found: found[1][0] != "invalid")
            raise PassError(
                status, f"{len(faults)} of {len(rows)} rows, such as {show_params(row.params)}: {cause}"
            )

    def time(self, validated: Collection[str]) -> None:
        """`validated` are the captures that the validation has already found."""
        planned, result = self._planned, self._result
        write_harness_input(planned, self._execution)
        wall_ns = self._run_and_read_rows(program_steps(planned, "time"))
        if planned.recipe.harness_input:
            self._harness_result()
        self._check_pattern(applies=not planned.recipe.validate)
        self._check_bounds()
        self._read_captures([name for name in self._captures if name not in validated], required=True)
        result.bounds = dict(self._column_bounds)
        if (duration := result.metrics.get("duration_ns", 1)) <= 0:
            raise PassError(
                "failed",
                f"the time reported is {duration:g} ns: did the work run, and is the timer fine enough?",
            )
        result.metrics["wall_ns"] = wall_ns
        if self._execution.output.held_up:
            result.estimates["wall_ns"] = "the program printed so much that it had to wait for our reading"

    def _run_and_read_rows(self, steps: list[Argv]) -> int:
        """Returns the wall time."""
        rows, result = self._planned.recipe.patterns.rows, self._result
        if rows is None:
            return self._run_program(steps)
        table, in_output = self._rows_file(), self._planned.recipe.rows_file is None
        wall_ns = self._run_program(steps, table.path if in_output else None)
        try:
            reader = RowReader(rows, self._planned.case.params, self._keys.formula_names, result.warnings)
            result.rows = table.read(reader, among_output=in_output)
        except ValueError as error:
            self._check_bounds()
            raise PassError("failed", f"capture.rows: {error}") from None
        return wall_ns

    def _rows_file(self) -> RowsFile:
        execution, name = self._execution, self._planned.recipe.rows_file
        folder, folders = execution.folder(), execution.folders
        return RowsFile(
            Path(folders.cwd(self._planned.recipe.cwd), folders.real(name)) if name else folder / "stdout.txt"
        )

    def _run(self, argv: Argv, stdout: Path | None = None) -> Exit:
        keys = self._keys
        steps = (
            keys.validation.command
            if keys.validation and argv in self._planned.recipe.validate
            else keys.command
        )
        ended = self._execution.run(
            argv,
            (steps and steps.timeout) or keys.timeout,
            self._watches,
            stdout=stdout,
            most_copied=MAX_BYTES,
        )
        if ended.left_processes:
            self._result.warnings.append("the program left processes running, which were ended")
            self._result.estimates["wall_ns"] = "the program left processes running, whose work is not in it"
        if keys.unsupported and (ended.code in keys.unsupported.exit_code or "unsupported" in self._seen):
            said = self._seen.get("unsupported", "").strip()[:200]
            raise PassError("unsupported", f"declined by the program: {said or ended.describe()}")
        return ended

    def _run_program(self, steps: list[Argv], stdout: Path | None = None) -> int:
        wall_ns, validation = 0, self._keys.validation
        for argv in steps:
            ended = self._run(argv, stdout)
            wall_ns += ended.wall_ns
            if ended.ok:
                continue
            if validation and ended.code in validation.exit_code:
                raise PassError("invalid", f"the program found its answer wrong ({ended.describe()})")
            self._check_bounds()
            if "harness" in self._seen:
                self._harness_result()
            last_line = self._execution.output.tail()[0].rpartition("\n")[2]
            is_exception = self._keys.in_harness and ended.code == 1 and last_line
            raise PassError("failed", last_line[:300] if is_exception else ended.describe())
        return wall_ns

    def _harness_result(self) -> dict[str, Any]:
        if "harness" not in self._seen:
            raise PassError("failed", "the process ended before it had a result")
        reported: dict[str, Any] = json.loads(self._seen["harness"].removeprefix(RESULT_MARK))
        self._execution.hidden = self._seen["harness"]
        if "status" in reported:
            raise PassError(reported["status"], reported["cause"])
        result, is_kernel = self._result, self._keys.kernel is not None
        for name, value in reported["metrics"].items():
            self._check_bound(name, value)
            if not math.isfinite(value):
                raise PassError("invalid", f"its check gave {name} = {value}")
            clock = (
                "device events"
                if is_kernel and name == "duration_ns"
                else "the host's clock, device synchronised"
            )
            result.metrics[name] = value
            result.sources[name] = (
                "the function's check" if result.role == "validate" else f"{clock}, after a warm-up"
            )
        result.sources |= reported.get("sources", {})
        result.estimates |= reported.get("estimates", {})
        result.warnings += reported.get("warnings", ())
        result.iterations = reported.get("iterations")
        result.kernels = [Record(**kernel) for kernel in reported.get("kernels", ())]
        return reported

    def _check_pattern(self, *, applies: bool) -> None:
        right = self._planned.recipe.patterns.right
        if applies and right and "right" not in self._seen:
            raise PassError("invalid", f"the output does not match '{right.pattern}'")

    def _check_bounds(self) -> None:
        for name in self._planned.recipe.bounds:
            if (value := self._captured.worst(metric_name(name))) is not None:
                self._check_bound(name, value)

    def _check_bound(self, name: str, value: float) -> None:
        bound = self._planned.recipe.bounds.get(name)
        if bound is not None and not abs(value) <= bound:
            raise PassError("invalid", f"{name} is {value:g}, and may be at most {bound:g}")

    def _read_captures(self, names: list[str], *, required: bool) -> None:
        result, bounded = self._result, {*map(metric_name, self._planned.recipe.bounds)}
        steps = self._planned.recipe.command if names else ()
        ranks = max((sum(group.processes for group in rank_groups(argv)) for argv in steps), default=0)
        for name in names:
            capture = self._captures[name]
            try:
                found = self._captured.read(name, is_bounded=name in bounded, ranks=ranks)
            except ValueError as error:
                raise PassError("failed", f"the capture of {name}: {error}") from None
            if found:
                result.metrics[name], result.sources[name] = found.value, found.source
                if found.estimate:
                    result.estimates[name] = found.estimate
            elif required and (not capture.optional or name in bounded):
                raise PassError(
                    "failed", f"the capture of {name} found nothing: no output matches {describe(capture)}"
                )
