"""Mistakes in a spec, collected so that all of them are reported together."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from profcollect.errors import ProfcollectError


class Problem(NamedTuple):
    line: int
    message: str


class SpecError(ProfcollectError):
    """Everything wrong with one spec, a line each."""

    def __init__(self, file: str, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(f"{file}:{line}: {message}" for line, message in self.problems))


class LineError(ValueError):
    """A mistake on a known line. Its `problem` is later added to the spec, which knows the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(line, message)


class UnknownValueError(LineError):
    """A name has no value. That is a mistake while planning, but under `metrics` only a missing figure."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` may be a misspelling of."""
    by_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_case, n=1)
    return by_case[near[0]] if near else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or else the first few."""
    known = list(dict.fromkeys(choices))
    if near := nearest(word, known):
        return f"; did you mean '{near}'?"
    if not known:
        return ""
    return f"; choose from {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}"
