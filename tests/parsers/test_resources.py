"""Synthetic lines in the form that ptxas prints, and occupancies worked out by hand."""

import pytest

from profcollect.parsers.resources import amd_occupancy, nvidia_occupancy, read_ptxas

LOG = """\
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function '_Z4slowPf' for 'sm_86'
ptxas info    : Function properties for _Z4slowPf
    64 bytes stack frame, 100 bytes spill stores, 120 bytes spill loads
ptxas info    : Used 32 registers, used 1 barriers, 96 bytes cumulative stack size, 4096 bytes smem
ptxas info    : Function properties for _Z6helperf
    32 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
"""


def test_a_kernel_has_its_own_figures_and_the_stack_of_what_it_calls():
    (kernel,) = read_ptxas(LOG)
    assert (kernel.name, kernel.device, list(kernel.metrics.values())) == (
        "slow",
        "sm_86",
        [32, 96, 100, 4096],
    )


def test_the_lines_of_two_compilers_are_never_mixed():
    lines = LOG.splitlines()[1:5]
    mixed = [each for line in lines for each in (line, line.replace("slow", "fast"))]
    with pytest.raises(ValueError, match="mixed up"):
        read_ptxas("\n".join(mixed))


@pytest.mark.parametrize(
    ("capability", "threads", "registers", "shared", "warps", "most"),
    [
        (80, 256, 64, 0, 32, 64),
        (86, 32, 16, 0, 16, 48),
        (90, 1024, 72, 0, 0, 64),
        (75, 128, 32, 32768, 8, 32),
    ],
)
def test_nvidia_occupancy(capability, threads, registers, shared, warps, most):
    assert nvidia_occupancy(capability, threads, registers, shared) == warps / most


def test_amd_occupancy_counts_whole_blocks():
    assert [amd_occupancy("gfx90a", threads, 96, 20, 0) for threads in (256, 1024)] == [20 / 32, 16 / 32]
