from collections import Counter
from threading import Event

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fleetui.model.filters import Filter
from fleetui.model.session import Session, SessionRef, Tokens, urgency
from fleetui.model.totals import Totals
from fleetui.model.update import Health, Update
from fleetui.sessions.row_query import GROUPINGS, ORDERS
from fleetui.sessions.saved_rows import Basis, FinishedRow, Position, SavedRows
from fleetui.tui.columns import ColumnLayout, RowView, calm_age
from fleetui.tui.listing import QUICK_UP_TO, Listing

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
UPDATE = SESSIONS.map(lambda row: Update(health=HEALTH, changed=[row])) | IDS.map(
    lambda id: Update(health=HEALTH, removed=[SessionRef("claude", id)])
)
FILTERS = ("", "state:waiting", "fix", "IT ticket:t-1 port", "ticket:!t-* host:one,two", "age:>1d")


def shown(listing):
    listing.show(listing.read(0, 100, None, follows=False))
    return [listing.session(line.ref) for line in listing.page.lines if line.ref]


def save(saved, update):
    """As the engine does with rows that are finished."""
    rows = dict.fromkeys(update.removed) | {
        row.ref: FinishedRow(row, Basis(b"", b""), True, [], None) for row in update.changed
    }
    assert saved.save(rows, {}, Position(0, 0), Position(0, 0))
    update.saved = set(rows)


@given(
    st.lists(st.tuples(UPDATE, st.booleans(), st.booleans()), max_size=20),
    st.sampled_from(list(ORDERS)),
    st.sampled_from([None, *GROUPINGS]),
    st.sampled_from(FILTERS),
    st.lists(IDS.map(lambda id: SessionRef("claude", id)), unique=True),
)
def test_the_pages_are_the_sorted_list_of_the_rows(home, steps, order, grouping, typed, hits):
    saved, listing, rows = SavedRows(str(home / "rows.db")), Listing(), {}
    saved.database.execute("DELETE FROM rows")
    listing.arrange(order, grouping)
    listing.narrow(Filter.parse([typed]), hits)
    for update, is_finished, is_read in steps:
        update = replace(update, rows_file=saved.path)
        if is_finished:
            save(saved, update)
        listing.take(update)
        rows |= dict.fromkeys(update.removed) | {row.ref: row for row in update.changed}
        if is_read:
            shown(listing)
    layout, everything = listing.layout, list(filter(None, rows.values()))
    expected = sorted(filter(layout.shows, everything), key=layout.key)

    assert shown(listing) == expected
    assert listing.totals.sessions == len(everything)
    assert listing.totals.needing == sum(row.needs_person for row in everything)
    groups = Counter(layout.key(row)[0] for row in expected if grouping)
    assert {name: totals.sessions for name, totals in listing.groups.items()} == groups
    for position, line in enumerate(listing.page.lines):
        page = listing._query.page(layout, position, 1, expected[0])
        assert list(page.lines) == [line]
        assert page.position(expected[0].ref) == bool(grouping)
        if line.ref:
            page = listing._query.page(layout, 0, 0, rows[line.ref])
            assert page.anchor == (line.ref, position)
    if not hits:
        assert {row.ref for row in listing.sessions.matching(layout.filter)} == {
            row.ref for row in expected
        }


@given(st.lists(SESSIONS, unique_by=lambda row: row.id))
def test_the_most_urgent_come_first(sessions):
    listing = Listing()
    listing.take(Update(health=HEALTH, changed=sessions))
    assert [urgency(row)[:2] for row in shown(listing)] == sorted(urgency(s)[:2] for s in sessions)
    at_rest = [urgency(row) for row in shown(listing) if row.state != "working"]
    assert at_rest == sorted(at_rest)


async def test_a_long_list_is_read_on_another_thread_and_shows_no_outdated_row(home, monkeypatch):
    saved, listing, may_go_on = SavedRows(str(home / "rows.db")), Listing(), Event()

    def take(*rows):
        save(saved, update := Update(health=HEALTH, changed=list(rows), rows_file=saved.path))
        listing.take(update)

    rows = [
        Session(harness="claude", id=f"{number:04}", host="one", title=f"fix {number % 2}")
        for number in range(2 * QUICK_UP_TO + 2)
    ]
    take(*rows)
    fetch, has_read = listing._query.with_saved_rows, Event()

    def slowly(page):
        page = fetch(page)
        has_read.set()
        assert may_go_on.wait(30)
        return page

    monkeypatch.setattr(listing._query, "with_saved_rows", slowly)
    listing.narrow(Filter.parse(["fix"]))
    coming = listing.read(0, 10, None, follows=False)
    assert has_read.wait(30)
    take(replace(rows[0], title="fix again"))
    may_go_on.set()
    listing.show(await coming)
    titles = [listing.session(line.ref).title for line in listing.page.lines[:3]]
    assert (titles, listing.shown_count) == (["fix again", "fix 1", "fix 0"], len(rows))
    listing.close()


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
    totals.add("stopped unpriced", -1, -5, 0)
    totals.count(spent(1, estimated=True))
    assert totals.cost == "~$2.50"


def test_a_narrow_list_keeps_the_doubt_about_a_stopped_session():
    row = Session(harness="claude", id="a", host="one", state="stopped", writer_unseen=True)
    (layout := ColumnLayout()).update(
        80, True, [view := RowView(row, "", None, None, False, False)]
    )
    column, width = next(iter(layout.widths.items()))
    assert column.cell(view)[0][:width] == "stopped?"
