"""Sessions with no conversation are a key away."""

import json

import pytest
from msgspec.structs import replace

from fleetui.model.filters import Filter
from fleetui.model.session import Session
from tests.support.command import fleetui_json
from tests.tui.seat import dashboard

SUMMARY = json.dumps({"type": "summary", "summary": "An earlier chat", "leafUuid": "x"}) + "\n"


def holding(session, text):
    session.turn("replaced").path.write_text(text)
    return session


def listed(seat):
    return {line.ref.id for line in seat.board.listing.page.lines if line.ref}


async def test_they_are_hidden_until_the_key_or_a_filter_asks(context, write):
    empty, summary = holding(write("claude"), ""), holding(write("claude"), SUMMARY)
    torn, damaged = holding(write("claude"), '{"type":"us'), holding(write("claude"), "junk\n")
    odd = holding(write("claude"), '{"type":"user","message":{"content":"It has no uuid"}}\n')
    usual = {write("claude").turn("Round the totals").id, torn.id, damaged.id, odd.id}
    assert len(fleetui_json("ls")) == 6
    assert {row["id"] for row in fleetui_json("ls", "is:empty")} == {empty.id, summary.id}

    async with dashboard(context, (80, 24)) as seat:
        await seat.sees("6 sessions", "2 hidden (.)")
        await seat.until(lambda: listed(seat) == usual)
        await seat.press(".")
        await seat.until(lambda: listed(seat) == {*usual, empty.id, summary.id})
        await seat.press("G", ".")
        await seat.until(lambda: listed(seat) == usual and seat.board.selected.id in usual)
        await seat.press("/", *empty.id[:8])
        await seat.until(lambda: listed(seat) == {empty.id})


async def test_one_is_listed_for_as_long_as_it_is_live(context, write):
    session = holding(write("claude"), "")
    async with dashboard(context, (80, 24)) as seat:
        await seat.sees("Every session is hidden.")
        with session.alive():
            await seat.until(lambda: listed(seat) == {session.id})
        await seat.sees("Every session is hidden.")


@pytest.mark.parametrize(
    "fields",
    [{"state": "idle"}, {"state": "unknown"}, {"mirror": "lost"}, {"at_risk": True}],
    ids=str,
)
def test_none_that_may_be_live_or_is_in_alarm_is_hidden(fields):
    row = Session(harness="claude", id="a", host="h", state="stopped", empty=True)
    hidden = Filter.parse(["is:hidden"])
    assert hidden.admits(row) and not hidden.admits(replace(row, **fields))
