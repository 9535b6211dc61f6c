"""The three generations of rocprof through the runner, against synthetic stand-ins."""

import pytest
from standins.profilers import AMD, model

from profcollect.profilers import rocprof

# Each launch has 8 wavefronts, which take 3 steps of the synthetic kernel.
APP = "command: ./app 'k<4> 2 8 5000 3'\niterations: 2\n"


@pytest.mark.parametrize(
    ("tools", "old", "version"),
    [
        (AMD, "", "v3, ROCm 7.0.0"),
        (AMD, "1", "v3"),
        (AMD[1:], "", "v2, ROCm 6.1.2"),
        (AMD[2:], "", "v1, ROCm 6.1.2"),
    ],
)
def test_the_newest_generation_gives_every_metric_from_passes_that_fit(lab, tools, old, version):
    lab.equip("amd", *tools)
    lab.setenv(STANDIN_OLD=old)
    case = lab.case(APP)
    assert (case.status, case.warnings, lab.data.tools["rocprof"]) == ("ok", [], version)
    expected = {
        "duration_ns": 5000,
        "instructions": 176,
        "ipc": 0.4,
        "achieved_occupancy": 0.625,
        "global_loads": 3072,
        "global_load_transactions": 120,
        "dram_read_bytes": 65536,
        "dram_write_bytes": 32768,
        "l2_hit_rate": 0.75,
        "flops_fp32": 3072,
        "kernel_ns": 10000,
    }
    assert {name: case.metrics[name] for name in expected} == pytest.approx(expected)
    assert "ipc" not in case.estimates
    assert [kernel.short_name for kernel in case.kernels] == ["k"]
    assert len(case.passes[-1].commands) == 3  # 20 counters of the SQ block, which has 8 slots


def test_the_runtimes_kernels_are_copies_unless_asked_for(amd):
    spec = APP + "report: {metrics: [duration_ns]}\n"
    case = amd.case(spec)
    assert [each.name for each in case.passes] == ["time", "rocprof-trace"]
    assert (case.metrics["copy_ns"], case.metrics["launch_ns"]) == (
        model.COPY_NS + 700,
        2 * model.LAUNCH_CALL_NS,
    )
    assert amd.case(spec + "kernels: {include: 'k|fill'}").metrics["duration_ns"] == 5000
    assert amd.case(spec + "kernels: {include: rocclr_fill}").metrics["duration_ns"] == 350


def test_passes_are_joined_launch_by_launch(amd):
    case = amd.case("""
        command: ./app 'a 1 1 100 50' 'b 1 1 100 50' 'a 1 2 200 1' 'b 2 3 300 2'
        kernels: {skip: 1}
        iterations: 1
    """)
    # The second `a` has 2 wavefronts of 1 step, and the last two `b` have 3 of 2 steps.
    assert case.metrics["instructions"] == 28 + 2 * 54
    assert (case.metrics["flops_fp32"], case.metrics["duration_ns"]) == (256 + 2 * 768, 800)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_arguments_and_folders_arrive_as_they_are(amd, version):
    amd.results = amd.folder / "my $results's"
    amd.project.write("noting", '#!/bin/sh\nprintf "<%s>" "$@" >> seen\necho >> seen\nexec ./app "k 1"')
    case = amd.case(f"""
        command: [./noting, 'two  spaces', '$HOME `id` "q" \\ ; *', '', "it's", '--']
        profilers: {{rocprof: {{version: {version}}}}}
        report: {{metrics: [instructions]}}
    """)
    assert (case.status, case.metrics["instructions"]) == ("ok", 14)
    assert amd.project.lines("seen") == ["""<two  spaces><$HOME `id` "q" \\ ; *><><it's><-->"""] * 3


def test_raw_counters_of_the_settings_and_formulas_are_packed_too(amd):
    case = amd.case(
        APP + "profilers: {rocprof: {counters: [FETCH_SIZE, WRITE_SIZE, TA_BUFFER_WAVEFRONTS_sum]}}\n"
        "metrics: {waves: SQ_WAVES}\nreport: {metrics: [waves, global_loads, global_stores]}"
    )
    assert (case.metrics["waves"], case.raw["FETCH_SIZE"]) == (8, 64)
    assert len(case.passes[-1].commands) == 2


def test_a_counter_that_does_not_come_back_is_named_and_its_metric_absent(amd):
    amd.setenv(STANDIN_FAULT="SQ_INSTS_VALU_FMA_F32")
    case = amd.case(APP)
    assert "no value came back for SQ_INSTS_VALU_FMA_F32" in case.warnings[0]
    assert not {"flops_fp32", "gflops", "cgma_flops", "arithmetic_intensity"} & set(case.metrics)
    assert case.metrics["instructions"] == 176


@pytest.mark.parametrize(("version", "said"), [(3, "no value came back for SQ_TYPO"), (1, "--list-derived")])
def test_a_mistyped_counter_fails_the_case_and_keeps_its_time(amd, version, said):
    case = amd.case(APP + f"profilers: {{rocprof: {{counters: SQ_TYPO, version: {version}}}}}")
    assert (case.status, case.metrics["duration_ns"]) == ("failed", 5000)
    assert said in case.cause


def test_counters_that_stay_at_zero_are_no_measurement(amd):
    amd.setenv(STANDIN_FAULT="zeros")
    case = amd.case(APP)
    assert (case.status, "instructions" in case.metrics) == ("ok", False)
    assert "stable power state" in case.warnings[0]


def test_the_chip_is_learnt_from_the_tool_where_no_gpu_was_detected(lab):
    lab.equip(None, "rocprofv3")
    case = lab.case(APP + "profilers: [rocprof]")
    assert (case.warnings, case.metrics["flops_tensor"], case.metrics["dram_read_bytes"]) == ([], 0, 65536)


def test_a_chip_that_only_the_output_names_still_gives_occupancy_from_base_counters(lab):
    lab.equip(None, "rocprofv3")
    lab.setenv(STANDIN_FAULT="no_listing,OccupancyPercent")
    case = lab.case(APP + "profilers: [rocprof]\nreport: {metrics: [achieved_occupancy]}")
    assert case.metrics["achieved_occupancy"] == pytest.approx(0.625)


@pytest.mark.parametrize("fault", ["", "matrix"])
def test_a_release_that_cannot_count_matrix_flops_or_wide_reads_understates_neither(lab, fault):
    lab.equip("amd", "rocprofv3", arch="gfx942")  # with no counter for FP8 or 128-byte reads
    lab.setenv(STANDIN_FAULT=fault)
    metrics = lab.case(APP).metrics
    assert ("flops_tensor" in metrics, "gflops" in metrics) == (False, not fault)
    assert not any("FETCH_SIZE" in call for call in lab.calls("rocprofv3"))


@pytest.mark.parametrize(
    ("old", "launches", "is_estimate"), [("", 100, False), ("", 101, True), ("1", 101, False)]
)
def test_rocprofv3_counts_only_the_first_launches_of_the_chosen_kernels(amd, old, launches, is_estimate):
    amd.setenv(STANDIN_OLD=old)
    case = amd.case(f"""
        command: ./app 'k {launches + 2} 8 5000 3' 'k_init 1' 'other 1'
        kernels: {{include: ^k, exclude: init, skip: 2}}
        report: {{metrics: [instructions]}}
    """)
    assert case.metrics["instructions"] == pytest.approx(launches * 176)
    assert ("instructions" in case.estimates) == is_estimate
    (counted,) = amd.results.rglob("*counter_collection.csv")
    assert ("other" in counted.read_text(), "k_init" in counted.read_text()) == (bool(old), bool(old))


def test_a_crash_from_a_gpu_without_counters_is_explained_once(amd):
    amd.setenv(STANDIN_FAULT="integrated_gpu")
    cases = amd.run("command: ./app 'k {n}'\ngrid: {n: [1, 2]}\nreport: {metrics: [instructions]}")
    assert [case.metrics["duration_ns"] for case in cases] == [1000, 2000]
    assert "integrated" in amd.data.unavailable["instructions"]
    assert len(amd.calls("rocprofv3", "SQ_INSTS")) == 1


@pytest.mark.parametrize("level", ["auto", "profile_standard"])
def test_counts_are_estimates_at_a_power_level_that_can_stop_them(lab, monkeypatch, level):
    lab.equip("amd", "rocprofv3", arch="gfx1101")
    monkeypatch.setattr(rocprof, "_SYSFS", lab.folder)
    for node, (version, at) in enumerate([(0, "auto"), (100306, "auto"), (110001, level)]):
        facts = f"gfx_target_version {version}\ndrm_render_minor {node}\n"
        lab.project.write(f"kfd/kfd/topology/nodes/{node}/properties", facts)
        lab.project.write(f"drm/renderD{node}/device/power_dpm_force_performance_level", f"{at}\n")
    case = lab.case(APP + "report: {metrics: [dram_write_bytes]}")
    assert ("dram_write_bytes" in case.estimates) == (level == "auto")
    assert ("stable_std" in case.sources["dram_write_bytes"]) == (level == "auto")
    assert "duration_ns" not in case.estimates
