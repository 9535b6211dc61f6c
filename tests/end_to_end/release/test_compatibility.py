"""What a release has promised. Add to these, and change none."""

import inspect
import json
import shutil
from pathlib import Path

import pytest
import typer.main

import profcollect
from profcollect import parsers
from profcollect.cli.app import app
from profcollect.profilers import base
from profcollect.spec.keys import SpecFile
from profcollect.spec.load import read_spec

HERE = Path(__file__).parent

FLAGS = {
    "run": "--results --only --set --profiler --repeats --label --resume --dry-run --validate-only --devices "
    "--slurm --detach --partition --account --gres --time --concurrency --tasks --preamble",
    "report": "--results --summary --format --out --charts --spec --iterations",
    "parse": "--summary --format --kernel --exclude --nvtx --skip --raw --decimal --explain",
    "import": "--pattern --spec --results --label --decimal --iterations",
    "compare": "--results --fail-on-slowdown --metric --tolerance --base --new --format --chart --spec "
    "--iterations",
    "show": "--results --only",
    "list": "--results",
    "doctor": "--format",
    "purge": "--results",
    "init": "",
    "schema": "",
}
ARGUMENTS = {
    profcollect.run: "spec results only set profilers repeats label resume validate_only devices slurm",
    profcollect.load: "run results spec iterations",
    profcollect.import_files: "paths patterns spec results label decimal iterations",
    parsers.parse: "source summary decimal",
    parsers.Profile.select: "self patterns exclude nvtx skip",
}


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(FLAGS[command].split()) <= {flag for parameter in parameters for flag in parameter.opts}


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_functions_keep_their_arguments(function):
    names = ARGUMENTS[function].split()
    assert list(inspect.signature(function).parameters)[: len(names)] == names


def test_modules_and_classes_keep_their_names():
    assert {"run", "load", "import_files", "Run", "ProfcollectError", "__version__"} <= set(
        profcollect.__all__
    )
    assert {"parse", "Profile", "Record", "ParseError", "ProfilerError", "CATALOGUE"} <= set(parsers.__all__)
    assert {"cases", "data", "to_frame", "tables", "charts"} <= set(dir(profcollect.Run))
    assert {"records", "summary", "select", "to_frame"} <= set(dir(parsers.Profile))
    assert {"kernel", "short_name", "metrics", "raw", "sources", "estimates"} <= set(
        parsers.Record.model_fields
    )


def test_the_spec_of_every_key_has_every_key():
    data = read_spec(HERE / "every-key.yaml").document.data
    written = set(data).union(*data["targets"].values(), read_spec(HERE / "later-keys.yaml").document.data)
    assert written == {field.alias or name for name, field in SpecFile.model_fields.items()}


def outcome(cases):
    """What the synthetic programs fix. The function's and the kernel's times are real, and so left out."""
    return [
        (
            case.target,
            case.params.get("variant") or case.params.get("backend"),
            case.params["size"],
            case.status,
        )
        + (
            (case.metrics["duration_ns"],)
            if case.status == "ok" and case.target in ("program", "table")
            else ()
        )
        for case in cases
    ]


OUTCOME = [
    ("program", "slow", 16, "ok", 16000),
    ("program", "fast", 16, "ok", 4000),
    ("program", "slow", 32, "ok", 32000),
    ("program", "fast", 32, "ok", 8000),
    ("program", "wrong", 16, "invalid"),
    ("program", "declined", 16, "unsupported"),
    ("program", "broken", 16, "failed"),
    ("program", "fast", 64, "ok", 16000),
    ("program", "slow", 64, "ok", 64000),
    ("table", "one", 16, "ok", 1500),
    ("table", "two", 16, "ok", 3000),
    ("missing", None, 16, "skipped"),
    ("python", None, 16, "ok"),
    ("add", None, 16, "ok"),
]


@pytest.mark.usefixtures("opencl")
def test_the_spec_of_every_key_still_runs(project):
    project.cli("run", HERE / "every-key.yaml", status=1)
    assert outcome(project.cases()) == OUTCOME


def test_the_spec_of_later_keys_still_runs(project):
    assert "2 cases: 2 ok" in project.cli("run", HERE / "later-keys.yaml").stderr


def test_a_run_stored_in_format_1_opens_whole(project):
    """A real run of every-key.yaml, started and then resumed, with its paths and host name replaced."""
    folder = shutil.copytree(HERE / "format-1", project.folder / "run")
    data = profcollect.load(folder).data
    assert (outcome(data.cases), data.pending) == (OUTCOME, 0)
    fast, add = data.cases[1], data.cases[-1]
    assert [fast.metrics[name] for name in ("speedup", "gflops", "per_item", "error")] == [
        4,
        0.008,
        125,
        1e-9,
    ]
    assert (add.metrics["global_loads"], add.kernels[0].kernel, data.tools["oclgrind"]) == (
        32,
        "add",
        "21.10",
    )
    assert [each.name for each in fast.passes] == ["setup", "build", "validate", "time", "time"]
    project.cli("report", folder, "--charts", "json")
    assert (folder / "report" / "index.html").exists()


def test_a_profiled_run_of_format_1_opens_and_can_show_its_old_figures():
    """Synthetic: release 0.1.0 made it with the stand-in nsys and ncu, and stored no start times."""

    def figures(case):
        return [case.metrics.get(name) for name in ("duration_ns", "gflops", "instructions")]

    once, loop, counted = profcollect.load(HERE / "format-1-profiled").cases
    assert [figures(case) for case in (once, loop, counted)] == [
        [4000, 2, 28],
        [10000, None, 280],
        [2000, 4, 56],
    ]
    assert not once.estimates and not once.warnings
    assert "duration_ns" in loop.estimates and "without start times" in loop.warnings[0]
    loop = profcollect.load(HERE / "format-1-profiled", iterations="launches").cases[1]
    assert figures(loop) == [1000, 8, 28] and "duration_ns" not in loop.estimates


def test_specs_keep_every_nested_key(project):
    """keys.json lists the keys of each part of the schema."""
    schema = json.loads(project.cli("schema").stdout)
    parts = [set(part.get("properties", ())) for part in (schema, *schema["$defs"].values())]
    for name, keys in json.loads((HERE / "keys.json").read_text()).items():
        assert any(set(keys.split()) <= part for part in parts), name


def test_profiler_plug_ins_keep_their_interface():
    assert {"Profiler", "Job", "Invocation", "Reading", "ProfilerFailure"} <= set(dir(base))
    assert {"probe", "commands", "read", "explain", "suits", "Settings"} <= set(dir(base.Profiler))
