"""A group's life, and the calls that are no part of a round."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ubep import libubep
from ubep.errors import BadInput, Error
from ubep.libubep import library
from ubep.torch import config as configs
from ubep.torch import devices
from ubep.torch.config import Config, Placement
from ubep.torch.counters import Counters, read_counters
from ubep.torch.peers import Meeting, Peers, Seat

_Self = TypeVar("_Self", bound="Membership")


class Membership:
    def __init__(
        self,
        config: Config,
        process_group: dist.ProcessGroup | Peers | Seat | None,
        device: torch.device | str,
    ) -> None:
        self.config = config
        self._member: libubep.Member | None = None
        self._meeting: Meeting | None = None
        self._excluded: list[int] = []
        self._is_connected = False
        # For the calls that another thread may not peek during, as it may during a round.
        self._no_peeking = threading.RLock()
        if isinstance(process_group, Seat):
            self.rank = configs.whole_number("rank", process_group.rank)
            self.ranks = configs.whole_number("ranks", process_group.ranks)
            self._place = devices.place_for(torch.device(device))
            with self._place.setting_up():
                self._create()
        else:
            peers = process_group if isinstance(process_group, Peers) else Peers(process_group)
            self._meet(peers, device)
        self.device, self.queues = self._place.device, self._place.queues
        # Every layer's, for compiled code, which cannot ask the library.
        self._common_placement: list[list[int]] | None = self._read_placements()[0]

    def _meet(self, peers: Peers, device: torch.device | str) -> None:
        self.rank, self.ranks = peers.rank, peers.ranks
        self._meeting = meeting = Meeting(peers, configs.timeout_ms(self.config.timeout_ms))
        try:
            self._place = devices.place_for(torch.device(device))
        except RuntimeError as error:
            meeting.give_up(error)
        with self._place.setting_up():
            try:
                handles = meeting.together(self._create)
                meeting.together(lambda: self._connect(handles))
            except BaseException:
                self._member = None
                raise

    def _create(self) -> bytes:
        encoded = configs.encode(self.config, self.rank, self.ranks, self._place.backend)
        self.sizes = configs.sizes_of(encoded)
        self._member = libubep.Member(encoded)
        return self.handle

    def _open(self) -> libubep.Member:
        if self._member is None:
            raise BadInput("the group is closed")
        return self._member

    @property
    def handle(self) -> bytes:
        """What the other ranks give to `connect`. `set_placement` changes it."""
        handle = ctypes.create_string_buffer(libubep.HANDLE_BYTES)
        self._open().call(library.ubep_export, handle)
        return handle.raw

    def connect(self, handles: Sequence[bytes | None]) -> None:
        """Takes each rank's `handle`, in their order, and waits for none of them.

        It is for a group that was made with a `Seat`, and for an elastic one that is to let in a
        replacement. There, None stands for an excluded rank that nobody replaces.
        """
        with self._place.setting_up():
            self._connect(handles)

    def _connect(self, handles: Sequence[bytes | None]) -> None:
        if not isinstance(handles, Sequence) or len(handles) != self.ranks:
            raise BadInput(f"the handles must be a list of {self.ranks}, one for each rank")
        blank = bytes(libubep.HANDLE_BYTES)
        given = [blank if handle is None else handle for handle in handles]
        for rank, handle in enumerate(given):
            if not isinstance(handle, bytes) or len(handle) != len(blank):
                raise BadInput(f"handle {rank} is not the {len(blank)} bytes of a group's `handle`")
        with self._no_peeking:
            self._open().call(library.ubep_connect, b"".join(given))
        if not self._is_connected:
            self._excluded = [rank for rank, handle in enumerate(given) if handle == blank]
        self._is_connected = True

    @property
    def excluded(self) -> list[int]:
        """The ranks that the group goes on without."""
        return list(self._excluded)

    def roll_call(self) -> list[int]:
        """The ranks that are excluded, or do not answer within the timeout.

        Every survivor calls it. The group is then broken, until `regroup`.
        """
        silent = (ctypes.c_uint8 * self.ranks)()
        self._change(library.ubep_roll_call, silent)
        return [rank for rank, is_silent in enumerate(silent[:]) if is_silent]

    def regroup(self, excluded: Iterable[int] = ()) -> None:
        """Goes on with all other ranks, which give the same list.

        Rounds in flight are given up, and routes are stale.
        """
        flags = (ctypes.c_uint8 * self.ranks)()
        for given in excluded:
            rank = configs.whole_number("an excluded rank", given)
            if isinstance(given, bool) or not 0 <= rank < self.ranks:
                raise BadInput(
                    f"{given!r} is to be excluded, but the ranks are 0 to {self.ranks - 1}"
                )
            flags[rank] = 1
        self._change(library.ubep_regroup, flags)
        self._excluded = [rank for rank, is_out in enumerate(flags[:]) if is_out]

    def _change(self, function: Any, flags: object) -> None:
        member, was_refused = self._open(), False
        self._place.follow_stream(member)
        try:
            with self._no_peeking:
                member.call(function, flags)
        except BadInput:
            was_refused = True
            raise
        finally:
            if not was_refused:
                self._meeting = None  # its store may have ended with a rank
                self._forget_rounds()

    def _forget_rounds(self) -> None:
        """For a class that keeps track of them."""

    def close(self, *, with_peers: bool = True) -> None:
        """Frees the group, once no tensor points into its window.

        On GPUs all ranks call this together, since a window must outlast its peers' use of it.
        If one does not, the group is freed after the timeout, and `Timeout` is raised. Pass
        `with_peers=False` if some may be gone. Excluded ranks are not waited for.
        """
        if self._member is None:
            return
        with self._place.setting_up():
            try:
                if with_peers and self._place.queues:
                    self._leave_together()
                else:
                    self.disconnect()
            finally:
                self._member = None

    def _leave_together(self) -> None:
        try:
            if self._meeting is None and self.config.elastic and self._is_connected:
                self.regroup(self._excluded)  # which ends once all members have stopped
        finally:
            self.disconnect()
        if self._meeting:
            self._meeting.together(lambda: None, "close")

    def disconnect(self) -> None:
        """Ends this rank's part, and keeps its window. Later calls raise `Broken`."""
        with self._no_peeking:
            self._open().do(library.ubep_disconnect)
        self._is_connected = False

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.close(with_peers=error is None)
        except (Error, RuntimeError):
            if error is None:  # else that one is the cause
                raise

    def poll(self) -> None:
        """Raises what a GPU has run into so far. It reads one word, and does not wait."""
        self._open().call(library.ubep_poll)

    def is_capturing(self) -> bool:
        """Whether a call would now go into a CUDA graph."""
        return self._place.is_capturing()

    def on_this_stream(self, work: Callable[[], object]) -> Callable[[], object]:
        """Binds `work` to the stream that is current now, for a receive that others will call."""
        return self._place.on_this_stream(work)

    @property
    def placement(self) -> list[list[int]]:
        """The expert in each slot of each rank, or -1, in layer 0. Spare slots hold replicas."""
        return self.placements[0]

    @property
    def placements(self) -> list[list[list[int]]]:
        """That of each layer. After `place_layer` on a GPU, it waits for the stream."""
        if torch.compiler.is_compiling() and self._common_placement is not None:
            return [self._common_placement] * (self.config.layers or 1)
        return self._read_placements()

    def _read_placements(self) -> list[list[list[int]]]:
        layer = ctypes.c_int32 * self.sizes.slots_per_rank * self.ranks
        layers = (layer * (self.config.layers or 1))()
        with self._no_peeking:
            self._open().call(library.ubep_get_placement, layers)
        return [[slots[:] for slots in ranks] for ranks in layers]

    def set_placement(self, placement: Placement) -> None:
        """For all layers. Every rank gives the same one, before the same round."""
        encoded = configs.encode_placement(placement, self.ranks, self.sizes.slots_per_rank)
        with self._no_peeking:
            self._open().call(library.ubep_set_placement, encoded)
        self._common_placement = self._read_placements()[0]

    def counters(self) -> Counters:
        """On a GPU it waits for the stream."""
        with self._no_peeking:
            return read_counters(self._open(), self.config, self.ranks, waits=True)

    def peek_counters(self) -> Counters:
        """As far as a GPU has come, with `missing` empty. Another thread may be in a round."""
        with self._no_peeking:
            return read_counters(self._open(), self.config, self.ranks, waits=False)

    def reset_counters(self) -> None:
        with self._no_peeking:
            self._open().do(library.ubep_reset_counters)
