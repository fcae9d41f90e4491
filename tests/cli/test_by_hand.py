"""Whole calls whose times can be worked out on paper. All figures are in ns.

On the system below a link carries a byte a ns and adds 1000. A lane takes half a ns for each byte
that it reads or writes. A dispatch starts at 5000 and a combine at 7000; nothing else costs time.
A row has 480 bytes, and 16 more of metadata in dispatch. It travels as 512 bytes when plain. When
fused it takes two blocks of 512 in dispatch and one in combine.
"""

import json

import numpy as np
import pytest
from tool import needs_sim, replay

pytestmark = needs_sim
both_networks = pytest.mark.parametrize("network", ["port", "flow"])

ONE_SWITCH = [{"name": "node", "ranks": 8, "latency_ns": 1000, "link_gb_per_s": 1}]
TWO_TIERS = [
    {"name": "node", "ranks": 4, "latency_ns": 1000, "link_gb_per_s": 1},
    {"name": "pod", "ranks": 8, "latency_ns": 3000, "link_gb_per_s": 1, "oversubscription": 4},
]
COSTS = {
    "in_flight": "unlimited",
    "lane_gb_per_s": 1,
    "memory_gb_per_s": 1000,
    "poll_ns": 0,
    "fence_ns": 0,
    "barrier_ns": 0,
    "entry_ns": 0,
    "dispatch_ns": 5000,
    "combine_ns": 7000,
}


@pytest.fixture
def work_out(tmp_path):
    """Replays picks[rank][token], one expert a rank: (dispatch, combine, their two floors)."""

    def run(tiers, picks, words):
        system = {"schema": 1, "name": "paper", "lanes": 1, "atomic_bytes": 512, "memory_gb": 1}
        (tmp_path / "system.json").write_text(json.dumps({**system, **COSTS, "tiers": tiers}))
        np.save(tmp_path / "trace.npy", np.array(picks, dtype=np.int32).reshape(-1, 1, 1))
        (result,) = replay(
            f"--ranks {len(picks)} --experts {len(picks)} --tokens {len(picks[0])} --hidden 240 "
            f"--axes token,layer,topk {words} --system",
            tmp_path / "system.json",
            tmp_path / "trace.npy",
        )["results"]
        means = [result["dispatch_us"]["mean"], result["combine_us"]["mean"]]
        return [round(1000 * us, 3) for us in (*means, *result["floor_us"].values())]

    return run


@both_networks
def test_one_row_with_a_barrier(work_out, network):
    # Copy, fly, then the 24 bytes of counts or 8 of flag fly, then copy out or sum.
    dispatch = 5000 + (480 + 512) / 2 + (1000 + 512) + (1000 + 24) + (16 + 480 + 480) / 2
    combine = 7000 + (480 + 512) / 2 + (1000 + 512) + (1000 + 8) + (480 + 480) / 2
    got = work_out(ONE_SWITCH, [[1], [-1]], f"--protocol bsp --network {network}")
    assert got == [dispatch, combine, 1000 + 480, 1000 + 480]


@both_networks
def test_one_fused_row(work_out, network):
    dispatch = 5000 + (480 + 1024) / 2 + (1000 + 1024) + (1024 + 480) / 2
    combine = 7000 + (480 + 512) / 2 + (1000 + 512) + (512 + 480) / 2
    got = work_out(ONE_SWITCH, [[1], [-1]], f"--protocol ubep --network {network}")
    assert got == [dispatch, combine, 1000 + 480, 1000 + 480]


def test_fences_barriers_and_polls_are_charged_where_the_baseline_has_them(work_out):
    plain = work_out(ONE_SWITCH, [[1], [-1]], "--protocol bsp")
    # Dispatch meets after sending, counting and the flags, and a barrier is a fence too.
    # Combine has no barrier, but a fence before the result's flag.
    for key, in_combine in (("barrier_ns", 0), ("fence_ns", 100)):
        got = work_out(ONE_SWITCH, [[1], [-1]], f"--protocol bsp --set {key}=100")
        assert got[:2] == [plain[0] + 300, plain[1] + in_combine]
    # Dispatch: read credit for the row; read credit and store counts twice; read counts twice.
    # Combine: store the flag, and read it.
    got = work_out(ONE_SWITCH, [[1], [-1]], "--protocol bsp --set poll_ns=10")
    assert got[:2] == [plain[0] + 10 * (1 + 4 + 2), plain[1] + 10 * 2]


@pytest.mark.parametrize(("network", "copies_left"), [("port", 1), ("flow", 4)])
def test_many_senders_to_one_receiver(work_out, network, copies_left):
    # A FIFO lands the rows one by one, and three are copied out meanwhile. Fair sharing lands all
    # four at the end.
    dispatch = 5000 + 752 + (1000 + 4 * 1024) + copies_left * 752
    got = work_out(ONE_SWITCH, [[4]] * 4 + [[-1]], f"--protocol ubep --network {network}")
    assert got[0] == dispatch
    assert got[2:] == [1000 + 4 * 480] * 2
    # The lane makes a row each 496, a little faster than its link takes them.
    assert got[1] == 7000 + 496 + (1000 + 4 * 512) + 496


@both_networks
def test_a_saturated_upper_tier(work_out, network):
    # Four ranks each send a row to another node, over one link that is as fast as one of theirs.
    dispatch = 5000 + 752 + (3000 + 4 * 1024) + 752
    combine = 7000 + 496 + (3000 + 4 * 512) + 496
    picks = [[4], [5], [6], [7]] + [[-1]] * 4
    got = work_out(TWO_TIERS, picks, f"--protocol ubep --network {network}")
    assert got == [dispatch, combine, 3000 + 4 * 480, 3000 + 4 * 480]


@both_networks
def test_with_one_transfer_in_flight_each_row_pays_the_latency(work_out, network):
    words = f"--protocol ubep --network {network} --set in_flight=1"
    got = work_out(ONE_SWITCH, [[1] * 3, [-1] * 3], words)
    assert got[0] == 5000 + 752 + 3 * (1000 + 1024) + 752


def test_a_rank_with_one_transfer_in_flight_makes_its_lanes_take_turns(work_out):
    words = "--protocol ubep --lanes 4 --count-lanes 1 --set rank_in_flight=1"
    got = work_out(ONE_SWITCH, [[1] * 3, [-1] * 3], words)
    assert got[0] == 5000 + 752 + 3 * (1000 + 1024) + 752


def test_a_bundle_pays_the_latency_once(work_out):
    got = work_out(ONE_SWITCH, [[1] * 3, [-1] * 3], "--protocol ubep --bundle on --set in_flight=1")
    assert got[0] == 5000 + 3 * 752 + (1000 + 3 * 1024) + 3 * 752


ONE_ROW = [[1], [-1]]
FUSED_DISPATCH = 5000 + 752 + (1000 + 1024) + 752


@both_networks
def test_a_row_with_a_head_start_leaves_while_it_is_read(work_out, network):
    got = work_out(ONE_SWITCH, ONE_ROW, f"--protocol ubep --network {network} --set head_start=1")
    assert got[0] == FUSED_DISPATCH - 752 + 24  # it now shares the link with the counts


def test_a_fence_waits_for_the_acknowledgement(work_out):
    plain = work_out(ONE_SWITCH, ONE_ROW, "--protocol bsp")
    got = work_out(ONE_SWITCH, ONE_ROW, "--protocol bsp --set return_trip=0.5")
    assert got[:2] == [plain[0] + 500, plain[1] + 500]


def test_lanes_of_a_workgroup_share_its_port(work_out):
    # The port takes two ns for each byte, where the lane takes half a one.
    got = work_out(ONE_SWITCH, ONE_ROW, "--protocol ubep --set workgroup_gb_per_s=0.5")
    assert got[0] == 5000 + 4 * 752 + (1000 + 1024) + 4 * 752


def test_a_sum_pays_for_its_arithmetic(work_out):
    plain = work_out(ONE_SWITCH, ONE_ROW, "--protocol ubep")
    got = work_out(ONE_SWITCH, ONE_ROW, "--protocol ubep --set sum_factor=3")
    assert got[:2] == [plain[0], plain[1] + 2 * 480 / 2]


@pytest.mark.parametrize(
    ("protocol", "rows"), [("bsp", 1), ("ubep", 1), ("deepep", 1), ("onesided", 0)]
)
def test_a_preset_quantises_in_the_call_where_its_library_does(work_out, protocol, rows):
    words = f"--protocol {protocol} --dtype int8"
    plain = work_out(ONE_SWITCH, ONE_ROW, words)
    got = work_out(ONE_SWITCH, ONE_ROW, f"{words} --set quantise_factor=3")
    assert got[:2] == [plain[0] + rows * 2 * 480 / 2, plain[1]]


@pytest.mark.parametrize(("ranks", "slower"), [(2, 1), (4, 2), (8, 4)])
def test_a_fabric_loses_rate_with_each_doubling_of_its_peers(work_out, ranks, slower):
    picks = [[1]] + [[-1]] * (ranks - 1)
    got = work_out(ONE_SWITCH, picks, "--protocol ubep --set peer_loss=0.5")
    assert got[1] == 7000 + 496 + (1000 + slower * 512) + 496


@both_networks
def test_a_rank_starts_its_messages_no_faster_than_its_nic_takes_them(work_out, network):
    words = f"--protocol ubep --network {network} --set message_ns=5000"
    got = work_out(ONE_SWITCH, [[1] * 3, [-1] * 3], words)
    assert got[1] == 7000 + 496 + 2 * 5000 + (1000 + 512) + 496
