"""Today's tool opens whole what the release stored."""

import numpy as np
import pytest
from release import INTERRUPTED, STORED, leaves, outputs_of, recorded, run, succeed

VALUES = recorded("values.json")
# Today's simulator gives these rows the times that they hold. The others' have changed.
UNCHANGED = ["replay-trace-ubep.csv", "replay-own-nvl72-ubep.csv"]


@pytest.mark.parametrize("name", STORED)
def test_a_file_gives_the_values_that_it_gave(name, tool, folder):
    today = dict(leaves(outputs_of(tool, name, folder)))
    assert VALUES[name]
    assert {path: today.get(path, "lost") for path in VALUES[name]} == pytest.approx(VALUES[name])


@pytest.mark.parametrize("name", ["routes.npz", "counts.npz", "generated.npz"])
def test_a_trace_converts_to_the_same_arrays(name, tool, folder):
    succeed(tool, f"trace convert {name} --output again.npz", folder)
    with np.load(folder / name) as stored, np.load(folder / "again.npz") as again:
        for member in stored:
            np.testing.assert_array_equal(again[member], stored[member], member, strict=True)


@pytest.mark.parametrize("name", UNCHANGED)
def test_resuming_keeps_the_rows(name, tool, folder):
    whole = succeed(tool, f"{INTERRUPTED[name]} --csv whole.csv", folder)
    resumed = run(tool, f"{INTERRUPTED[name]} --csv {name} --resume", folder)
    assert resumed.returncode == 0, resumed.stderr
    assert ": 2 of " in resumed.stderr
    assert resumed.stdout == whole
    assert (folder / name).read_bytes() == (folder / "whole.csv").read_bytes()


def changed(command):
    return [name for name in INTERRUPTED if name.startswith(command) and name not in UNCHANGED]


@pytest.mark.parametrize("name", changed("replay"))
def test_a_replay_refuses_outdated_rows_and_leaves_them(name, tool, folder):
    stored = (folder / name).read_bytes()
    done = run(tool, f"{INTERRUPTED[name]} --csv {name} --resume", folder)
    assert done.returncode == 2 and f"cannot resume from {name}" in done.stderr
    assert (folder / name).read_bytes() == stored


@pytest.mark.parametrize("name", changed("plan"))
def test_a_plan_simulates_outdated_rows_again(name, tool, folder):
    """As the release did with any row that its plan did not ask for."""
    whole = succeed(tool, f"{INTERRUPTED[name]} --csv whole.csv", folder)
    assert succeed(tool, f"{INTERRUPTED[name]} --csv {name} --resume", folder) == whole
    assert (folder / name).read_bytes() == (folder / "whole.csv").read_bytes()
