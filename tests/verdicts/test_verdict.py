"""The verdict table, row by row and as properties."""

from zlib import crc32

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fleetui.harnesses.reading import Facts, Ledger
from fleetui.model.difference import union
from fleetui.verdicts.compare import Stream, StreamCopy, compare
from fleetui.verdicts.verdict import Circumstances, judge

LONG_AFTER = 10_000


def version(ids, keeping="lasting", ends=None, plain_from=None, gaps=None):
    """Entries are letters. Unless told otherwise an SDK wrote them, each a turn of its own."""
    ids = list(dict.fromkeys(ids))
    facts = Facts(
        entries=len(ids),
        digest=crc32(",".join(ids).encode()),
        sdk_entries=len(ids) if plain_from is None else plain_from,
        gaps=gaps,
    )
    ends = [(at + 1, 100.0 + at) for at in range(len(ids))] if ends is None else ends
    return StreamCopy(keeping, facts, lambda: Ledger(ids, ends))


def stream(local, stored, vanished=""):
    local = [version(local)] if isinstance(local, str) else local
    stored = version(stored, "store") if isinstance(stored, str) else stored
    return Stream(
        [one for one in local if one.facts.entries],
        [stored] if stored.facts.entries else [],
        vanished,
    )


def verdict(local, stored, vanished="", subagents=(), **given):
    given = {"now": LONG_AFTER, "expected": True, "written_at": 200} | given
    return judge(
        Circumstances(**given), lambda: compare(stream(local, stored, vanished), subagents)
    )


OPEN_TURN = [version("abc", ends=[(1, 100), (2, 101)])]
ROWS = {
    "store down": (verdict("ab", "ab", store_error="refused"), "unknown", "unreachable"),
    "down, never seen": (
        verdict("a", "", store_error="x", expected=False),
        "unknown",
        "unreachable",
    ),
    "down, seen absent": (
        verdict("a", "", store_error="x", expected=False, seen_absent=True),
        "local",
        "off",
    ),
    "down, absent but expected": (
        verdict("a", "", store_error="x", seen_absent=True),
        "unknown",
        "unreachable",
    ),
    "not expected": (verdict("ab", "", expected=False), "local", "off"),
    "removed whole": (verdict("ab", "", removed=True), "local", "off"),
    "broken chain": (verdict("", version("ac", "store", gaps={"b": 1})), "store", "lost"),
    "failure, no copy": (verdict("", "ab", failure="x", unaccounted_failures=1), "store", "lost"),
    "failure, guarded": (
        verdict("", "a", unaccounted_failures=1, guarded=True),
        "local",
        "dropped",
    ),
    "a hole, on another host": (
        verdict("", version("ac", "store", gaps={"b": 1}), written_elsewhere=True),
        "unknown",
        "dropped",
    ),
    "a failure, on another host": (
        verdict("", "", failure="x", unaccounted_failures=1, written_elsewhere=True),
        "unknown",
        "dropped",
    ),
    "removed, with no copy": (verdict("", "", removed=True), "unknown", "off"),
    "copy gone": (verdict("ab", "a", vanished="z"), "local", "lost"),
    "hole that local fills": (
        verdict("abc", version("ac", "store", gaps={"b": 1})),
        "local",
        "dropped",
    ),
    "store only": (verdict("", "ab"), "store", "sole"),
    "each has its own": (verdict("abc", "abd"), "diverged", "dropped"),
    "open turn, live": (verdict(OPEN_TURN, "ab", live=True), "local", "pending"),
    "open turn, dead": (verdict(OPEN_TURN, "ab"), "local", "dropped"),
    "open turn, reported": (verdict(OPEN_TURN, "ab", live=True, failure="x"), "local", "dropped"),
    "old turn under an open one": (verdict(OPEN_TURN, "a", live=True), "local", "dropped"),
    "young tail": (verdict("abc", "ab", now=111), "local", "pending"),
    "tail past grace": (verdict("abc", "ab", now=112), "local", "dropped"),
    "history of a new run": (verdict("abc", "", mirroring_since=9_995), "local", "pending"),
    "young hole": (verdict("abc", "ac", now=102), "local", "dropped"),
    "plain tail": (verdict([version("abc", plain_from=2)], "ab"), "local", "behind"),
    "partly plain tail": (verdict([version("abc", plain_from=2)], "a"), "local", "dropped"),
    "our own tail": (
        verdict([version("ab", plain_from=0)], "a", mirrored_by_fleetui=True),
        "local",
        "dropped",
    ),
    "out of order": (verdict("abc", "acb"), "local", "dropped"),
    "local is stale": (verdict("ab", "abc"), "store", "synced"),
    "local is temporary": (verdict([version("ab", "temporary")], "ab"), "store", "synced"),
    "the same": (verdict("ab", "ab"), "both", "synced"),
    "a subagent's batch": (verdict("ab", "ab", subagents=[stream("xy", "y")]), "local", "dropped"),
}


@pytest.mark.parametrize("row", ROWS)
def test_the_table(row):
    found, authority, mirror = ROWS[row]
    assert (found.authority, found.mirror) == (authority, mirror)
    assert found.evidence


def test_a_finished_subagent_waits_for_its_parents_turn():
    finished_in_open_turn = [stream([version("xy", ends=[(2, 150)])], "")]
    assert verdict(OPEN_TURN, "ab", subagents=finished_in_open_turn, live=True).mirror == "pending"
    closed = [version("abc", ends=[(3, 160)])]
    assert verdict(closed, "abc", subagents=finished_in_open_turn, live=True).mirror == "dropped"


def test_the_evidence_names_the_count_and_the_turn():
    found = verdict([version("abcdef", ends=[(2, 1), (4, 2), (6, 3)])], "abef")
    assert found.evidence == (
        "A resume from the store would forget turn 2.",
        "The store lacks 2 entries.",
    )


def test_a_timestamp_from_the_future_does_not_keep_a_tail_pending():
    assert verdict([version("ab", ends=[(1, 1), (2, 9e9)])], "a").mirror == "dropped"


@pytest.mark.parametrize(
    ("local", "given", "at_risk"),
    [
        ([version("abc", "temporary")], {}, True),
        ([version("abc", "temporary")], {"store_error": "down"}, True),
        ([version("abc", "temporary")], {"now": 103}, False),
        ([version("abc", "temporary"), version("abc", "rescued")], {}, False),
        ("abc", {}, False),
        ("abc", {"expiring": True}, True),
        ("ab", {"expiring": True}, False),
    ],
)
def test_at_risk(local, given, at_risk):
    assert verdict(local, "ab", **given).at_risk is at_risk


def test_a_ticket_makes_an_unmirrored_session_worth_keeping():
    assert verdict("a", "", expected=False, ticketed=True, expiring=True).at_risk
    assert not verdict("a", "", expected=False, expiring=True).at_risk


LETTERS = st.text("abcdefgh", max_size=10)
CIRCUMSTANCES = st.fixed_dictionaries(
    {
        "live": st.booleans(),
        "now": st.floats(90, 300),
        "failure": st.sampled_from([None, "timed out"]),
        "mirrored_by_fleetui": st.booleans(),
    }
)


@given(LETTERS, LETTERS, CIRCUMSTANCES)
def test_the_counts_are_the_set_differences(local, stored, given):
    found = verdict(local, stored, **given).comparison
    assert found.missing_in_store == len(set(local) - set(stored))
    assert found.missing_locally == len(set(stored) - set(local))


@given(LETTERS, LETTERS, CIRCUMSTANCES)
def test_a_true_copy_holds_every_entry(local, stored, given):
    found = verdict(local, stored, **given)
    assume((local or stored) and not found.comparison.disordered)
    everything = set(local + stored)
    holders = {"local": [local], "store": [stored], "both": [local, stored], "diverged": []}
    assert all(set(copy) == everything for copy in holders[found.authority])
    assert (found.authority == "diverged") == (everything not in (set(local), set(stored)))


@given(LETTERS, LETTERS, CIRCUMSTANCES)
def test_synced_means_that_local_is_in_the_store_in_order(local, stored, given):
    wanted = list(dict.fromkeys(local))
    in_order = bool(wanted) and [one for one in dict.fromkeys(stored) if one in wanted] == wanted
    assert (verdict(local, stored, **given).mirror == "synced") == in_order


@given(LETTERS, LETTERS, CIRCUMSTANCES)
def test_a_store_that_is_down_is_never_read_as_empty(local, stored, given):
    found = verdict(local, stored, store_error="down", **given)
    assert (found.authority, found.mirror) == ("unknown", "unreachable")


@given(st.lists(LETTERS, max_size=4))
def test_a_union_has_every_entry_once_and_keeps_the_first_order(copies):
    merged = union(copies)
    assert sorted(merged) == sorted(set("".join(copies)))
    first = list(dict.fromkeys(copies[0])) if copies else []
    assert [entry for entry in merged if entry in first] == first
