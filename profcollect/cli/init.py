"""`profcollect init`."""

from pathlib import Path
from typing import Annotated

import typer

from profcollect.cli.options import study_names
from profcollect.errors import ProfcollectError


def init(
    study: Annotated[
        str | None,
        typer.Argument(metavar="STUDY", help="Leave it out to list the studies.", autocompletion=study_names),
    ] = None,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the copy goes.")] = Path(),
) -> None:
    """Copy a bundled study and its programs, so that you can edit them. No file is overwritten.

    \b
      profcollect init matmul
    """
    import re

    from profcollect.spec.load import studies, studies_folder
    from profcollect.text import suggest

    bundled, home = studies(), studies_folder()
    if study is None:
        for name, path in bundled.items():
            print(f"{name:15} {path.read_text(encoding='utf-8').partition(chr(10))[0].removeprefix('# ')}")
        return
    name = study.removesuffix(".yaml")
    if name not in bundled:
        raise ProfcollectError(f"no bundled study is called '{name}'{suggest(name, bundled)}")
    text = bundled[name].read_text(encoding="utf-8")
    used = [
        path
        for path in home.iterdir()
        if path.is_dir() and re.search(rf"(?<![\w-]){re.escape(path.name)}/", text)
    ]
    sources = [
        bundled[name],
        *(path for programs in used for path in sorted(programs.glob("*")) if path.is_file()),
    ]
    copies = {folder / source.relative_to(home): source.read_bytes() for source in sources}
    if edited := [str(path) for path, data in copies.items() if path.exists() and path.read_bytes() != data]:
        raise ProfcollectError(
            f"{', '.join(edited)} would be overwritten, so nothing was copied; name another folder"
        )
    for path, data in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        print(path)
    typer.echo(f"Next: profcollect run {folder / bundled[name].name}", err=True)
