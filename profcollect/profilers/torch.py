"""torch.profiler: kernel times of a PyTorch function, with no vendor's tool and no counter permission."""

from importlib.util import find_spec
from typing import Any

from profcollect.kernels.protocol import STEP, TORCH_TRACE, read_result
from profcollect.profilers.base import Invocation, Job, NoGpuWork, Profiler, ProfilerFailure, Reading
from profcollect.profilers.vendor import parse_output
from profcollect.spec.profiling import ProfilerSettings

_FILE = "trace.json"


class Torch(Profiler[ProfilerSettings]):
    name = "torch"
    roles = ("trace",)
    marks_calls_by = "step"
    is_fallback = True

    def suits(self) -> bool:
        context = self.context
        is_function = context.in_harness and not context.is_kernel
        may_have_torch = context.has_own_python or find_spec("torch") is not None
        return is_function and context.device.runtime in ("cuda", "hip") and may_have_torch

    def objection(self) -> str | None:
        if not self.context.in_harness or self.context.is_kernel:
            return "it traces only a `function` target; `import` reads a trace that a program saves itself"
        if self.settings.path or self.settings.args:
            return "it runs inside the function's process, so takes no `path` or `args`; see `python`"
        return None

    def probe(self) -> str:
        return "as the function imports it"

    def commands(self, job: Job) -> list[Invocation]:
        return [Invocation([*self.launcher, *job.argv, f"{TORCH_TRACE}{job.folder / _FILE}"])]

    def read(self, job: Job, output: str) -> Reading:
        said: dict[str, Any] = read_result(output) or {}
        if not (job.folder / _FILE).exists():
            raise ProfilerFailure(said.get("cause") or "the function's process wrote no trace")
        if (profile := parse_output(job.folder / _FILE)) is None:
            if not said.get("used_gpu"):
                raise NoGpuWork("PyTorch used no GPU, so its trace has no kernel")
            raise ProfilerFailure("the trace has no kernel; is another profiler running, or CUPTI missing?")
        stacks = (record.nvtx_stack for record in profile)
        steps = [row for row, stack in enumerate(stacks) if any(name.startswith(STEP) for name in stack)]
        reading = Reading.of(profile.take(steps), job)
        if said.get("had_children"):
            reason = "the function ran another process, whose launches are not traced"
            reading.mark_estimates([record.kernel for record in reading.kernels], reason)
        return reading
