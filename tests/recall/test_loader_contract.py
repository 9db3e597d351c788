"""What a resume shows the model for each way in which batches can land, asked of the real CLI.

fleetui's model of the loader must give the same answer, and its join must mend it.

A, B, C, D and E are five requests in time order, each a run of its own. B was not stored when C
began, so both follow A. K compacts after D, and E follows it. R rewinds to A after D. U, V and W
are three turns of one client that stays open. X races with C.
F follows E, and races with G. H follows F. So does L, a second compaction.
"""

import json
from copy import deepcopy
from datetime import UTC, datetime, timedelta

import pytest

from fleetui.harnesses.claude import mirroring, recall, rejoining
from fleetui.harnesses.claude.loader import loaders
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, StreamName
from fleetui.mirror.transfer.merging import mended
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home
from fleetui.observe.indexing.source import pack_chain, unpack_chain
from tests.support.lab.script import SUMMARY

pytestmark = pytest.mark.parametrize("harness", ["claude"])
_recorded = {}


class OneStream:
    """A store that gives back what it was given, whatever the key."""

    def __init__(self, entries=()):
        self.entries, self.batches = deepcopy(list(entries)), []

    async def append(self, key, entries):
        self.batches.append(entries)

    async def load(self, key):
        return self.entries or None


def at_minute(batch, minute):
    """Real requests are minutes apart, and take seconds."""
    start = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)
    for number, entry in enumerate(entry for entry in batch if "timestamp" in entry):
        entry["timestamp"] = (start + timedelta(seconds=number / 4)).isoformat()
    return batch


def ending_in_its_leaf(batch):
    """The CLI names a leaf on a timer, so on a busy machine it may name any entry, or none."""
    last = next(entry for entry in reversed(batch) if "uuid" in entry)
    leaf = {"type": "last-prompt", "leafUuid": last["uuid"], "sessionId": last["sessionId"]}
    return [*(entry for entry in batch if entry["type"] != "last-prompt"), leaf]


def record(lab, cwd):
    made, session = {}, None

    def run(names, after, prompts, minute, **options):
        nonlocal session
        store = OneStream(entry for name in after for entry in made[name])
        session = lab.sdk_turns(cwd, prompts, store, resume=session, **options).id
        *first, last = names
        for number, name in enumerate(first):
            made[name] = at_minute(store.batches.pop(0), minute + number)
        made[last] = at_minute([e for batch in store.batches for e in batch], minute + len(first))

    run("A", "", ["a"], 0)
    run("B", "A", ["b TOOL"], 1)
    run("C", "A", ["c"], 2)
    run("X", "A", ["x TOOL"], 2.001)
    run("D", "AC", ["d"], 3)
    answer = next(entry for entry in made["A"] if entry["type"] == "assistant")
    run("R", "ACD", ["r"], 4, resume_session_at=answer["uuid"])
    run("K", "ACD", ["/compact"], 4)
    run("E", "ACDK", ["e"], 5)
    run("F", "ACDKE", ["f"], 6)
    run("G", "ACDKE", ["g"], 6.001)
    run("H", "ACDKEF", ["h"], 7)
    run("L", "ACDKEF", ["/compact"], 7)
    run("UVW", "A", ["u", "v", "w"], 1.5)
    return {
        "session": session,
        "made": {name: ending_in_its_leaf(batch) for name, batch in made.items()},
    }


@pytest.fixture
def judge(lab, harness):
    cwd = lab.repo()
    if not _recorded:
        _recorded.update(record(lab, cwd))
    return Judge(lab, cwd, **_recorded)


class Judge:
    def __init__(self, lab, cwd, session, made):
        self.lab, self.cwd, self.session, self.made = lab, cwd, session, made

    def entries(self, batches):
        """A small letter is that batch without its `last-prompt` entries."""
        return [
            mirroring.parse(json.dumps(entry).encode())
            for name in batches
            for entry in self.made[name.upper()]
            if name.isupper() or entry["type"] != "last-prompt"
        ]

    def shown(self, entries):
        """The turns that the real CLI shows the model, each with its tool calls whole."""
        store = OneStream(json.loads(entry.text) for entry in entries)
        self.lab.sdk_turns(self.cwd, ["probe"], store, resume=self.session)
        request = self.lab.requests()[-1]
        turns = ["k" if SUMMARY in prompt else prompt[0] for prompt in request.prompts[:-1]]
        body = json.dumps(request.body["messages"])
        calls = sum(turn in "bx" for turn in turns)
        assert body.count('"type": "tool_use"') == body.count('"type": "tool_result"') == calls
        assert all(body.count(f"echo: {turn}") == 1 for turn in turns if turn != "k")
        return "".join(turns)

    def mended(self, stored, local=()):
        main, home = StreamName(self.session), Home("claude", "/home", "rescued")
        copies = [LoadedCopy(project="", home=home, streams={main: copy}) for copy in local]
        copies.append(LoadedCopy(project="", streams={main: stored}))
        return mended(SessionRef("claude", self.session), copies)[main]


def first_wins(entries):
    first = {}
    return [
        entry for entry in entries if not entry.id or first.setdefault(entry.id, entry) is entry
    ]


def modelled(entries):
    shown = loaders(ledger_of(entries))[0].finish().shown_entries()
    prompts = (json.loads(entry.text) for entry in first_wins(entries) if entry.id in shown)
    said = [
        "k" if entry.get("isCompactSummary") else entry["message"]["content"][0]
        for entry in prompts
        if entry["type"] == "user" and isinstance(entry["message"]["content"], str)
    ]
    return sorted(turn for turn in said if turn != "<")


def forgets(stored, local=()):
    return len(recall.assess([ledger_of(stored)], [*map(ledger_of, local)]).forgotten)


@pytest.mark.parametrize(
    ("batches", "shown", "forgotten", "healed"),
    [
        ("ACD", "acd", 0, None),
        ("ACDB", "ab", 2, "abcd"),
        ("ACDb", "acd", 1, "abcd"),
        ("AcdB", "ab", 2, "abcd"),
        ("acdb", "ab", 2, "abcd"),
        ("ACDC", "ac", 1, "acd"),
        ("Acdc", "ac", 1, "acd"),
        ("acdc", "acd", 0, None),
        ("ACDD", "acd", 0, None),
        ("ADC", "ac", 1, "acd"),
        ("ACX", "ax", 1, "acx"),
        ("AXCD", "acd", 1, "acxd"),
        ("AUWV", "auv", 1, "auvw"),
        ("AUVWU", "au", 2, "auvw"),
        ("ACDR", "ar", 0, None),
        ("ACDRC", "ac", 1, "ar"),
        ("ACDKE", "ke", 0, None),
        ("ACDKED", "ke", 0, None),
        ("ACDKEB", "kb", 1, "kbe"),
        ("ACDBKE", "ke", 1, "kbe"),
        ("ACDKEFHF", "kefh", 0, None),
        ("ACDKEGFHF", "kef", 2, "kefgh"),
        ("ACDKEFHg", "kefh", 1, "kefgh"),
        ("ACDKEHF", "kefh", 0, None),
        ("ACDKEFLH", "kh", 0, None),
        ("ACDKEFBHD", "k", 4, "kbefh"),
        ("ABCD", "acd", 0, None),  # Like a rewind: the store alone cannot tell.
    ],
)
def test_from_the_store_alone(judge, batches, shown, forgotten, healed):
    stored = judge.entries(batches)
    assert judge.shown(stored) == shown
    assert (modelled(stored), forgets(stored)) == (sorted(shown), forgotten)
    if healed:
        check_healing(judge, stored, [], healed)


@pytest.mark.parametrize(
    ("batches", "local", "forgotten", "healed"),
    [
        ("ACD", ["AB"], 1, "abcd"),
        ("ABCD", ["AC"], 1, "abcd"),  # C's own copy shows that it had not loaded B.
        ("ACDKE", ["AB"], 1, "kbe"),
        ("AUW", ["AUVW"], 3, "auvw"),
        ("ACD", ["ACDR"], 1, "ar"),
        ("ACDR", ["AB"], 0, None),  # The rewind would have left B too.
    ],
)
def test_with_local_copies(judge, batches, local, forgotten, healed):
    stored, local = judge.entries(batches), [judge.entries(copy) for copy in local]
    assert forgets(stored, local) == forgotten
    if healed:
        check_healing(judge, stored, local, healed)


def check_healing(judge, stored, local, healed):
    rewritten = judge.mended(stored, local)
    appended = stored + recall.as_appends(stored, rewritten)
    assert judge.shown(rewritten) == judge.shown(appended) == healed
    if first_wins(appended) != appended:
        assert judge.shown(first_wins(appended)) == healed
    assert forgets(rewritten, local) == forgets(appended, local) == 0
    assert forgets(rewritten) == forgets(appended) == 0
    assert judge.mended(rewritten, local) == rewritten


def test_the_index_gives_back_the_ledger_that_it_was_given(judge):
    """If it did not, a lost tail would go unseen, and each append would be read from the start."""
    chain = ledger_of(judge.mended(judge.entries("ACDBKE"))).chain
    assert pack_chain(unpack_chain(pack_chain(chain))) == pack_chain(chain)


def test_a_stale_summary_that_a_join_disarmed_is_delivered_again(judge):
    joined = judge.mended(judge.entries("ACDK"), [judge.entries("ACDX")])
    boundary = next(entry for entry in joined if b"compact_boundary" in entry.text)
    joined[joined.index(boundary)] = rejoining._as_ordinary(boundary)
    stored = joined + judge.entries("KE")
    assert sorted(judge.shown(stored)) == modelled(stored)


def test_a_client_that_stayed_open_did_not_rewind_another_run(judge):
    """U's client goes on with V a minute after B's run began and ended without it."""
    store = OneStream(json.loads(entry.text) for entry in judge.entries("AU"))
    judge.lab.sdk_turns(judge.cwd, ["other"], store, resume=judge.session)
    other = at_minute([entry for batch in store.batches for entry in batch], 2)
    stored = judge.entries("AU") + [mirroring.parse(json.dumps(e).encode()) for e in other]
    stored += judge.entries("V")
    assert forgets(stored) == 1
    check_healing(judge, stored, [], "auov")


@pytest.mark.parametrize(("before", "local", "after"), [("A", "AB", "abf"), ("ACDB", "", "abcdf")])
def test_a_run_that_loaded_just_before_a_join_is_no_rewind(judge, before, local, after):
    stored = judge.entries(before)
    joined = judge.mended(stored, [judge.entries(local)] if local else [])
    store = OneStream(json.loads(entry.text) for entry in stored)
    judge.lab.sdk_turns(judge.cwd, ["f"], store, resume=judge.session)
    late = [entry for batch in store.batches for entry in batch]
    for entry in (entry for entry in late if "timestamp" in entry):
        entry["timestamp"] = datetime.fromtimestamp(joined_at(joined) + 1, UTC).isoformat()
    joined += [mirroring.parse(json.dumps(entry).encode()) for entry in late]
    assert forgets(joined) > 0
    check_healing(judge, joined, [], after)


@pytest.mark.parametrize(
    ("before", "local", "missed"), [("ACD", "AB", "b"), ("AVW", "AUVW", "u")], ids=["race", "hole"]
)
def test_a_summary_that_crossed_a_join_is_followed_by_what_it_missed(judge, before, local, missed):
    stored = judge.entries(before)
    joined = judge.mended(stored, [judge.entries(local)])
    store = OneStream(json.loads(entry.text) for entry in stored)
    judge.lab.sdk_turns(judge.cwd, ["/compact"], store, resume=judge.session)
    [summarised] = [asked for asked in judge.lab.model.requests if asked.aside == "summary"][-1:]
    lacking = [turn for turn in "abcduvw" if f"echo: {turn}" not in json.dumps(summarised.body)]
    late = [entry for batch in store.batches for entry in batch]
    for entry in (entry for entry in late if "timestamp" in entry):
        entry["timestamp"] = datetime.fromtimestamp(joined_at(joined) + 1, UTC).isoformat()
    joined += [mirroring.parse(json.dumps(entry).encode()) for entry in late]
    lost = "".join(turn for turn in lacking if turn.upper() in before + local)
    assert missed in lost and forgets(joined) == len(lost)
    check_healing(judge, joined, [], "k" + lost)


def joined_at(entries):
    return next(event.time for event in ledger_of(entries).chain if event.kind == "join")
