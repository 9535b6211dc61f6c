"""What the workers of one process share, and cleaning up after them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from profcollect.model import Peaks
from profcollect.profilers.launcher import Probing
from profcollect.results.journal import Journal
from profcollect.runner.attempt import Attempt
from profcollect.runner.execution import Places
from profcollect.runner.inputs import Inputs
from profcollect.runner.observer import Observer
from profcollect.runner.posix.process import Launcher, Stop, interrupt_on_termination
from profcollect.runner.posix.tree import Guardian
from profcollect.runner.roster import Roster
from profcollect.runner.workbench import Workbench


class Workshop:
    """Hands out workbenches that share one run, and cleans up after them all."""

    def __init__(
        self, attempt: Attempt, observer: Observer, inputs: Inputs, stack: ExitStack, token: str
    ) -> None:
        self._attempt, self._observer, self._stack, self._token = attempt, observer, stack, token
        self._inputs = inputs
        self._peaks: dict[object, Peaks] = {}
        self.stop = stack.enter_context(closing(Stop()))
        self._roster = Roster(Probing(observer.warn, self.stop.wait))
        self.may_have_daemons = True

    def bench(self, writer: str | None, rank: int = 0) -> Workbench:
        """Without a writer's name, nothing that it records is stored."""
        attempt = self._attempt
        journal = attempt.folder.journal(attempt.number, writer, rank) if writer else Journal.discarding()
        return Workbench(
            Places(str(attempt.folder.path), str(attempt.study.spec.folder)),
            attempt.number,
            attempt.state,
            self._stack.enter_context(closing(journal)),
            Launcher(f"{self._token}.{writer}", self.stop),
            self._inputs,
            self._roster,
            self._observer,
            self._peaks,
            is_order_fixed=attempt.study.spec.top.order == "fixed",
        )

    def for_preparing(self, bench: Workbench) -> Workbench:
        """A setup may start a server for the cases, and a build a compiler's cache."""
        return replace(bench, launcher=Launcher(f"{self._token}.prepare", self.stop, keeps_daemons=True))


@contextmanager
def workshop(attempt: Attempt, observer: Observer, inputs: Inputs) -> Iterator[Workshop]:
    with interrupt_on_termination(), ExitStack() as stack:
        guardian, shop = Guardian(attempt.folder.attempt(attempt.number)), None
        try:
            shop = Workshop(attempt, observer, inputs, stack, guardian.token)
            yield shop
        except BaseException:
            shop = None
            raise
        finally:
            guardian.dismiss(search=shop is None or shop.may_have_daemons)
