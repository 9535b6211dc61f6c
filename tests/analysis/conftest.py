"""Runs of a stand-in program, which prints the synthetic times that a test gives it."""

import textwrap

import pytest

import profcollect

# Each call prints the next of its arguments, in turn.
TIMER = """\
#!/bin/sh
count="$1.count"; shift
echo >> "$count"
shift $(( ($(wc -l < "$count") - 1) % $# ))
[ "$1" = fail ] && exit 1
echo "T $1"
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    # PoCL keeps its builds under the same variable; sharing them saves seconds.
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "pocl"))
    return folder


@pytest.fixture
def timed(project):
    """Measure cases whose samples, in ms, are given as text by the case's name."""
    project.write("timer", TIMER)

    def measure(times, more="", label=None, **options):
        for count in project.folder.glob("*.count"):
            count.unlink()
        for name, text in times.items():
            project.write(f"{name}.sh", f"#!/bin/sh\nexec ./timer {name} {text}\n")
        keys = {
            "command": '"./{k}.sh"',
            "grid": f"{{k: [{', '.join(times)}]}}",
            "capture": "{duration: {regex: 'T (\\S+)', unit: ms}}",
            "repeats": max(len(text.split()) for text in times.values()),
            "profilers": "[]",
            "device": "cpu",
        }
        more = textwrap.dedent(more)
        usual = "".join(f"{key}: {value}\n" for key, value in keys.items() if f"\n{key}:" not in f"\n{more}")
        spec = project.write("spec.yaml", usual + more)
        return profcollect.run(spec, results=project.folder / "results", label=label, **options)

    return measure
