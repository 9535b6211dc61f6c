"""The docs and --help against the product: their examples run as written, and what they name exists."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main
from profilers.conftest import Lab
from standins import profilers as standins
from standins.gpu import duration_ns

import profcollect
from profcollect import parsers
from profcollect.cli.app import app
from profcollect.model import CaseData
from profcollect.profilers import base

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
COMMANDS = typer.main.get_command(app).commands


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


# Commands and links


def command_lines(text):
    """The command lines in a text, except usage lines, which have placeholders."""
    lines = re.findall(rf"^[ $]*profcollect ((?:{'|'.join(COMMANDS)})\b[^\n|>]*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if "[" not in line]


def refusals(lines):
    """The usage error of each command line that is not accepted."""
    errors = {}
    for name, *arguments in lines:
        try:
            COMMANDS[name].make_context(name, list(arguments))
        except Exception as error:  # typer does not export the class of its usage errors
            errors[shlex.join([name, *arguments])] = str(error)
    return errors


def test_a_misspelt_option_in_an_example_would_be_noticed():
    assert list(refusals(command_lines("profcollect list --result-dir x"))) == ["list --result-dir x"]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_that_it_accepts(name):
    lines = command_lines(COMMANDS[name].help)
    assert name in [words[0] for words in lines]
    assert refusals(lines) == {}


def test_the_commands_in_the_docs_are_accepted():
    lines = [
        words
        for page in PAGES
        for block in text_of(page).split("```")[1::2]
        for words in command_lines(block)
    ]
    assert len(lines) > 20
    assert refusals(lines) == {}


def anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_links_files_and_modules_that_a_page_names_exist(page):
    text = text_of(page)
    prose = "".join(text.split("```")[::2])
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (PAGES[page].parent / file).read_text(encoding="utf-8") if file else text
        assert not heading or heading in anchors(target)
    paths = re.findall(r"\bscripts/[\w-]+(?:\.py)?", text)
    paths += re.findall(r"`((?:profcollect|parsers|reports|targets|tests|docs)/[\w./-]*)`", prose)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for name in re.findall(r"`(profcollect(?:\.\w+)+)`", prose):
        pkgutil.resolve_name(name)  # raises if there is no such module or attribute


# The README


def nsight_compute_sample(name):
    if not (ncu := shutil.which("ncu")):
        pytest.skip("ncu is not on PATH")
    for pattern in ("extras", "../nsight-compute*/extras", "../../extras"):
        for path in Path(ncu).resolve().parent.glob(f"{pattern}/samples/sharedBankConflicts/{name}"):
            return path
    return pytest.skip("this ncu came without its sample reports")


def test_the_readme_shows_what_the_product_prints_for_nsight_computes_sample(project):
    (session,) = examples("README", "console")
    command, _, shown = session.partition("\n")
    ((name, file, *options),) = command_lines(command)
    project.env["COLUMNS"] = "110"
    assert project.cli(name, nsight_compute_sample(file), *options).stdout == shown


# The Python API


@pytest.mark.parametrize("page", ["api", "parsers"])
def test_the_python_examples_print_what_their_comments_say(page, project, monkeypatch, capsys):
    shutil.copy(ROOT / "tests" / "parsers" / "synthetic" / "ncu_details.csv", project.folder / "report.csv")
    project.write("demo.yaml", examples("api", "yaml")[0])
    monkeypatch.chdir(project.folder)
    programs = examples(page, "python")
    assert programs
    for program in programs:
        exec(program, {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", program, re.MULTILINE)


def api_section(title):
    """The text under a third-level heading of docs/api.md."""
    return re.search(rf"^### `?{re.escape(title)}`?\n(.*?)(?=^##|\Z)", text_of("api"), re.M | re.S)[1]


def table_entries(title):
    """What the first column of a section's tables names, such as `folder` or `take(rows)`."""
    cells = re.findall(r"^\| (`.*?) \|", api_section(title), re.MULTILINE)
    return [entry for cell in cells for entry in re.findall(r"`(.*?)`", cell)]


def call_of(name, function):
    """A function's signature as the page writes it: with no `self`, no types, and double quotes."""
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return f"{name}{inspect.Signature(bare)}".replace("'", '"')


def fields_of(kind):
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    return set(getattr(kind, "model_fields", None) or getattr(kind, "_fields", ()))


def test_the_api_page_names_every_exported_name():
    named = set(re.findall(r"`(\w+)(?:\(\))?`", text_of("api")))
    assert {*profcollect.__all__, *parsers.__all__} - named == set()


@pytest.mark.parametrize(
    "function", [profcollect.run, profcollect.load, profcollect.import_files, parsers.parse]
)
def test_the_api_page_gives_each_functions_signature_and_explains_every_argument(function):
    title = f"{function.__name__}()"
    assert f"\n{call_of(function.__name__, function)} -> " in api_section(title)
    assert sorted(table_entries(title)) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("title", "kind", "internal"),
    [
        ("A case", CaseData, {"by_host", "launch_counts", "device_id", "planned_id", "roofline"}),
        ("Record", parsers.Record, set()),
        ("Activity", parsers.Activity, set()),
        ("Metric", parsers.Metric, set()),
        ("Invocation", base.Invocation, set()),
    ],
)
def test_the_api_page_lists_every_public_field(title, kind, internal):
    assert set(table_entries(title)) == fields_of(kind) - internal


@pytest.mark.parametrize("kind", [profcollect.Run, parsers.Profile, base.Profiler, base.Job, base.Reading])
def test_the_members_on_the_api_page_exist_with_those_signatures(kind):
    members = {*dir(kind), *fields_of(kind), *inspect.get_annotations(kind), *kind.__init__.__code__.co_names}
    entries = table_entries(kind.__name__)
    assert entries
    for entry in entries:
        name, is_method, _ = entry.partition("(")
        assert name in members
        assert not is_method or "*" in entry or entry == call_of(name, getattr(kind, name))


# Specs, on a synthetic GPU with stand-ins for its profilers


@pytest.fixture
def lab(project, monkeypatch):
    return Lab(project, monkeypatch)


def test_the_profiler_settings_and_the_choice_of_launches(lab):
    lab.equip("nvidia", *standins.NVIDIA)
    lab.project.write("utilities/sudo", '#!/bin/sh\nshift\nexec "$@"')
    named, automatic, choice = examples("profilers", "yaml")
    program = "command: ./app 'init_gemm 1 1 900 1 solve' 'gemm 22 1 100 1 solve' 'gemm 1 1 900'\n"
    for profilers in (named, automatic):
        case = lab.case(f"{program}grid: {{width: [64]}}\n{profilers}{choice}")
        assert (case.metrics["duration_ns"], case.metrics["flops_fp32"]) == (200, 2 * 128)


def test_the_added_profiler(project):
    (code,), (registration,) = (examples("profilers", language) for language in ("python", "toml"))
    point = registration.splitlines()[1].replace('"', "")
    project.write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    project.write("site/mine-1.dist-info/entry_points.txt", f"[profcollect.profilers]\n{point}")
    project.write("site/mypackage.py", code)
    table = r"Name,Calls,TotalDurationNs,AverageNs,Percentage\nk,1,500,500,100\n"
    project.write("site/mytool", f"#!/bin/sh\n[ $1 = --version ] && exec echo 2.0\nprintf '{table}' > \"$1\"")
    site = project.folder / "site"
    project.env |= {"PYTHONPATH": str(site), "PATH": f"{site}:/usr/bin:/bin"}
    project.run("{command: 'true', profilers: [mytool], repeats: 1}")
    data = project.load()
    assert (data.cases[0].metrics["duration_ns"], data.tools["mytool"]) == (500, "2.0")


SORTING = """
__global__ void merge(int *keys, int n, int span) { keys[0] += span; }
__global__ void finish(int *keys, int n) { keys[0] += n; }
"""
AROUND_THE_LAUNCHES = """
let: {n: 8}
kernel:
  source: k.cu
  buffers: {keys: {shape: [1], dtype: int32}}
  blocks: [1]
  threads: [1]
  reference: {keys: keys + 1 + 2 + 4 + n}
"""


def test_the_kernel_and_its_several_launches(lab):
    lab.equip("nvidia")
    (saxpy, launches, *_), (source,) = (examples("kernels", language) for language in ("yaml", "cuda"))
    lab.project.write("saxpy.cu", source)
    lab.project.write("k.cu", SORTING)
    case = lab.case(f"{saxpy}peaks: never", only={"n": 1024}, profilers=[])
    assert case.metrics["bandwidth_gbs"] == pytest.approx(12 * 1024 / duration_ns(1024))
    case = lab.case(AROUND_THE_LAUNCHES + launches, profilers=[])
    assert case.metrics["duration_ns"] == pytest.approx(4 * duration_ns(1))


def test_the_function(lab):
    lab.project.write("sorting.py", *examples("kernels", "python"))
    case = lab.case("{function: sorting.py:sort, grid: {n: [100]}, device: cpu}")
    assert (case.status, [one.name for one in case.passes]) == ("ok", ["validate", "time"])
