"""What the package knows of include/ubep/ubep.h, held against it by the C compiler."""

import ctypes
import subprocess
import typing
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from ubep import libubep
from ubep.torch import config

ROOT = Path(__file__).parents[2]
C_TYPES = {ctypes.c_int32: "int32_t", ctypes.c_int64: "int64_t", ctypes.c_uint64: "uint64_t"}
# ctypes is told no prototypes, so these say how the package calls each function.
CALLS = {
    "get_sizes": "const ubep_config *, ubep_sizes *",
    "create": "const ubep_config *, ubep_group **",
    "export": "const ubep_group *, ubep_handle *",
    "connect": "ubep_group *, const ubep_handle *",
    "set_placement": "ubep_group *, const int32_t *",
    "get_placement": "const ubep_group *, int32_t *",
    "dispatch": "ubep_group *, const ubep_tokens *, const ubep_arrivals *",
    "dispatch_send": "ubep_group *, const ubep_tokens *",
    "dispatch_receive": "ubep_group *, const ubep_arrivals *",
    "combine": "ubep_group *, const ubep_results *, const ubep_sums *",
    "combine_send": "ubep_group *, const ubep_results *",
    "combine_receive": "ubep_group *, const ubep_sums *",
    "result_buffer": "ubep_group *, void **",
    "row_buffer": "ubep_group *, const void **, uint64_t *",
    "poll": "ubep_group *",
    "wait": "ubep_group *",
    "set_stream": "ubep_group *, void *",
    "read_counters": "const ubep_group *, const ubep_counters *",
    "peek_counters": "const ubep_group *, const ubep_counters *",
    "place_layer": "ubep_group *, int32_t, const int32_t *",
    "count_rows": "ubep_group *, const ubep_tokens *, const ubep_counts *",
    "dispatch_routed": "ubep_group *, const ubep_tokens *, const ubep_arrivals *, ubep_route *",
    "dispatch_along": (
        "ubep_group *, const ubep_route *, const ubep_tokens *, const ubep_arrivals *"
    ),
    "combine_along": "ubep_group *, const ubep_route *, const ubep_results *, const ubep_sums *",
    "roll_call": "ubep_group *, uint8_t *",
    "rebalance": "const ubep_traffic *, int32_t *, ubep_rebalancing *",
    "regroup": "ubep_group *, const uint8_t *",
}


def assert_in_c(claims):
    lines = ["#include <ubep/ubep.h>", *(f'_Static_assert({c}, "{c}");' for c in claims)]
    command = ["cc", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def has_type(expression, c_type):
    return f"_Generic({expression}, {c_type}: 1, default: 0)"


def test_the_structs():
    claims = [
        f"sizeof(ubep_handle) == {libubep.HANDLE_BYTES}",
        f"sizeof(ubep_error) == {libubep.MESSAGE_BYTES}",
    ]
    for struct in ctypes.Structure.__subclasses__():
        if struct.__module__ != libubep.__name__:
            continue
        c_name = f"ubep_{struct.__name__.lower()}"
        claims.append(f"sizeof({c_name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            member = f"(({c_name} *)0)->{field}"
            claims.append(f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}")
            claims.append(f"sizeof({member}) == {ctypes.sizeof(kind)}")
            if kind in C_TYPES:
                claims.append(has_type(member, C_TYPES[kind]))
    assert any("ubep_config" in claim for claim in claims)
    assert_in_c(claims)


def test_the_constants():
    def name_of(field, value):
        if field == "dtype":
            return {torch.bfloat16: "BF16", torch.float16: "FP16"}[value]
        if field == "scale_layout":
            return f"SCALES_BY_{value}" if value in ("row", "column") else f"SCALES_{value}"
        if value is config.Opaque:
            return "payload_opaque"
        return f"{field}_{ {False: 'off', True: 'on'}.get(value, value) }"

    codes = {
        name_of(field, value): config.code_of(field, value)
        for field, values in config._CHOICES.items()
        for value in values
        if value is not None
    }
    codes |= {"unbounded": config.UNBOUNDED}
    codes |= {"backend_host": libubep.BACKEND_HOST, "backend_cuda": libubep.BACKEND_CUDA}
    statuses = {"BadInput": "invalid", "BadId": "bad_id", "LostExpert": "lost_expert"}
    for status, kind in libubep._EXCEPTIONS.items():
        codes[statuses.get(kind.__name__, kind.__name__)] = status
    assert_in_c(f"UBEP_{name.upper().replace('-', '_')} == {code}" for name, code in codes.items())


def test_the_config_has_each_switch_with_its_values():
    hints = typing.get_type_hints(config.Config)
    assert "schedule" in libubep.SWITCHES
    for name, values in libubep.SWITCHES.items():
        if name in libubep.OFF_ON_SWITCHES:
            assert hints[name] == bool | None
        elif values:
            assert typing.get_args(typing.get_args(hints[name])[0]) == values
        else:
            assert hints[name] is int


def test_the_prototypes():
    kinds = {name: f"ubep_status (*)({given}, ubep_error *)" for name, given in CALLS.items()}
    kinds |= dict.fromkeys(["destroy", "disconnect", "reset_counters"], "void (*)(ubep_group *)")
    kinds["rebalance_bytes"] = "size_t (*)(size_t)"
    assert_in_c(has_type(f"&ubep_{name}", kind) for name, kind in kinds.items())
