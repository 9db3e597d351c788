import time

import pytest

from fleetui.model.errors import UsageError
from fleetui.model.filters import Filter
from fleetui.model.session import Session, urgency


def session(id, hours_ago=0, harness="claude", **fields):
    updated_at = time.time() - hours_ago * 3600
    return Session(harness=harness, id=id, host="h", updated_at=updated_at, **fields)


@pytest.fixture
def fleet():
    return [
        session("1", state="waiting", ticket="T-1", repo="/r/shop", title="Fix the Cart"),
        session("2", 5, state="stopped", ticket="T-10", mirror="dropped", harness="codex"),
        session("3", 1, state="working", mirror="unreachable"),
    ]


@pytest.mark.parametrize(
    ("typed", "ids"),
    [
        ("state:wait", "1"),
        ("state:waiting,working", "13"),
        ("state:!stopped", "13"),
        ("mirror:alarm", "23"),
        ("harness:codex", "2"),
        ("ticket:t-1", "1"),
        ("ticket:T-*", "12"),
        ("repo:shop cart", "1"),
        ("age:<2h", "13"),
        ("age:>2h", "2"),
        ("state:", "123"),
        ("http://x", ""),
    ],
)
def test_filters(fleet, typed, ids):
    assert "".join(one.id for one in fleet if Filter.parse([typed]).matches(one)) == ids


@pytest.mark.parametrize(("typed", "hint"), [("state:busy", "working"), ("age:old", "2h")])
def test_a_bad_value_says_what_is_possible(typed, hint):
    with pytest.raises(UsageError, match=hint):
        Filter.parse([typed])


def test_an_outage_does_not_bury_a_waiting_agent(fleet):
    assert [one.id for one in sorted(fleet, key=urgency)] == ["2", "1", "3"]
