"""The matmul studies from the command line to their tables, on a synthetic GPU under synthetic profilers."""

import pytest
from standins.gpu import duration_ns
from standins.profilers import AMD, NVIDIA

WIDTH, BLOCK = 32, 16
TABLES = ("Time", "GFLOPS", "MIPS", "CGMA", "IPC", "Achieved occupancy", "Instructions", "Global accesses")
TABLES += ("Global transactions",)
# By vendor, for the two cases' 256 and 1,024 threads, each taking 32 steps of the synthetic kernel.
INSTRUCTIONS = {"nvidia": (1104, 4416), "amd": (552, 2208)}
TRANSACTIONS = {"nvidia": (1312, 5248), "amd": (656, 2624)}
ACCESSES = (16640, 66560)


@pytest.mark.parametrize("study", ["matmul.yaml", "matmul-native.yaml"])
@pytest.mark.parametrize(
    ("vendor", "tools", "ipc", "occupancy"),
    [("nvidia", NVIDIA, 0.6666667, 0.7123457), ("amd", AMD, 0.4, 0.625)],
)
def test_the_study_gives_its_nine_tables(lab, study, vendor, tools, ipc, occupancy):
    lab.equip(vendor, *tools)
    chosen = {"width": WIDTH, "block": BLOCK, "algorithm": "single_block,tiled"}
    settings = [word for name, value in chosen.items() for word in ("--set", f"{name}={value}")]
    lab.project.cli("run", study, *settings, "--repeats", "1")
    cases = [case for case in lab.project.cases() if case.status != "skipped"]
    assert [case.params["algorithm"] for case in cases] == ["single_block", "tiled"]
    for index, (case, threads) in enumerate(zip(cases, (256, 1024), strict=True)):
        instructions, time = INSTRUCTIONS[vendor][index], case.metrics["duration_ns"]
        expected = {
            "gflops": 65536 / time,
            "mips": instructions / time * 1e3,
            "cgma": 0.8625,
            "ipc": ipc,
            "achieved_occupancy": occupancy,
            "instructions": instructions,
            "global_accesses": ACCESSES[index],
            "global_transactions": TRANSACTIONS[vendor][index],
        }
        assert {name: case.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-6)
        assert (case.timing, case.warnings, len(case.kernels)) == ("program", [], 1)
        assert time == pytest.approx(duration_ns(threads), rel=1e-3)
    tables = lab.project.cli("report", "--format", "md").stdout
    assert all(title in tables for title in TABLES)
    assert f"{ipc:.3g}" in tables and f"{occupancy:.3g}" in tables
