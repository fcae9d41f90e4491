"""`auto` follows the size of a call, not that of its group. Simulated time is deterministic."""

import itertools
import json
import random

import pytest
from tool import needs_sim, replay, times

pytestmark = needs_sim
SHAPE = "--model deepseek-v3 --dtype int8 --protocol auto"
each_system = pytest.mark.parametrize("system", ["cm384", "nvl72"])
each_layout = pytest.mark.parametrize("layout", ["expert", "rank"])


@pytest.fixture
def bring(tmp_path):
    """Replays calls with tokens[rank]. A larger call has all the tokens of a smaller one."""

    def run(tokens, max_tokens, words):
        with open(tmp_path / "trace.jsonl", "w") as file:
            steps = 8 if max(tokens) < 64 else 1  # one small batch is too much a matter of luck
            for step, (rank, count) in itertools.product(range(steps), enumerate(tokens)):
                rng = random.Random(f"{step} {rank}")
                for token in range(count):
                    route = {"step": step, "rank": rank, "layer": 0, "token": token}
                    print(json.dumps(route | {"ids": rng.sample(range(256), 8)}), file=file)
        sizes = f"--ranks {len(tokens)} --tokens {max_tokens} --batches recorded"
        return replay(f"{SHAPE} {sizes} {words}", tmp_path / "trace.jsonl")

    return run


@each_system
@each_layout
def test_more_tokens_take_about_as_long_or_up_to_about_their_share_longer(system, layout, bring):
    sizes = [1, 2, 4, 8, 16, 17, 18, 19, 23, 24, 32, 33, 64, 95, 96, 128, 129, 383, 384]
    words = f"--system {system} --layout {layout}"
    curve = [(size, times(bring([size] * 8, size, words))) for size in sizes]
    for (fewer, before), (more, after) in itertools.pairwise(curve):
        for before_us, after_us in zip(before, after, strict=True):
            # Which lane gets which row changes with the size, and moves a call by a few per cent.
            # One token more than there are workgroups frees half of them to send the counts early.
            least = 0.9 if (system, fewer) == ("nvl72", 32) else 0.97
            assert least < after_us / before_us < 1.1 * more / fewer, (fewer, more)


@each_system
@each_layout
@pytest.mark.parametrize("tokens", [1, 17, 128])
def test_a_small_call_loses_little_in_a_large_group(system, layout, tokens, bring):
    words = f"--system {system} --layout {layout}"
    snug, roomy = (bring([tokens] * 8, most, words) for most in (tokens, 4096))
    assert roomy["tokens"] == 4096
    assert roomy["results"][0]["switches"] == snug["results"][0]["switches"]
    assert times(roomy) == pytest.approx(times(snug), rel=0.05)


@each_system
@each_layout
def test_ranks_that_bring_less_do_not_slow_the_others(system, layout, bring):
    words = f"--system {system} --layout {layout}"
    mixed = times(bring([200, 0, 1, 17, 18, 200, 33, 96], 200, words))
    full = times(bring([200] * 8, 200, words))
    assert all(some < all_of_them for some, all_of_them in zip(mixed, full, strict=True))


@pytest.mark.parametrize(
    ("words", "schedule"),
    [
        ("--system cm384", "hierarchical"),
        ("--system cm384 --set workgroup_lanes=8", "token-pull"),
        ("--system nvl72", "token-pull"),
        ("--system nvl72 --set atomic_bytes=128", "token-pull"),
        ("--system nvl72 --layout rank", "token"),
        ("--system nvl72 --count-lanes 2", "hierarchical"),
    ],
)
def test_the_schedule_follows_the_machine_and_the_switches(words, schedule):
    (result,) = replay(f"{SHAPE} --ranks 2 --tokens 2 {words}")["results"]
    assert result["switches"]["schedule"] == schedule
