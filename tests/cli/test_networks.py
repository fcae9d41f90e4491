"""The fast network model against SimGrid's own. The largest cases take minutes under `flow`."""

import pytest
from tool import PRESETS, needs_sim, replay, times

pytestmark = needs_sim

# The calls that docs/results/accuracy.md records as misses, by (ranks, tokens, routing, protocol,
# call). One that grows past its figure here fails.
PORT_MISSES = {
    (16, 32, "uniform", "bsp", "combine"): 0.115,
    (16, 32, "zipf:1", "ubep", "dispatch"): 0.075,
    (16, 32, "zipf:1", "auto", "dispatch"): 0.09,
    (32, 16, "zipf:1", "bsp", "combine"): 0.115,
    (32, 32, "uniform", "bsp", "combine"): 0.085,
    (32, 32, "zipf:1", "bsp", "combine"): 0.125,
}


@pytest.mark.parametrize("routing", ["uniform", "zipf:1"])
@pytest.mark.parametrize(
    ("ranks", "tokens", "protocol"),
    [
        *((16, 32, protocol) for protocol in PRESETS.split(",")),
        *((32, 16, protocol) for protocol in ["bsp", "ubep", "onesided"]),
        *((32, 32, protocol) for protocol in PRESETS.split(",")),
    ],
)
def test_port_is_within_five_percent_of_flow(ranks, tokens, protocol, routing):
    words = f"--ranks {ranks} --tokens {tokens} --routing {routing} --protocol {protocol}"
    words += " --system cm384 --set in_flight=unlimited"
    port, flow = times(replay(words)), times(replay(f"{words} --network flow"))
    gaps = {call: abs(port[i] / flow[i] - 1) for i, call in enumerate(("dispatch", "combine"))}
    for call, gap in gaps.items():
        assert gap <= PORT_MISSES.get((ranks, tokens, routing, protocol, call), 0.05), call
    if max(gaps.values()) > 0.05:
        pytest.xfail(f"a known miss: {max(gaps.values()):.1%} off")
