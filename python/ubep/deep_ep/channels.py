"""A buffer's groups. DeepEP is told the shapes only at a dispatch, so that is when each is made."""

import contextlib
import dataclasses
import weakref
from collections.abc import Hashable, Iterator

import torch
import torch.distributed as dist

from ubep.deep_ep.group import EngineGroup
from ubep.deep_ep.rounds import Channel
from ubep.errors import BadInput, Broken, Timeout
from ubep.torch import Config, devices
from ubep.torch.config import timeout_ms
from ubep.torch.peers import Meeting, Peers, checked

_DEFAULT_TIMEOUT_MS = 100_000  # as in DeepEP

# Ranks make their buffers in the same order, as DeepEP requires. So numbers pair them off, and a
# late call on a buffer that its peers have given up cannot meet a call on their next one.
_buffers_made: "weakref.WeakKeyDictionary[dist.ProcessGroup, int]" = weakref.WeakKeyDictionary()


class Channels:
    """Calls of one *kind* share a group, which is replaced when they outgrow it."""

    def __init__(
        self,
        process_group: dist.ProcessGroup | None,
        use_fabric: bool = False,
        call_timeout_ms: int = 0,
        set_up_timeout_ms: int = 0,
    ) -> None:
        process_group = checked(process_group)
        _buffers_made[process_group] = _buffers_made.get(process_group, 0) + 1
        self.peers = Peers(process_group, f"buffer {_buffers_made[process_group]}")
        self._use_fabric = use_fabric
        self._call_timeout_ms = timeout_ms(call_timeout_ms, _DEFAULT_TIMEOUT_MS)
        self._timeout_ms = set_up_timeout_ms or self._call_timeout_ms
        # The groups that graphs hold on to, smallest first, and then the current one.
        self._of_kind: dict[Hashable, list[Channel]] = {}
        self._open: list[Channel] = []
        self._made = 0
        self._is_destroyed = False
        self._failure = ""

    def find(self, kind: Hashable, tokens: int) -> Channel | None:
        """The smallest, since another rank may replay a graph for the same call."""
        for channel in self._of_kind.get(kind, ()):
            if tokens <= channel.group.config.max_tokens:
                return channel
        return None

    def largest(self, kind: Hashable) -> Channel | None:
        return self._of_kind[kind][-1] if self._of_kind.get(kind) else None

    def add(
        self, kind: Hashable, config: Config, device: torch.device, unfit: Channel | None = None
    ) -> Channel:
        """In place of the `unfit` one or else of the largest, which stays if a graph holds it."""
        config.sizes(self.peers.ranks, device)  # so that a refusal leaves the old group
        old = unfit or self.largest(kind)
        if old:
            old.group.poll()
        # This also lets ranks be further apart than a call allows.
        is_held = any(self.gather([bool(old and old.group.was_captured)], device)[0])
        listed = self._of_kind.setdefault(kind, [])
        if old and (unfit or not is_held):
            old.end_rounds(len(old.open))
            old.combines.run_all()
            if not is_held:
                self._close(old)
            listed.remove(old)
            old.is_current = False
        config = dataclasses.replace(
            config, timeout_ms=self._call_timeout_ms, sharing="fabric" if self._use_fabric else None
        )
        with self._meeting_peers():
            group = self._connect(config, device)
        self._made += 1
        self._open.append(channel := Channel(group, self._made))
        listed.append(channel)
        listed.sort(key=lambda each: each.group.config.max_tokens)
        return channel

    def _connect(self, config: Config, device: torch.device) -> EngineGroup:
        return EngineGroup(config, self.peers, device)

    def _close(self, channel: Channel) -> None:
        """One that has failed stays, so that the failure is not forgotten."""
        with self._meeting_peers():
            channel.group.wait()
            self._open.remove(channel)
            channel.group.close()

    @contextlib.contextmanager
    def _meeting_peers(self) -> Iterator[None]:
        """After a missed meeting, a late peer's call would be taken for a later one of ours."""
        self._check_usable()
        try:
            yield
        except (Timeout, KeyboardInterrupt) as error:
            self._give_up(error)
            raise

    def _give_up(self, error: BaseException) -> None:
        self._failure = str(error) or "set-up was interrupted"
        for channel in self._open:
            channel.group.disconnect()

    def _check_usable(self) -> None:
        if self._is_destroyed:
            raise BadInput("the buffer has been destroyed")
        if self._failure:
            raise Broken(f"in an earlier call, {self._failure}; make a new buffer")

    def gather(self, numbers: list[int], device: torch.device) -> list[list[int]]:
        """For each of the numbers, that of every rank. It is slow, and for set-up."""
        with self._meeting_peers(), devices.place_for(device).setting_up():
            note = " ".join(f"{number:d}" for number in numbers).encode()
            notes = Meeting(self.peers, self._timeout_ms).together(
                lambda: note, "a new shape's set-up"
            )
        return [list(map(int, column)) for column in zip(*map(bytes.split, notes), strict=True)]

    def barrier(self) -> None:
        for channel in self._open:
            channel.group.wait()
        with self._meeting_peers():
            Meeting(self.peers, self._timeout_ms).together(lambda: None, "barrier")

    def announce(self, key: str) -> None:
        with self._meeting_peers():
            self.peers.ask_store(lambda: self.peers.store.set(key, ""), self._timeout_ms, "set-up")

    def is_announced(self, key: str) -> bool:
        with self._meeting_peers():
            store = self.peers.store
            return self.peers.ask_store(lambda: store.check([key]), self._timeout_ms, "dispatch")

    def poll(self) -> None:
        if self._failure:
            self._check_usable()
        for channel in self._open:
            channel.group.poll()

    def _unlist_all(self) -> None:
        self._of_kind.clear()
        for channel in self._open:
            channel.is_current = False

    def destroy(self) -> None:
        """Peers that have missed one meeting are not waited for again."""
        self._is_destroyed = True
        self._unlist_all()
        try:
            while self._open:
                self._open[0].group.close(with_peers=not self._failure)
                self._open.pop(0).open.clear()
        except Timeout as error:
            self._failure = str(error)
            self.destroy()
            raise
