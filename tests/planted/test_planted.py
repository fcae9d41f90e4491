"""Each fault of CMakeLists.txt is caught. `ubep verify` also says how to see it again."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

UBEP = Path.cwd().parents[1] / "ubep"
PLANTED = Path.cwd() / "ubep"
BATCH = 40
RUNS = 3000  # the sound core passes these in tests/cli/test_verify.py
DEATHS_BATCH, DEATHS_RUNS = 5, 5000
ANY = "barrier|flag|fused|checksum|sentinel"
PLAIN = "barrier|flag"
NO_BARRIER = "flag|fused|checksum|sentinel"
FLAGGED = "flag|fused(?=.*combine pull)"  # a result to be pulled is announced by a flag
WRONG = "wrong|placement|died|stray"  # what a stale metadata or count may lead to
JUNK = "race|deadlock|" + WRONG  # and what a workgroup's stale tables may
QUEUED = r"(which streams|_routed|_along),"
REUSED = rf"race: .*{QUEUED} (overwrites|reads) (a weight in )?place \d"
EARLY = rf"race: .*{QUEUED} reads (a weight in )?place \d"
NO_CREDIT = r"deadlock .* for rank \d+'s credit in channel"

# The sync modes that a fault can hurt, and how at least one failure must show.
FAULTS = {
    "no_release_of_rows": (FLAGGED, "race: .* reads"),
    "no_release_of_offsets": (NO_BARRIER, "race|" + WRONG),
    "no_release_of_wipes": (NO_BARRIER, "race: .* overwrites"),
    "no_acquire_of_rows": (FLAGGED, "race: .* reads"),
    "no_acquire_of_credit": (ANY, "race: .* overwrites"),
    "no_acquire_of_offsets": (NO_BARRIER, "race|" + WRONG),
    "no_acquire_before_barrier": ("barrier", "race: .* reads"),
    "no_acquire_of_returns": ("barrier", "race: .* reads"),
    "no_release_of_counts": (ANY, "race: .* overwrites"),
    "no_release_of_returns": ("barrier", "race: .* reads"),
    "no_release_of_late_credit": (ANY, "race: .* overwrites"),
    "no_barrier_before_counts": ("barrier", "race: .* reads"),
    "blocks_wider_than_atomic": (NO_BARRIER, WRONG),
    "one_buffer_too_few": (ANY, "race: .* overwrites"),
    "no_credit_from_combine": (
        ANY,
        r"deadlock .* waits on rank \d+ for the credit in rank \d+'s counts",
    ),
    "credit_of_32_bits": (ANY, r"deadlock .* of epoch (42949|85899)"),
    "offsets_cleared_early": (ANY, WRONG),
    "no_acquire_of_early_offsets": (NO_BARRIER, WRONG),
    "flag_without_epoch": (FLAGGED, "race|" + WRONG),
    "no_wipe_of_cells": (FLAGGED, "race|" + WRONG),
    "no_wipe_of_count_flags": (NO_BARRIER, WRONG),
    "checksum_of_first_bytes": ("checksum", WRONG),
    "checksum_without_epoch": ("checksum", WRONG),
    "sentinel_in_plain_rows": ("sentinel", "race: .* reads"),
    "sentinel_without_escape": ("sentinel", r"deadlock .* waits on rank \d+ for rank \d+'s row"),
    "sentinel_without_refill": ("sentinel", WRONG),
    "choice_no_meeting_before_routing": (ANY, JUNK),
    "choice_differs_by_lane": (ANY, JUNK),
    "token_no_acquire_of_credit": (PLAIN, "race: .* overwrites"),
    "token_no_wait_for_credit": (PLAIN, "race: .* overwrites"),
    "token_no_release_of_rows": ("flag", "race: .* reads"),
    "token_release_of_one_lane": ("flag", "race: .* reads"),
    "token_no_release_of_counts": ("barrier", "race: .* reads"),
    "token_no_barrier_before_counts": ("barrier", "race: .* reads"),
    "token_no_meeting_for_targets": (PLAIN, WRONG),
    "picks_in_one_cell": (PLAIN, "race|" + WRONG),
    "token_no_acquire_of_counts": (PLAIN, "race"),
    "token_no_acquire_of_metadata": ("flag", "race: .* reads"),
    "token_no_meeting_between_tiles": (PLAIN, WRONG),
    "token_metadata_trusts_one_word": ("flag", WRONG),
    "token_no_release_of_results": ("flag", "race: .* reads"),
    "token_no_release_of_results_in_place": ("flag", "race: .* reads"),
    "token_no_release_of_all_results": ("barrier", "race: .* reads"),
    "token_no_acquire_of_results": (PLAIN, "race: .* reads"),
    "token_no_barrier_before_flags": ("barrier", "race: .* reads"),
    "token_no_barrier_after_wipes": (PLAIN, "race: .* overwrites"),
    "token_no_barrier_before_wipes": (PLAIN, "race: .* result flag"),
    "token_no_meeting_before_sums": (PLAIN, WRONG),
    "token_no_wipe_of_metadata": (PLAIN, WRONG),
    "token_no_wipe_of_flags": ("flag", "race|" + WRONG),
    "queue_no_release_of_step": (ANY, EARLY),
    "queue_release_of_one_lane": (ANY, EARLY),
    "queue_signal_of_one_lane": (ANY, EARLY),
    "queue_no_acquire_of_step": (ANY, EARLY),
    "queue_no_meeting_after_wait": (ANY, REUSED),
    "queue_one_word_for_all_channels": (ANY, "race: .* overwrites .* flag in channel 0"),
    "queue_steps_start_again": (ANY, REUSED),
    "queue_one_place_too_few": (ANY, REUSED),
    "queue_one_set_of_handshakes": (ANY, "different calls"),
    "queue_no_release_of_handshake": (ANY, "different calls"),
    "queue_no_acquire_of_handshake": (ANY, "different calls"),
    "queue_no_wait_for_handshake": (ANY, "different calls"),
    "queue_no_meeting_after_handshake": (ANY, REUSED),
    "route_no_meeting_after_clearing": (ANY, JUNK),
    "route_no_meeting_after_tally": (ANY, JUNK),
    "route_no_meeting_after_prefixes": (ANY, JUNK),
    "route_no_meeting_after_numbering": (ANY, WRONG),
    "route_no_meeting_before_summing": (ANY, JUNK),
    "route_no_barrier_after_listing": (ANY, EARLY),
    "route_no_handshake_after_listing": (ANY, EARLY),
    "route_no_meeting_after_batches": (ANY, JUNK),
    "route_no_barrier_after_lists": (ANY, REUSED),
    "route_no_meeting_before_marks": (ANY, r"deadlock .* for rank \d+'s flag in channel"),
    "stream_no_wait_to_stage": (ANY, REUSED),
    "stream_first_reuse_is_free": (ANY, REUSED),
    "stream_credit_of_the_wrong_readers": (ANY, REUSED),
    "stream_no_credit_for_rows": (ANY, NO_CREDIT),
    "stream_too_much_credit_for_rows": (ANY, REUSED),
    "stream_credit_before_loading": (ANY, REUSED),
    "stream_no_wait_for_rows": (ANY, EARLY),
    "stream_no_wait_to_return": (ANY, REUSED),
    "stream_first_return_is_free": (ANY, REUSED),
    "stream_no_credit_for_results": (ANY, NO_CREDIT),
    "stream_too_much_credit_for_results": (ANY, REUSED),
    "stream_credit_for_the_wrong_writers": (ANY, NO_CREDIT),
    "stream_no_wait_for_results": (ANY, EARLY),
    "stream_weight_without_step": (ANY, "wrong weight"),
    "stream_no_meeting_before_counting": (ANY, JUNK),
    "stream_no_meeting_after_counting": (ANY, JUNK),
    "stream_no_meeting_between_rows": (ANY, JUNK),
    "stream_no_meeting_before_rows": (ANY, JUNK),
    "stream_no_meeting_between_results": (ANY, JUNK),
    "stream_no_meeting_before_results": (ANY, JUNK),
    "count_without_padding": (ANY, "wrong count|output has room for|padded output"),
    "route_without_weights": (ANY, "its weight is not"),
    "route_without_tile_padding": (ANY, "is padding, but not zero"),
    "loads_all_in_one_layer": (ANY, "miscounted"),
    "own_rows_in_the_totals": (ANY, "total of rows_returned is wrong"),
}

RACE = "race: "
STRAY = "stray access"
CORRUPT = "wrong|race: |stray|died|differ"
STUCK = "gave up waiting|never got through"

# These show only where ranks die or stall, in any sync mode.
DEATHS = {
    "regroup_no_release_of_rounds": RACE,
    "regroup_no_acquire_of_ballots": RACE,
    "regroup_no_wait_for_ballots": RACE,
    "regroup_ballot_below_rounds": CORRUPT,
    "regroup_ballot_below_votes": "disagree|" + STUCK,
    "regroup_roll_takes_old_ballots": "roll call",
    "regroup_roll_ends_early": "roll call",
    "regroup_no_wipe_of_stamps": CORRUPT,
    "regroup_no_wipe_of_queue": CORRUPT,
    "regroup_no_credit": STUCK,
    "regroup_no_second_ballot": STUCK,
    "regroup_no_release_of_wipes": RACE,
    "regroup_no_acquire_of_votes": RACE,
    "regroup_ignores_higher_ballot": STUCK,
    "regroup_ignores_other_epoch": RACE,
    "regroup_ignores_other_list": "the lists differ",
    "regroup_no_barrier_before_wipes": RACE + "|" + STUCK,
    "regroup_no_barrier_after_wipes": RACE,
    "regroup_no_barrier_after_vote": RACE + "|" + STUCK,
    "stalled_is_not_dismissed": CORRUPT,
    "stalled_no_release_of_dismissal": CORRUPT,
    "stalled_no_acquire_of_dismissal": CORRUPT,
    "stalled_never_looks": CORRUPT,
    "stalled_trusts_lists": CORRUPT,
    "stalled_reaches_staged_rows": r"race: .* place \d+ of channel",
    "stalled_shares_result_cells": r"race: .* place \d+ of channel",
    "choice_excluded_gets_counts": "race: .* the counts that choose replicas",
    "choice_excluded_owes_sums": STUCK,
    "excluded_gets_counts": STRAY,
    "excluded_owes_credit": STUCK,
    "excluded_gets_credit": STRAY,
    "excluded_owes_counts": STUCK,
    "excluded_gets_flag": STRAY,
    "excluded_owes_flag": STUCK,
    "excluded_owes_token_counts": STUCK,
    "excluded_gets_token_flag": STRAY,
    "excluded_owes_token_flag": STUCK,
    "excluded_gets_handshake": STRAY,
    "excluded_owes_handshake": STUCK,
    "excluded_names_the_call": "different calls",
    "excluded_is_counted": CORRUPT,
    "excluded_gets_route_counts": STRAY,
}
# A membership view must have more rounds than the ballots' margin.
FLAGS = {"regroup_ballot_below_rounds": "--rounds 100"}

# No drawn scenario is a caller's mistake. So for these, a test in tests/backends/routes.c fails.
DIFFER = "ranks_that_differ_in_a_call"
CHECKS = {
    "check_any_call_will_do": DIFFER,
    "check_any_route_will_do": DIFFER,
    "check_any_width_will_do": DIFFER,
    "check_any_scales_will_do": DIFFER,
    "check_any_weighting_will_do": DIFFER,
    "check_any_direction_will_do": DIFFER,
    "check_a_count_may_meet_a_route": DIFFER,
    "check_any_placement_will_do": "ranks_that_differ_in_a_layers_placement",
    "check_any_output_holds_a_route": "a_batch_that_streams_into_a_short_output",
    "check_no_serial": "a_route_whose_memory_has_changed",
    "check_no_ballot": "a_route_from_before_a_regrouping",
    "check_no_room_for_rows": "a_route_whose_memory_has_changed",
    "check_no_tokens": "a_route_whose_memory_has_changed",
    "check_no_capacity": "a_short_output_and_missing_results",
    "check_no_results": "a_short_output_and_missing_results",
    "check_no_halves": "halves_beside_a_batch_that_streams",
}


def run(words, fault):
    environment = {**os.environ, "UBEP_PLANTED": fault} if fault else None
    return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=600)


def verify(command, fault=None):
    done = run([PLANTED if fault else UBEP, *shlex.split(command)[1:], "--json"], fault)
    return done.returncode, json.loads(done.stdout)


def has_a_superpod(first_seed):
    """A run of 384 ranks is slow, so its batch is tried last."""
    return (384 - first_seed) % 2500 < BATCH


def batches(fault):
    if fault in DEATHS:
        flags = f"--runs {DEATHS_BATCH} --deaths all {FLAGS.get(fault, '')}"
        seeds = range(1, DEATHS_RUNS, DEATHS_BATCH)
    else:
        flags = f"--runs {BATCH} --deaths none"
        seeds = sorted(range(1, RUNS, BATCH), key=has_a_superpod)
    return [f"ubep verify --seed {seed} --jobs 1 {flags}" for seed in seeds]


def first_telling_failure(fault):
    syncs, symptom = (ANY, DEATHS[fault]) if fault in DEATHS else FAULTS[fault]
    others = []
    for command in batches(fault):
        status, report = verify(command, fault)
        assert (status, report["failures"]) == (bool(report["failed"]), len(report["failed"]))
        for failure in report["failed"]:
            assert re.search(f"sync ({syncs}),", failure["setting"])
        for failure in report["failed"]:
            if re.search(symptom, failure["error"]):
                return failure
        others += report["failed"]
    pytest.fail(f"no failure shows '{symptom}': {others[:10]}")


def test_every_planted_fault_is_listed():
    planted = re.findall(
        r"^plant\((\w+)", Path(__file__).with_name("CMakeLists.txt").read_text(), re.M
    )
    assert sorted(planted) == sorted([*FAULTS, *DEATHS, *CHECKS])


def test_the_copy_of_the_core_is_sound_until_a_fault_is_chosen():
    assert run([PLANTED, "verify", "--runs", "100", "--jobs", "1"], None).returncode == 0


@pytest.mark.parametrize("fault", [*FAULTS, *DEATHS])
def test_is_caught(fault):
    failure = first_telling_failure(fault)
    print(fault, "shows at seed", failure["seed"])
    status, again = verify(failure["command"], fault)
    assert (status, again["failed"]) == (1, [failure])
    status, sound = verify(failure["command"])
    assert (status, sound["failures"]) == (0, 0)
    if fault in DEATHS:  # of which the copy's own test above has few
        assert run([PLANTED, *shlex.split(failure["command"])[1:]], None).returncode == 0


@pytest.mark.parametrize("fault", CHECKS)
def test_a_missing_check_is_caught(fault):
    suite = Path.cwd() / "routes"
    if not suite.exists():
        pytest.skip("needs cmocka")
    done = run([suite], fault)
    assert re.search(rf"\[  FAILED  \] {CHECKS[fault]}", done.stdout + done.stderr)
