"""What differs between the CPU and a GPU: streams, and tensors over the library's memory."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator

import torch

from ubep import libubep
from ubep.errors import BadInput
from ubep.torch.config import backend_of
from ubep.torch.tensors import CPU


class Host:
    backend = libubep.BACKEND_HOST
    device = CPU
    queues = False

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        yield

    def follow_stream(self, member: libubep.Member) -> None:
        pass

    def read(self, number: torch.Tensor) -> int:
        """One that the last call wrote."""
        return int(number)

    def on_this_stream(self, work: Callable[[], object]) -> Callable[[], object]:
        return work

    def is_capturing(self) -> bool:
        return False

    def view(self, member: libubep.Member, pointer: int, size_bytes: int) -> torch.Tensor:
        """Bytes of the window, which then lasts as long as the tensor."""
        memory = (ctypes.c_uint8 * size_bytes).from_address(pointer)
        memory.owner = member  # type: ignore[attr-defined]
        return torch.frombuffer(memory, dtype=torch.uint8)


class _DeviceMemory:
    def __init__(self, member: libubep.Member, pointer: int, size_bytes: int) -> None:
        self.owner = member
        self.__cuda_array_interface__ = {
            "version": 2,
            "typestr": "|u1",
            "shape": (size_bytes,),
            "data": (pointer, False),
        }


class Gpu(Host):
    backend = libubep.BACKEND_CUDA
    queues = True

    def __init__(self, device: torch.device) -> None:
        if not torch.cuda.is_available():
            raise BadInput(f"the device is {device}, but this PyTorch finds no CUDA GPU")
        self._index = torch.cuda.current_device() if device.index is None else device.index
        self.device = torch.device("cuda", self._index)
        self._stream: torch.cuda.Stream | None = None

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        with torch.cuda.device(self._index):
            if self.is_capturing():
                raise BadInput(
                    "a group cannot be made or closed while a CUDA graph is being captured; "
                    "run one round before the capture"
                )
            # PyTorch makes a context current only when it needs one, and the library asks for it.
            torch.cuda.synchronize()
            yield

    def follow_stream(self, member: libubep.Member) -> None:
        stream, last = torch.cuda.current_stream(self._index), self._stream
        if last is not None and stream.cuda_stream == last.cuda_stream:
            return
        # A group's calls must run in order. But no wait may cross the edge of a capture, and
        # torch.cuda.graph drains the GPU before it starts one.
        if last is not None and self._captures(last) == self._captures(stream):
            stream.wait_stream(last)
        member.call(libubep.library.ubep_set_stream, ctypes.c_void_p(stream.cuda_stream))
        self._stream = stream

    def read(self, number: torch.Tensor) -> int:
        torch.cuda.current_stream(self._index).synchronize()
        return int(number)

    def on_this_stream(self, work: Callable[[], object]) -> Callable[[], object]:
        stream = torch.cuda.current_stream(self._index)

        def run() -> object:
            # To enter a stream costs more than the rest of a hook, and it is seldom another.
            if torch.cuda.current_stream(self._index).cuda_stream == stream.cuda_stream:
                return work()
            with torch.cuda.stream(stream):
                return work()

        return run

    def _captures(self, stream: torch.cuda.Stream) -> bool:
        if not stream.cuda_stream:  # the legacy stream, which cannot be captured
            return False
        with torch.cuda.stream(stream):
            return self.is_capturing()

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def view(self, member: libubep.Member, pointer: int, size_bytes: int) -> torch.Tensor:
        return torch.as_tensor(_DeviceMemory(member, pointer, size_bytes), device=self.device)


def place_for(device: torch.device) -> Host:
    return Gpu(device) if backend_of(device) == libubep.BACKEND_CUDA else Host()
