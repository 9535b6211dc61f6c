"""What a probe makes of a tool that says little about itself."""

import pytest

from profcollect import tools
from profcollect.model import Device
from profcollect.profilers import PROFILERS, base, launcher
from profcollect.profilers.base import Context, Job, ProfilerFailure
from profcollect.profilers.launcher import Probing
from profcollect.spec.profiling import KernelChoice


def answering(project, name, script, **settings):
    project.write("tool", f"#!/bin/sh\n{script}\n")
    kind = PROFILERS[name]
    return kind(kind.Settings(path=str(project.folder / "tool"), **settings), Context(Device("", "cpu")))


@pytest.mark.parametrize(
    ("name", "banner", "version"),
    [
        ("ncu", "ncu 2025.2.1", "2025.2.1"),
        ("nsys", "2024.6.2", "2024.6.2"),
        ("nvprof", "nvprof, a site's wrapper", "unknown version"),
        ("rocprof", "rocprofv3 1.0.0", "v3"),
    ],
)
def test_a_banner_need_not_have_the_usual_words(project, name, banner, version):
    assert answering(project, name, f'echo "{banner}"').probe() == version


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("ncu", "echo 17.1.3"),  # npm-check-updates
        ("ncu", "echo 'sudo: /opt/nvidia/2025.2/ncu: command not found'; exit 1"),
        ("rocprof", "echo '/opt/rocm-6.3/bin/rocprofv3: No such file or directory'; exit 2"),
    ],
)
def test_another_program_or_a_launchers_complaint_is_not_the_tool(project, name, script):
    with pytest.raises(ProfilerFailure, match="does not answer as"):
        answering(project, name, script).probe()


@pytest.mark.parametrize(
    ("name", "settings", "option"),
    [
        ("ncu", {}, "--rename-kernels"),
        ("nvprof", {}, "--unified-memory-profiling"),
        ("rocprof", {}, "--hip-runtime-trace"),
        ("rocprof", {"version": 1}, "-t"),
    ],
)
@pytest.mark.parametrize("is_listed", [True, False])
def test_an_option_that_is_not_needed_is_given_only_where_listed(project, name, settings, option, is_listed):
    tool = answering(project, name, f"echo 'usage: {name} --timestamp {option * is_listed}'", **settings)
    tool.probe()
    first, *_ = tool.commands(Job(["./app"], "trace", project.folder, KernelChoice()))
    assert (option in first.argv) == is_listed


@pytest.mark.parametrize(
    "entry",
    [
        "  gpu-agent2 : {} : Counts some of SQ_INSTS",
        "gfx908:0 : {}\n: Counts some of SQ_INSTS",
        "gpu-agent2:\t{}\nDescription:\tSQ_INSTS",
        "Name:\t{}\nDescription:\tSQ_INSTS",
        "Counter_Name        :\t{}\nDescription         :\tSQ_INSTS\nExpression          :\tSQ_INSTS",
    ],
    ids=["v1", "v2", "6.2", "6.4", "7.0"],
)
def test_a_word_in_a_counters_description_is_no_counter(project, entry):
    listing = "\n".join(
        entry.format(name) for name in ("SQ_WAVES", "GRBM_COUNT", "TCC_HIT_sum", "TCC_MISS_sum")
    )
    project.write("tool", f"#!/bin/sh\necho 'usage: rocprofv3 --pmc\n{listing}'\n")
    kind, wanted = PROFILERS["rocprof"], frozenset({"instructions", "l2_hit_rate"})
    tool = kind(kind.Settings(path=str(project.folder / "tool")), Context(Device("", "cpu"), metrics=wanted))
    tool.probe()
    (only,) = tool.commands(Job(["./app"], "counters", project.folder, KernelChoice()))
    assert {word for word in only.argv if "_" in word and word[0].isupper()} == {
        "GRBM_COUNT",
        "TCC_HIT_sum",
        "TCC_MISS_sum",
    }


@pytest.mark.parametrize(
    ("ncu", "nsys"),
    [
        ("bin/ncu", "nsight-compute-2025.2.1"),  # a toolkit's or conda's script, on PATH
        (None, "opt/nvidia/nsight-compute/2025.2.1"),
        (None, "usr/local/cuda-12.9/nsight-compute-2025.2.1"),
    ],
)
def test_the_nsys_inside_nsight_compute_is_found(project, monkeypatch, ncu, nsys):
    installs = {f"{project.folder}{root}": patterns for root, patterns in tools._INSTALLS.items()}
    monkeypatch.setattr(tools, "_INSTALLS", installs)
    monkeypatch.setattr(tools, "_HOMES", ())
    monkeypatch.setenv("PATH", str(project.folder / "bin"))
    if ncu:
        project.write(ncu, "#!/bin/sh\n")
    inside = project.write(f"{nsys}/host/target-linux-x64/nsys", "#!/bin/sh\n")
    assert tools.find_tool("nsys") == inside


SRUN = """#!/bin/sh
    # Synthetic: it takes no options, and starts the program at once.
    echo "$1" >> "$0.log"
    """


def behind(project, name, script, timeout=60):
    """An nsys whose launcher is a script of this name."""
    program = str(project.write(name, SRUN + script))
    tool = project.write("tool", '#!/bin/sh\nprintf "Nsight Systems version 2025.1 $*"\n')
    kind = PROFILERS["nsys"]
    settings = kind.Settings(path=str(tool), launcher=[program])
    return kind(settings, Context(Device("", "cpu"), timeout=timeout))


@pytest.mark.parametrize(
    ("name", "script", "started"),
    [
        ("srun", 'exec "$@"', ["sh"]),
        ("srun", 'exec "$@" </dev/null', ["sh", "tool", "tool"]),
        ("srun", '[ "$1" != sh ] && exec "$@"', ["sh", "tool", "tool"]),
        ("sudo", 'exec "$@"', ["tool", "tool"]),
    ],
    ids=["one job", "no input", "no shell", "the tool alone"],
)
def test_a_launcher_is_started_as_seldom_as_it_allows_for_all_targets(project, name, script, started):
    probing = Probing(pytest.fail)
    for _ in "ab":
        tool = behind(project, name, script)
        assert (tool.probe_for_run(probing), tool.help) == (
            "2025.1",
            "Nsight Systems version 2025.1 profile --help",
        )
    assert [line.rpartition("/")[2] for line in project.lines(f"{name}.log")] == started


def test_behind_a_launcher_a_probe_waits_for_the_specs_timeout_and_says_so_once(project, monkeypatch):
    monkeypatch.setattr(base, "_PROBE_SECONDS", 0)
    monkeypatch.setattr(launcher, "_WARN_AFTER_SECONDS", 0)
    said = []
    assert (
        behind(project, "docker", 'sleep 0.1; exec "$@"', 90).probe_for_run(Probing(said.append)) == "2025.1"
    )
    assert said == [f"`{project.folder}/docker` is slow to answer, and is given the spec's `timeout` of 90 s"]


def test_a_launchers_refusal_is_shown(project):
    with pytest.raises(ProfilerFailure, match="it said srun: error: invalid partition"):
        behind(project, "srun", "echo srun: error: invalid partition >&2; exit 1").probe_for_run(
            Probing(print)
        )


def test_a_stopped_run_ends_the_launcher_that_its_probe_waits_for(project, monkeypatch, alive):
    def sleep(_):
        if project.lines("pid"):
            raise KeyboardInterrupt

    monkeypatch.setattr(launcher, "_ENDING_SECONDS", 0.1)
    with pytest.raises(KeyboardInterrupt):
        tool = behind(project, "srun", f"echo $$ > '{project.folder}/pid'; exec sleep 600")
        tool.probe_for_run(Probing(print, sleep))
    assert not alive(project.lines("pid")[0])
