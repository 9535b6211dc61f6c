"""After a counter pass: one more process, to count the source lines of kernels with a finding."""

import re
from dataclasses import replace
from typing import Any

from profcollect.errors import ProfcollectError
from profcollect.parsers.diagnosis import RANKED_BY, diagnose
from profcollect.parsers.diagnosis.signals import DIAGNOSIS_COUNTERS
from profcollect.profilers.base import Job, Profiler, ProfilerFailure, Reading, name_pattern
from profcollect.runner.context import RunContext
from profcollect.runner.execution import Execution, PassError
from profcollect.spec.profiling import KernelChoice


def add_source_lines(
    context: RunContext,
    profiler: Profiler[Any],
    execution: Execution,
    job: Job,
    reading: Reading,
    timeout: float,
) -> None:
    """A failure costs only the lines. Ranks are left out, since one could wait for another for ever."""
    result = execution.result
    if job.ranks or not profiler.context.counters >= DIAGNOSIS_COUNTERS:
        return
    measured = (each.peaks for each in context.state.case(result.case).results() if each.peaks)
    peaks = {f"peak_{name}": rate for each in measured for name, rate in each.rates.items()}
    flagged = [
        record
        for record in reading.kernels
        if any(each.rule in RANKED_BY for each in diagnose(record, peaks))
    ]
    patterns = [
        re.compile(pattern) for pattern in dict.fromkeys(name_pattern(each.kernel) for each in flagged)
    ]
    job = replace(
        job, kernels=KernelChoice().model_copy(update={"include": patterns, "skip": job.kernels.skip})
    )
    if not (flagged and (invocations := profiler.source_commands(job))):
        return
    try:
        for invocation in invocations:
            ended = execution.run(invocation.argv, timeout, env=invocation.env, fatal=profiler.fatal(job))
            if not ended.ok:
                raise ProfilerFailure(ended.describe())
        lines = {record.kernel: record.lines for record in profiler.with_source_lines(job, flagged)}
    except (PassError, ProfilerFailure, ProfcollectError) as error:
        result.warnings.append(f"{profiler.name} gave no source lines: {error}")
        return
    result.kernels = [
        record.model_copy(update={"lines": lines.get(record.kernel, record.lines)})
        for record in result.kernels
    ]
