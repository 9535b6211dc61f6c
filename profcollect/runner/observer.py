"""What a sweep tells whoever is watching. Calls may come from several threads."""

from pathlib import Path

from profcollect.model import Case, Pass


class Observer:
    """Ignores everything; the command line's progress display overrides it."""

    def started(self, folder: Path, *, resumed: bool) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    def preparing(self, kind: str, command: list[str]) -> None:
        pass

    def expect(self, passes: int) -> None:
        """This many more passes are to come; negative when some turn out to be needless."""

    def running(self, case: Case, name: str) -> None:
        pass

    def ran(self) -> None:
        pass

    def fault(self, case: Case, result: Pass) -> None:
        pass

    def warn(self, message: str) -> None:
        pass
