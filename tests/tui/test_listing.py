from hypothesis import given
from hypothesis import strategies as st

from fleetui.model.filters import Filter
from fleetui.model.session import Session, SessionRef, Tokens, urgency
from fleetui.model.update import Health, Update
from fleetui.tui.columns import calm_age
from fleetui.tui.listing import GROUPINGS, ORDERS, Listing, Totals
from fleetui.tui.update_queue import UpdateQueue

HEALTH = Health(store="sqlite")
IDS = st.sampled_from("abcdef")
SESSIONS = st.builds(
    Session,
    harness=st.just("claude"),
    id=IDS,
    host=st.sampled_from(["one", "two"]),
    ticket=st.sampled_from([None, "T-1", "T-2"]),
    title=st.sampled_from([None, "fix it", "port it"]),
    state=st.sampled_from(["working", "waiting", "stopped"]),
    mirror=st.sampled_from(["off", "dropped"]),
    updated_at=st.integers(0, 3),
)
UPDATES = st.lists(
    SESSIONS.map(lambda row: Update(health=HEALTH, changed=[row]))
    | IDS.map(lambda id: Update(health=HEALTH, removed=[SessionRef("claude", id)])),
    max_size=20,
)


def shown(listing):
    return [listing.sessions[line.ref] for line in listing.lines if line.ref]


def summary(listing):
    groups = {name: (totals.sessions, totals.needing) for name, totals in listing.groups.items()}
    return listing.lines, groups, +listing.totals.conditions


@given(
    UPDATES,
    st.sampled_from(list(ORDERS)),
    st.sampled_from([None, *GROUPINGS]),
    st.sampled_from(["", "state:waiting", "fix", "IT ticket:t-1 port"]),
    st.lists(IDS.map(lambda id: SessionRef("claude", id)), unique=True),
)
def test_following_each_change_equals_arranging_afresh(updates, order, grouping, typed, hits):
    followed, fresh, queue = Listing(), Listing(), UpdateQueue()
    followed.arrange(order, grouping)
    followed.narrow(Filter.parse([typed]), hits)
    for update in [Update(health=HEALTH), *updates]:
        followed.take(update)
        queue.put(update)
    fresh.take(queue.take())
    fresh.arrange(order, grouping)
    fresh.narrow(Filter.parse([typed]))
    fresh.narrow(fresh.filter, hits, further=True)
    assert summary(followed) == summary(fresh)
    assert all(followed.lines[followed.position(row.ref)].ref == row.ref for row in shown(fresh))


@given(st.lists(SESSIONS, unique_by=lambda row: row.id))
def test_the_most_urgent_come_first(sessions):
    listing = Listing()
    listing.take(Update(health=HEALTH, changed=sessions))
    assert [urgency(row)[:2] for row in shown(listing)] == sorted(urgency(s)[:2] for s in sessions)
    at_rest = [urgency(row) for row in shown(listing) if row.state != "working"]
    assert at_rest == sorted(at_rest)


def test_agents_at_work_keep_their_places_as_they_write():
    listing = Listing()
    for now, id in enumerate("abba", 1):
        row = Session(harness="claude", id=id, host="one", state="working", updated_at=now)
        listing.take(Update(health=HEALTH, changed=[row]))
        assert shown(listing)[0].id == "a"


def test_an_age_moves_in_steps():
    row = Session(harness="claude", id="a", host="one", updated_at=100)
    ages = [calm_age(row, now) for now in (99, 109, 110, 119, 165)]
    assert ages == ["now", "now", "10s", "10s", "1m"]


def test_a_total_says_when_it_is_estimated_or_partial():
    def spent(cost, estimated=False):
        used = {"tokens": Tokens(5), "cost_usd": cost, "cost_estimated": estimated}
        return Session(harness="claude", id="a", host="one", **used)

    totals = Totals()
    totals.count(spent(None))
    assert totals.cost == "cost unknown"
    totals.count(spent(1.5))
    assert totals.cost == "$1.50 (partial)"
    totals.count(spent(None), -1)
    totals.count(spent(1, estimated=True))
    assert totals.cost == "~$2.50"
