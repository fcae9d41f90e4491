"""Just enough of torch.cuda for ubep.torch, over the test double of the driver.

CPU tensors stand for a GPU's: with pageable=1 the double lets kernels use them. It runs a kernel as
late as CUDA allows, so a call that waited, or went to another stream, shows.
"""

import contextlib
import ctypes
import os

import torch

from ubep import build
from ubep.torch import devices

DOUBLE = build.FOLDER.parents[1] / "tests" / "cuda" / "driver" / "lib" / "libcuda.so.1"
NON_BLOCKING, GLOBAL_CAPTURE = 1, 0


class Stream:
    def __init__(self, cuda, handle):
        self.cuda, self.handle, self.cuda_stream = cuda, handle, handle.value or 0
        self.waited_for = []

    def synchronize(self):
        self.cuda.call("cuStreamSynchronize", self.handle)

    def wait_stream(self, other):
        """The double has no such wait. To drain the other is stronger, and aborts in a capture."""
        self.waited_for.append(other)
        other.synchronize()


class Cuda:
    """Replaces parts of torch.cuda for good, so it is for a rank's own process."""

    def __init__(self, gpu):
        os.environ["UBEP_DOUBLE"] = "gpus=2,sms=32,pageable=1,guard=0,leaks=1"
        self.driver = ctypes.CDLL(DOUBLE)  # which libubep then finds loaded, by its name
        self.call("cuInit", 0)
        self.gpu, self.current = gpu, Stream(self, ctypes.c_void_p())
        self.context = None
        torch.cuda.is_available = lambda: True
        torch.cuda.current_device = lambda: gpu
        torch.cuda.current_stream = lambda index=None: self.current
        torch.cuda.device = contextlib.nullcontext
        torch.cuda.stream = self.on
        torch.cuda.synchronize = self.synchronize
        torch.cuda.is_current_stream_capturing = self.is_capturing
        devices.place_for = self.place_for
        self._empty, self._allocated, torch.empty = torch.empty, [], self.empty

    def empty(self, *arguments, **options):
        """A GPU's memory is reused only by later work on its stream, and the CPU's at once."""
        self._allocated.append(self._empty(*arguments, **options))
        return self._allocated[-1]

    @staticmethod
    def place_for(device):
        place = devices.Gpu(torch.device("cuda"))
        place.device = device
        return place

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def make(self, name, *arguments):
        made = ctypes.c_void_p()
        self.call(name, ctypes.byref(made), *arguments)
        return made

    def synchronize(self):
        if not self.context:  # as late as in PyTorch
            self.context = self.make("cuDevicePrimaryCtxRetain", self.gpu)
            self.call("cuCtxPushCurrent_v2", self.context)
        self.call("cuCtxSynchronize")

    def is_capturing(self):
        status = ctypes.c_int()
        if self.context:
            self.call("cuStreamIsCapturing", self.current.handle, ctypes.byref(status))
        return bool(status.value)

    def new_stream(self):
        return Stream(self, self.make("cuStreamCreate", NON_BLOCKING))

    @contextlib.contextmanager
    def on(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    def capture(self, work):
        """Gives a function that replays `work`."""
        self.synchronize()
        stream, graph = self.new_stream(), ctypes.c_void_p()
        self.call("cuStreamBeginCapture_v2", stream.handle, GLOBAL_CAPTURE)
        with self.on(stream):
            work()
        self.call("cuStreamEndCapture", stream.handle, ctypes.byref(graph))
        ready = self.make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64())
        return lambda: self.call("cuGraphLaunch", ready, self.current.handle)
