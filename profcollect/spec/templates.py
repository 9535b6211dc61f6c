"""Text with `{name}` placeholders, and commands made of it."""

import re
import shlex
import string
from collections.abc import Mapping
from typing import Any

from profcollect.spec.limits import refuse
from profcollect.spec.problems import UnknownValueError
from profcollect.spec.spelling import as_typed

_BRACE_HINT = "write {{ and }} for a literal brace"
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|[012&]?>>?(&[12]|[\w./{].*)?|<")


class Template:
    __slots__ = ("_parts", "line", "names", "text")

    def __init__(self, text: str, line: int = 1) -> None:
        self.text, self.line = text, line
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError:
            raise ValueError(f"'{text}' has an unmatched brace; {_BRACE_HINT}") from None
        for _, name, form, conversion in parsed:
            if name is not None and (form or conversion or not name.isidentifier()):
                raise ValueError(
                    f"'{text}': a placeholder is one name, as in {{width}}; "
                    f"compute values under `let`, or {_BRACE_HINT}"
                )
        self._parts = [(literal, name) for literal, name, _, _ in parsed]
        self.names = frozenset(name for _, name in self._parts if name)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def __call__(self, values: Mapping[str, Any]) -> str:
        try:
            return "".join([text + as_typed(values[name]) if name else text for text, name in self._parts])
        except KeyError as error:
            raise UnknownValueError(self.line, f"'{self.text}': {error} has no value here") from None


def split_command(text: str) -> list[str]:
    """Split as a shell would, and refuse what only a shell could carry out."""
    try:
        words = shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise ValueError(f"cannot split the command into arguments: {str(error).lower()}") from None
    unquoted = re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "q", text.replace("\\\n", " "))
    if re.search(r"\S *\n+[^-\s]", unquoted):
        refuse("these lines would be one command; use {steps: [...]}, or indent a line that goes on")
    if operator := next((word for word in unquoted.split() if _SHELL_OPERATOR.fullmatch(word)), None):
        refuse(
            f"no shell reads a command, so '{operator}' would be an argument; "
            "use {steps: [...]} or sh -c '...', or quote it if it is one"
        )
    if words and re.match(r"[A-Za-z_]\w*=", words[0]):
        refuse(f"no shell reads a command; set {words[0].partition('=')[0]} under `env`")
    return words
