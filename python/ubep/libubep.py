"""include/ubep/ubep.h through ctypes, which releases the GIL for each call."""

import ctypes
import itertools
import os
import threading
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from ubep import build, errors

HANDLE_BYTES = 256
MESSAGE_BYTES = 1024
BACKEND_HOST, BACKEND_CUDA = 0, 1


def _fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [("size", c_size_t), *((name, kind) for kind, names in runs for name in names.split())]


class Config(ctypes.Structure):
    _fields_ = _fields(
        (c_char_p, "protocol"),
        (c_void_p, "topology placement"),
        (c_char_p, "vector"),
        (c_int32, "backend rank ranks lanes timeout_ms max_tokens hidden topk experts"),
        (c_int32, "shared_expert slots_per_rank dtype payload row_bytes scale_bytes"),
        (c_int32, "layout alignment slot_capacity result_rows"),
        (c_int32, "sync schedule count_lanes dedup combine stamp_period reserved"),
        (c_void_p, "stream"),
        (c_int32, "max_sms sharing atomic_bytes allow_pcie"),
        (c_int32, "rows_in_window bundle overlap round_scales"),
        (c_int64, "max_window_bytes window_tokens"),
        (c_int32, "routes elastic layers combine_hidden replicas unused"),
    )


class Sizes(ctypes.Structure):
    _fields_ = _fields(
        (c_uint64, "window_bytes private_bytes max_rows"),
        (c_int32, "row_bytes scale_bytes slots_per_rank picks"),
        (c_int32, "sync schedule count_lanes dedup layout combine"),
        (c_uint64, "route_bytes"),
        (c_int32, "route_row_bytes window_tokens"),
    )


class Tokens(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "rows scales ids weights shared_weights"),
        (c_int32, "tokens reserved"),
        (c_void_p, "wide_ids"),
        (c_int32, "layer row_bytes"),
        (c_void_p, "global_scale"),
    )


class Arrivals(ctypes.Structure):
    _fields_ = _fields(
        (c_uint64, "capacity"),
        (c_void_p, "rows scales slot_rows source_rows origins slots weights"),
        (c_int32, "scale_layout reserved"),
        (c_uint64, "slot_capacity"),
    )


class Results(ctypes.Structure):
    _fields_ = _fields((c_void_p, "rows weights"), (c_int32, "hidden unweighted"))


class Sums(ctypes.Structure):
    _fields_ = _fields((c_void_p, "rows weights ids wide_ids pick_weights"))


class Counts(ctypes.Structure):
    _fields_ = _fields((c_void_p, "rows slot_rows source_rows"))


class Route(ctypes.Structure):
    _fields_ = _fields((c_void_p, "memory"), (c_uint64, "bytes"), (c_uint64 * 4, "words"))


class Totals(ctypes.Structure):
    _fields_ = _fields(
        (c_uint64, "dispatches combines tokens rows_received bytes_received"),
        (c_uint64, "rows_returned bytes_returned wait_ns"),
    )


class Counters(ctypes.Structure):
    _fields_ = _fields((c_void_p, "expert_rows peer_wait_ns missing layer_rows totals"))


class Traffic(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "ranks slots_per_rank experts shared_expert"),
        (c_void_p, "placement recent_rows earlier_rows"),
        (c_double, "row_ns move_ns"),
        (c_void_p, "scratch"),
        (c_uint64, "scratch_bytes"),
    )


class Rebalancing(ctypes.Structure):
    _fields_ = _fields(
        (c_int64, "moves"), (c_double, "imbalance_before imbalance_after saving_ns copying_ns")
    )


def _load() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(build.FOLDER / "lib" / "libubep.so"))
    except OSError as error:
        raise errors.NotInstalled(f"{error}; {build.REINSTALL}") from None


library = _load()


def _names(function: Any, *arguments: int, first: int = 0) -> tuple[str, ...]:
    function.restype = c_char_p
    names = (function(*arguments, number) for number in itertools.count(first))
    return tuple(name.decode() for name in itertools.takewhile(bool, names))


# The names of each switch's values, in the order of their constants. A number of lanes has none.
SWITCHES = {
    name: _names(library.ubep_switch_value_name, index, first=1)
    for index, name in enumerate(_names(library.ubep_switch_name))
}
OFF_ON_SWITCHES = {name for name, values in SWITCHES.items() if values == ("off", "on")}

_EXCEPTIONS: dict[int, type[errors.Error]] = {
    2: errors.BadInput,
    3: errors.BadId,
    4: errors.Timeout,
    5: errors.Overflow,
    6: errors.Broken,
    7: errors.Mismatch,
    8: errors.LostExpert,
}


def exception(status: int, message: str) -> errors.Error:
    return _EXCEPTIONS.get(status, errors.Error)(message)


def status_of(error: Exception) -> int:
    return next((status for status, kind in _EXCEPTIONS.items() if type(error) is kind), 1)


def _call(function: Any, *arguments: object) -> None:
    message = ctypes.create_string_buffer(MESSAGE_BYTES)
    if status := function(*arguments, message):
        raise exception(status, message.value.decode(errors="replace"))


def get_sizes(config: Config) -> Sizes:
    sizes = Sizes(ctypes.sizeof(Sizes))
    _call(library.ubep_get_sizes, ctypes.byref(config), ctypes.byref(sizes))
    return sizes


def rebalance(traffic: Traffic) -> Rebalancing:
    """It overwrites the traffic's placement."""
    library.ubep_rebalance_bytes.restype = c_size_t
    slots = c_size_t(traffic.ranks * traffic.slots_per_rank)
    traffic.scratch_bytes = library.ubep_rebalance_bytes(slots)
    scratch = ctypes.create_string_buffer(traffic.scratch_bytes)
    traffic.scratch = ctypes.addressof(scratch)
    outcome = Rebalancing(ctypes.sizeof(Rebalancing))
    placement = c_void_p(traffic.placement)
    _call(library.ubep_rebalance, ctypes.byref(traffic), placement, ctypes.byref(outcome))
    return outcome


class Member:
    """Owns a ubep_group. Whatever points into its window must hold on to this."""

    def __init__(self, config: Config) -> None:
        self._pointer = c_void_p()
        self._pid = os.getpid()
        self._destroy = library.ubep_destroy  # the module may be gone before this object
        self._getpid = os.getpid
        self._lock = threading.Lock()
        self._message = ctypes.create_string_buffer(MESSAGE_BYTES)
        _call(library.ubep_create, ctypes.byref(config), ctypes.byref(self._pointer))

    def call(self, function: Any, *arguments: object) -> None:
        """function(group, *arguments, error). Each argument is a ctypes object, or bytes."""
        self._enter()
        try:
            if status := function(self._pointer, *arguments, self._message):
                raise exception(status, self._message.value.decode(errors="replace"))
        finally:
            self._lock.release()

    def call_beside(self, function: Any, *arguments: object) -> None:
        """The same, for a function that may run while another thread is in a call."""
        _call(function, self._pointer, *arguments)

    def do(self, function: Any) -> None:
        """function(group), for those that cannot fail."""
        self._enter()
        try:
            function(self._pointer)
        finally:
            self._lock.release()

    def _enter(self) -> None:
        if os.getpid() != self._pid:
            raise errors.BadInput("a group does not survive fork; make it in this process")
        if not self._lock.acquire(blocking=False):
            raise errors.BadInput("another thread is in a call on this group; one at a time may be")

    def __del__(self) -> None:
        # A forked child has none of the group's threads, and would wait for them.
        if self._getpid() == self._pid:
            self._destroy(self._pointer)
