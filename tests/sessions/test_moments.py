"""What each slot of the last hours holds."""

import time
from contextlib import closing

import pytest

from fleetui.engine.shift_log import ShiftLog
from fleetui.harnesses.authoring import EntryStamper
from fleetui.model.session import Session, SessionRef, Tokens
from fleetui.model.shift import SLOT, Moment, slot_of
from fleetui.model.update import Health, Update
from fleetui.sessions.moments import moments
from fleetui.sessions.table import SessionTable
from tests.support.command import fleetui
from tests.support.looking import row
from tests.support.mirroring import claude_key, claude_turns

USED = Tokens(input=10_000, output=5_000)


@pytest.fixture
def slots(context):
    """By start, as a new command finds them."""

    def look(hours=4):
        with closing(SessionTable(context)) as table:
            prices = table.refresh().row_builder.prices
            return {one.start: one for one in moments(context, table.index, prices, hours * 3_600)}

    return look


@pytest.mark.parametrize("is_read_at_each_step", [False, True])
@pytest.mark.parametrize("is_stored", [False, True])
def test_work_and_spend_fall_where_they_happened(
    write, slots, each_harness, is_read_at_each_step, is_stored
):
    began = slot_of(time.time()) - 24 * SLOT
    author = write(each_harness, stamper=(stamper := EntryStamper(now=began - 3 * 86_400)))
    earlier = row(author.turn("Days ago", tokens=USED)).cost_usd
    for slot, step in (
        (0, lambda: author.turn("One", tokens=USED)),
        (6, lambda: author.prompt("Two")),
        (8, lambda: author.reply("After a long call", USED)),
        (8.5, lambda: author.turn("Three", tokens=USED)),
    ):
        stamper.now = began + slot * SLOT + 5
        step()
        if is_read_at_each_step:
            slots()
    if is_stored:
        assert fleetui("mirror", "sync", "--yes").returncode == 0
    found = {(start - began) // SLOT: one for start, one in slots().items()}
    assert [slot for slot, one in found.items() if one.working] == [0, 6, 7, 8]
    spent = {slot: one.total_spent for slot, one in found.items() if one.spent}
    assert spent == pytest.approx({0: earlier, 8: 2 * earlier})
    assert not any(one.was_watched for one in found.values())


def test_subagents_and_forks_are_counted_once(write, slots, each_harness):
    author = write(each_harness)
    author.prompt("Look")
    with author.subagent("Search") as helper:
        helper.reply("Found", USED)
    author.reply("Done", USED)
    fork = author.fork().turn("Go on", tokens=USED)
    whole = Moment.of(list(slots().values()))
    assert {ref.id for ref in whole.working} == {author.id, fork.id}
    assert whole.spent[SessionRef(each_harness, author.id)] == pytest.approx(row(author).cost_usd)
    assert whole.spent[SessionRef(each_harness, fork.id)] < row(author).cost_usd


def test_a_turn_that_was_left_open_does_not_work_for_ever(write, slots):
    began = slot_of(time.time()) - 24 * SLOT
    write("claude", stamper=EntryStamper(now=began + 5)).prompt("Never answered")
    assert sum(bool(one.working) for one in slots().values()) == 3


def test_a_price_that_is_not_known_is_said(write, slots):
    write("claude", model="in-house").turn("a")
    whole = Moment.of(list(slots().values()))
    assert (whole.has_unpriced, whole.spent, len(whole.working)) == (True, {}, 1)


def test_a_watch_notes_who_waits_and_what_other_hosts_spend(context, slots):
    def far(cost):
        return Session(harness="codex", id="far", host="b", state="working", pid=1, cost_usd=cost)

    waiting = Session(harness="claude", id="near", host="a", state="waiting", cost_usd=9)
    with closing(SessionTable(context)) as table:
        shift_log = ShiftLog("a")
        for changed in ([far(40), waiting], [far(41)], [far(42.5)]):
            shift_log.take(table.index.slots, Update(health=Health(store="x"), changed=changed))
    whole = Moment.of(list(slots().values()))
    assert (whole.waiting, whole.working) == ({waiting.ref}, {far(0).ref})
    assert whole.spent == {far(0).ref: 2.5} and whole.was_watched


def test_what_was_seen_is_not_counted_again_when_its_transcript_arrives(
    context, slots, write, home
):
    author = write("claude", harness_home=home / "elsewhere")
    far = Session(harness="claude", id=author.id, host="b", cost_usd=9, created_at=time.time() + 9)
    with closing(SessionTable(context)) as table:
        ShiftLog("a").take(table.index.slots, Update(health=Health(store="x"), changed=[far]))
    assert Moment.of(list(slots().values())).total_spent == 9
    author.turn("a", tokens=USED)
    context.store.append(claude_key(author), author.path.read_bytes().splitlines())
    whole = Moment.of(list(slots().values()))
    assert whole.total_spent == pytest.approx(row(author).cost_usd)


def test_a_batch_that_was_stored_late_is_counted_once(context, slots, write):
    author = write("claude", stamper=EntryStamper(now=time.time() - 7_200, step=SLOT), sdk=True)
    first, late, last = claude_turns(author, "one", "two", "three")
    context.store.append(claude_key(author), [*first, *last, *late])
    assert Moment.of(list(slots().values())).total_spent == pytest.approx(row(author).cost_usd)
