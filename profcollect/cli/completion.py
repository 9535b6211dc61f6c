"""What the shell offers for our arguments. Where these offer nothing, it offers file names."""

from pathlib import Path


def study_names() -> list[str]:
    from profcollect.spec.locate import studies

    return list(studies())


def spec_names(incomplete: str) -> list[str]:
    if "/" in incomplete:
        return []
    own = (path.name for folder in (Path(), Path("targets")) for path in folder.glob("*.y*ml"))
    return sorted({*own, *(f"{name}.yaml" for name in study_names())})


def profiler_names() -> list[str]:
    from profcollect.profilers.registry import PROFILERS

    return [*PROFILERS, "auto", "none"]
