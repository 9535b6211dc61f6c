"""A synthetic GPU: the stand-in machine, an ordinary file as its device file, and made-up sensors."""

import re
import sys
from types import SimpleNamespace

import pytest
from standins.gpu import environment

from profcollect.devices import sensors
from profcollect.model import Peaks
from profcollect.results.folder import find_run
from profcollect.runner import gpus, passes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def last_pass(project, measure, monkeypatch):
    for name, value in environment("nvidia", project.folder).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(gpus, "DEVICE_FILE", re.compile(".*/gpu0"))
    monkeypatch.setattr(passes, "peaks_of", lambda *_: Peaks({"bandwidth_gbs": 100.0}))

    def last_pass(keys, is_busy=False, **options):
        reading = sensors.Reading(1000, 2000, 60, 250, is_busy, [])
        made_up = SimpleNamespace(name="x", estimates={}, read=lambda: reading, joules=int, processes=set)
        monkeypatch.setattr(sensors, "open_sensors", lambda *_: made_up)
        (shown,) = measure(f"profilers: []\nrepeats: 1\nwork: {{bytes: 8}}\n{keys}", **options)
        (stored,) = find_run(None, project.folder / "results").state().cases.values()
        result = stored.passes["time"][-1]
        return shown.device and shown.device.kind, bool(result.device_state), bool(result.peaks)

    return last_pass


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'exec sleep 0.5 3>gpu0'",
        """sh -c 'setsid sh -c "sleep 0.5 3>gpu0; true"; true'""",
        "{steps: [sleep 0.05, sh -c 'sleep 0.5 3>gpu0; true']}",
    ],
)
def test_a_device_file_held_anywhere_in_the_tree_shows_that_the_gpu_was_used(last_pass, command):
    assert last_pass(f"command: {command}") == ("gpu", True, True)


@pytest.mark.parametrize("command", ["'true'", "sleep 0.1"])
def test_a_command_that_leaves_the_gpu_alone_gets_neither_its_sensors_nor_its_peaks(
    last_pass, project, command
):
    with (project.folder / "gpu0").open("w"):  # someone else is using it
        assert last_pass(f"command: {command}", is_busy=True) == ("cpu", False, False)


@pytest.mark.parametrize(("is_busy", "found"), [(False, (None, False, False)), (True, ("gpu", True, True))])
def test_where_the_work_is_out_of_sight_the_sensors_decide(last_pass, project, is_busy, found):
    project.write("docker", "#!/bin/sh\nsleep 0.5\ntrue\n")
    assert last_pass("command: ./docker", is_busy) == found


def test_a_named_device_is_taken_at_its_word(last_pass):
    assert last_pass("command: 'true'\ndevice: gpu") == ("gpu", True, True)


def test_naming_the_device_settles_it_on_a_resume(last_pass):
    assert last_pass("command: 'true'")[0] == "cpu"
    assert last_pass("command: 'true'\ndevice: gpu", resume=True)[0] == "gpu"


def test_a_function_needs_a_sign_too(last_pass, project):
    project.write("f.py", "def f():\n    return lambda: sum(range(1000))\n")
    assert last_pass("function: f.py:f\niterations: 3") == ("cpu", False, False)
