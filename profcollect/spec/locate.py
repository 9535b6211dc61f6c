"""Finding a spec: as given, in ./targets, then among the bundled studies."""

from importlib import resources
from pathlib import Path

from profcollect.errors import ProfcollectError
from profcollect.spec.problems import suggest


def studies_folder() -> Path:
    return Path(str(resources.files("profcollect.targets"))).resolve()


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(studies_folder().glob("*.yaml"))}


def locate(given: str | Path) -> Path:
    names = [Path(given)] if Path(given).suffix else [Path(f"{given}.yaml"), Path(given)]
    if found := _first_file([Path(), Path("targets")], names) or _first_file([studies_folder()], names):
        return found.absolute()
    near = [*Path(given).parent.glob("*.y*ml"), *Path("targets").glob("*.y*ml"), *studies().values()]
    hint = suggest(Path(given).name, (path.name for path in near))
    raise ProfcollectError(f"no spec '{given}' here, in ./targets or among the bundled studies{hint}")


def _first_file(folders: list[Path], names: list[Path]) -> Path | None:
    paths = (folder / name for folder in folders for name in names)
    return next((path for path in paths if path.is_file()), None)
