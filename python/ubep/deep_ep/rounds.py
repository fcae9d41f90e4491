"""A group's rounds in flight.

DeepEP names a dispatch by a handle, which may be combined late, twice or never. The library takes
two rounds at a time, in order. So a round that is in the way is ended, and a handle whose round has
ended gets a new one. All ranks make the same calls, so all do this alike.
"""

import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ubep.deep_ep.group import EngineGroup
from ubep.errors import BadId, Broken, LostExpert
from ubep.torch import Route

Hook = Callable[[], None]
_Result = TypeVar("_Result")

_MOST_IN_FLIGHT = 2


class Receives:
    """The receiving halves of one kind that have yet to succeed, oldest first."""

    def __init__(self) -> None:
        self.due: deque[Callable[[], object]] = deque()

    def defer(self, receive: Callable[[], object]) -> Hook:
        """Its hook runs the earlier ones first. Called again, it does nothing, or fails again."""
        self.due.append(receive)

        def hook() -> None:
            try:
                while receive in self.due:
                    self.due[0]()
                    self.due.popleft()
            except Broken:
                self._spoil_all()
                raise

        return hook

    def run_all(self) -> None:
        if self.due:
            self.defer(self.due.pop())()

    def drop_all(self) -> None:
        self._spoil_all()
        self.due.clear()

    def _spoil_all(self) -> None:
        """In a broken group, each spoils its output."""
        for receive in self.due:
            with contextlib.suppress(Broken):
                receive()


@dataclass(eq=False, slots=True)
class Round:
    rows: int  # of its output or, if that is padded, of each slot


@dataclass(eq=False)
class Channel:
    """A group, and its rounds that are not yet combined."""

    group: EngineGroup
    number: int  # among its buffer's, and the same on every rank
    open: deque[Round] = field(default_factory=deque)
    dispatches: Receives = field(default_factory=Receives)
    combines: Receives = field(default_factory=Receives)
    captured_routes: list[Route] = field(default_factory=list)  # whose memory graphs read
    rounds: int = 0
    is_current: bool = True  # no other has taken its place
    topk: int = -1  # the group's, if a rank with tokens asked for it

    def begin(
        self, rows: int, dispatch: Callable[..., _Result], *arguments: object
    ) -> tuple[Round, _Result]:
        if len(self.open) + len(self.combines.due) >= _MOST_IN_FLIGHT:
            self.combines.run_all()
            self.end_rounds(len(self.open) + 1 - _MOST_IN_FLIGHT)
        result = self.checked(dispatch, *arguments)
        self.rounds += 1
        self.open.append(begun := Round(rows))
        return begun, result

    def checked(self, call: Callable[..., _Result], *arguments: object) -> _Result:
        """A bad id leaves a round with no handle, which a later round's results would go to."""
        try:
            if self.group.queues:
                with contextlib.suppress(LostExpert):  # whose NaN an earlier call has given
                    self.group.poll()
            return call(*arguments)
        except BadId:
            self.group.disconnect()
            raise

    def turn_to(self, wanted: Round) -> bool:
        """Makes it the oldest, unless it has ended."""
        if wanted not in self.open:
            return False
        if self.open[0] is not wanted:
            self.end_rounds(self.open.index(wanted))
        return True

    def end_rounds(self, count: int) -> None:
        """So many of the oldest. Their hooks then have nothing left to do."""
        for _ in range(count):
            self.dispatches.run_all()
            self.combines.run_all()
            self.group.end_round(self.open.popleft().rows)

    def forget_rounds(self) -> None:
        """Before a regrouping. In a group that is not broken, the receives are still made."""
        self.open.clear()
        self.dispatches.drop_all()
        self.combines.drop_all()
