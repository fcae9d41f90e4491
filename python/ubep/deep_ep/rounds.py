"""DeepEP names a round by a handle, and the library takes rounds in order. This joins the two."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from ubep.deep_ep.padded import PaddedGroup
from ubep.errors import BadId, BadInput, Unsupported

Hook = Callable[[], None]
_Result = TypeVar("_Result")

_DEFAULT_TIMEOUT_MS = 100_000


def timeout_ms() -> int:
    text = os.environ.get("UBEP_TIMEOUT_MS", str(_DEFAULT_TIMEOUT_MS))
    if not text.isdecimal():
        raise BadInput(f"UBEP_TIMEOUT_MS is {text!r}, and must be a number of milliseconds")
    return int(text)


def refuse(call: str, **options: object) -> None:
    """Those that are switched off ask for nothing, and pass."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            raise Unsupported(f"ubep does not support `{name}` in {call}")


def local_experts(num_experts: int, ranks: int) -> int:
    if not hasattr(num_experts, "__index__") or num_experts <= 0 or num_experts % ranks:
        raise BadInput(f"num_experts is {num_experts}, and must be a multiple of the {ranks} ranks")
    return num_experts // ranks


class Receives:
    """The receiving halves of one kind that have yet to run, oldest first."""

    def __init__(self) -> None:
        self._due: deque[Callable[[], object]] = deque()

    def defer(self, receive: Callable[[], object]) -> Hook:
        """Its hook runs the earlier ones first, and does nothing if it is called again."""
        self._due.append(receive)

        def hook() -> None:
            while receive in self._due:
                self._due.popleft()()

        return hook

    def run_all(self) -> None:
        while self._due:
            self._due.popleft()()


@dataclass(eq=False)
class Channel:
    """A group, and its rounds that are not yet combined."""

    group: PaddedGroup
    handles: "deque[Handle]" = field(default_factory=deque)
    dispatches: Receives = field(default_factory=Receives)
    combines: Receives = field(default_factory=Receives)

    def dispatch(self, call: Callable[[], _Result]) -> _Result:
        """A bad id leaves a round with no handle, which a later round's results would go to."""
        try:
            if self.group.queues:
                self.group.poll()
            return call()
        except BadId:
            self.group.disconnect()
            raise

    def begin(self, tokens: int) -> "Handle":
        self.handles.append(Handle(self, tokens))
        return self.handles[-1]


@dataclass(eq=False)
class Handle:
    """From a dispatch, for its one combine."""

    channel: Channel
    tokens: int
    is_received: bool = False
    results: torch.Tensor | None = None  # for zero_copy


def due_handle(handle: object, source: str, *, padded: bool) -> Handle:
    if not isinstance(handle, Handle) or bool(handle.channel.group.config.slot_capacity) != padded:
        raise BadInput(f"the handle is not one that {source} gave")
    if handle not in handle.channel.handles:
        raise Unsupported("ubep combines each dispatch once, and this `handle` has been combined")
    if handle is not handle.channel.handles[0]:
        raise Unsupported(
            "ubep combines in the order of the dispatches, and an older `handle` is due"
        )
    if not handle.is_received:
        raise BadInput("the hook of this handle's dispatch has not been called")
    return handle
