import pytest

from profcollect.devices.discovery import Devices
from profcollect.errors import ProfcollectError
from profcollect.results.folder import Options
from profcollect.runner.plan import Machine, make_plan
from profcollect.spec.load import read_spec


class NoGpus(Devices):
    gpus = ()


@pytest.fixture
def plan(project):
    def plan(text, **options):
        path = project.folder / "spec.yaml"
        path.write_bytes(text) if isinstance(text, bytes) else project.write("spec.yaml", text)
        return make_plan(read_spec(path), Options(**options), Machine(NoGpus()))

    return plan


@pytest.fixture
def errors(plan, project):
    """The lines of the error that a spec gives, less the folder."""

    def errors(text, **options):
        with pytest.raises(ProfcollectError) as caught:
            plan(text, **options)
        return str(caught.value).replace(f"{project.folder}/", "").splitlines()

    return errors


@pytest.fixture
def params(plan):
    return lambda text, **options: [case.params for case in plan(text, **options).selected]


@pytest.fixture
def commands(plan):
    return lambda text, **options: [planned.recipe.command[0] for planned in plan(text, **options).work]
