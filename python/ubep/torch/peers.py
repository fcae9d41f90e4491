"""The little that goes through torch.distributed: handles, and word of a failed set-up."""

import ctypes
from collections.abc import Callable
from typing import NoReturn

import torch
import torch.distributed as dist

from ubep import libubep
from ubep.errors import BadInput


class Peers:
    def __init__(self, process_group: dist.ProcessGroup | None) -> None:
        if process_group is None:
            process_group = dist.group.WORLD
        if process_group is None:
            raise BadInput("give a process group, or call torch.distributed.init_process_group")
        if not isinstance(process_group, dist.ProcessGroup):
            raise BadInput(f"{process_group!r} is not a process group that this rank belongs to")
        self.process_group = process_group
        self.rank, self.ranks = process_group.rank(), process_group.size()
        try:
            self._carries_cpu = "cpu" in dist.get_backend_config(process_group)
        except (ValueError, KeyError):  # an engine's own group, which PyTorch has not registered
            self._carries_cpu = process_group.name() != "nccl"

    def gather(self, mine: torch.Tensor) -> torch.Tensor:
        """[ranks, ...] on the CPU."""
        if self._carries_cpu:
            mine = mine.cpu()
        elif not mine.is_cuda:
            mine = mine.cuda()
        everyone = mine.new_empty((self.ranks, *mine.shape))
        dist.all_gather(list(everyone.unbind()), mine, group=self.process_group)
        return everyone.cpu()

    def together(self, step: Callable[[], bytes | None]) -> list[bytes]:
        """Each rank's result of `step`, padded with zeros. If it fails on any, it raises on all."""
        try:
            result = step() or b""
        except Exception as error:
            self.give_up(error)
        notes = self._exchange(b"\0" + result)
        for rank, note in enumerate(notes):
            if note[0]:
                text = note[1:].rstrip(b"\0").decode(errors="replace")
                raise libubep.exception(note[0], f"rank {rank} could not join the group: {text}")
        return [note[1:] for note in notes]

    def give_up(self, error: Exception) -> NoReturn:
        """Raises it here, and on the ranks that are in `together`."""
        self._exchange(bytes([libubep.status_of(error)]) + str(error).encode())
        raise error

    def _exchange(self, note: bytes) -> list[bytes]:
        size = 1 + libubep.MESSAGE_BYTES
        mine = torch.frombuffer(bytearray(note[:size].ljust(size, b"\0")), dtype=torch.uint8)
        return [bytes(row) for row in self.gather(mine).tolist()]


def export(member: libubep.Member) -> bytes:
    handle = ctypes.create_string_buffer(libubep.HANDLE_BYTES)
    member.call(libubep.library.ubep_export, handle)
    return handle.raw
