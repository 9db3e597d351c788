"""A few of the random schedules of which `benchmarks.recall` runs hundreds. The real CLI judges."""

import pytest

from tests.support.schedules.judge import run
from tests.support.schedules.plan import plan


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("seed", "mode", "server"),
    [
        (201, "bare", "postgres"),  # An ordinary day: compactions, a rewind, a killed worker.
        (234, "bare", "redis"),
        (202, "node", "redis"),
        (214, "guard", "postgres"),
    ],
)
def test_every_answered_turn_is_recalled(seed, mode, server, home, request):
    outcome = run(seed, mode, request.getfixturevalue(f"{server}_url"), home.parent)
    assert not outcome.faults, "\n".join(outcome.story)
    assert outcome.turns > 2
    if mode == "bare":
        assert bool(outcome.forgotten) != plan(seed).is_ordinary
