"""Putting forgotten turns back on the chain, whole and in time order. Pure, but for the clock.

A turn moves by giving its prompt a new parent. A `fleetui.join.v1` entry then records what was
decided, and a `last-prompt` entry names the new leaf.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import takewhile
from typing import Any
from uuid import UUID

from fleetui.harnesses.claude import reader
from fleetui.harnesses.claude.entries import (
    COPY_MARK,
    ENTRIES,
    JOIN,
    ClaudeEntry,
    is_request,
)
from fleetui.harnesses.claude.intent import Intent
from fleetui.harnesses.claude.join_records import entry_of, join_record
from fleetui.harnesses.claude.loader import Loader, loaders
from fleetui.harnesses.claude.mirroring import compact_json
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.mirroring import Entry, texts_in_runs
from fleetui.harnesses.reading import Facts, Ledger, Reading, seconds
from fleetui.model.errors import Refused

_JOIN_MARK = JOIN.encode()
_PASSES = 3
"""Moving a turn can change what the loader hangs below a summary, so a join checks its result."""


def ledger_of(entries: Iterable[Entry]) -> Ledger:
    """It shares the entries' own ids: a repair of a long session holds several ledgers at once."""
    ledger = _read(entries := list(entries)).added
    own = {entry.id: entry.id for entry in entries}
    ledger.ids = [own.get(name) or name for name in ledger.ids]
    return ledger


def _read(entries: Iterable[Entry]) -> Reading:
    reading = Reading("", "", Facts())
    for run in texts_in_runs(entries):
        reader.fold(reading, TRANSCRIPT, b"\n".join(run))
    return reading


def join_count(entries: Sequence[Entry]) -> int:
    marked = (_decoded(entry) for entry in entries if not entry.id and _JOIN_MARK in entry.text)
    return sum(entry.join.relinked for entry in marked if entry.type == JOIN and entry.join)


def mirrors_itself(entry: Entry) -> bool:
    return reader.is_by_sdk(_decoded(entry))


def shows_as_much(entries: Sequence[Entry], wanted: Sequence[Entry]) -> bool:
    shown = _loaded(wanted)[0].shown_answers()
    return all(view.shown_answers() == shown for view in _loaded(entries))


def _loaded(entries: Iterable[Entry]) -> list[Loader]:
    return [view.finish() for view in loaders(ledger_of(entries))]


def rejoin(
    merged: list[Entry], stored: Sequence[Sequence[Entry]], local: Sequence[Sequence[Entry]]
) -> list[Entry]:
    intent = Intent([*map(ledger_of, filter(None, stored))], [*map(ledger_of, local)])
    original, merged = merged, _without_stale_compactions(merged, intent)
    alone = Intent([ledger_of(merged)], [])
    loader, before = alone.stored[0][0], [view for copy in intent.stored for view in copy]
    marker = join_record(before, loader, intent, relinked=False)
    fills_a_hole = marker.restored or marker.unseen_by
    if fills_a_hole:  # A summary may have been made without those turns.
        loader = _loaded([*merged, entry_of(marker)])[0]
    if merged is original and intent.wanted | alone.wanted <= loader.shown_answers():
        # A run that loaded before these turns were stored must not pass for a rewind of them.
        is_late = any(
            answer.by_sdk and entry not in copy[0].answers
            for copy in intent.stored
            for entry, answer in intent.answers.items()
        )
        is_news = fills_a_hole or marker.earlier_tips != [loader.tip()]
        return [*merged, entry_of(marker)] if is_late and is_news else merged
    joined, bridged = merged, list[str]()
    for _ in range(_PASSES):
        chain = _Relinking(joined, loader, intent)
        joined, bridged = chain.entries(), bridged + chain.bridged
        leaf = [*_naming_the_leaf(joined, chain.tip)]
        loader = _loaded([*joined, *leaf])[0]
        join = join_record(before, loader, intent, relinked=True, missing=bridged)
        result = [*joined, entry_of(join), *leaf]
        loader = _loaded(result)[0]
        if intent.wanted <= loader.shown_answers():
            return result
    raise _cannot_join()


def _cannot_join() -> Refused:
    return Refused("its turns cannot all be put on one chain, so it was left as it is")


def _without_stale_compactions(merged: list[Entry], intent: Intent) -> list[Entry]:
    """A summary that the session went on without would only take its details away.

    Its boundary becomes an ordinary entry. It is not removed, since a run may have loaded it.
    """
    answers = (answer for answer in intent.answers.values() if answer.name in intent.wanted)
    latest = max((answer.time for answer in answers), default=0)
    stale = {
        entry
        for copy in (*intent.stored, *intent.local)
        for entry, compaction in copy[0].compactions.items()
        if entry not in intent.needed and compaction.time < latest
    }
    if stale and intent.wanted == _loaded(merged)[0].shown_answers():
        stale.difference_update(*(copy[0].positions for copy in intent.stored))  # No harm done.
    boundaries = (entry for entry in merged if entry.id in stale)
    if not any(_decoded(entry).subtype == "compact_boundary" for entry in boundaries):
        return merged
    return [_as_ordinary(entry) if entry.id in stale else entry for entry in merged]


def _as_ordinary(boundary: Entry) -> Entry:
    fields = json.loads(boundary.text) | {"subtype": "informational", "parentUuid": boundary.parent}
    for name in ("logicalParentUuid", "compactMetadata"):
        fields.pop(name, None)
    return Entry(compact_json(fields), boundary.id, boundary.parent)


class _Relinking:
    """One chain through every wanted turn: what the last summary covers, then the rest by time."""

    def __init__(self, merged: list[Entry], loader: Loader, intent: Intent) -> None:
        self.bridged: list[str] = []
        """The missing parents that the new chain steps over."""
        self._merged, self._loader = merged, loader
        self._by_id = {entry.id: entry for entry in merged if entry.id}
        self._new_parents: dict[str, str | None] = {}
        in_use = {*intent.needed, *loader.chain(loader.tip())}
        compactions = [
            name for name in loader.compactions if loader.cleared_before or name in in_use
        ]
        self._summary = compactions[-1] if compactions else None
        self._covered = set(loader.chain(self._summary))
        self._chain: dict[str, None] = {}
        self.tip = self._end_of_summary()
        self._chain |= dict.fromkeys(reversed(self._own_entries(self.tip)))
        for end in self._turn_ends(intent):
            self._add_turn(end)
        self._close_up_the_summarised()

    def _end_of_summary(self) -> str | None:
        """The last of the entries that a compaction writes."""
        end = self._summary
        for entry in self._merged if end else ():
            if entry.id and entry.parent == end:
                if (decoded := _decoded(entry)).type == "assistant" or is_request(decoded):
                    break
                end = entry.id
        return end

    def _turn_ends(self, intent: Intent) -> list[str]:
        loader = self._loader
        covered = {loader.answers[entry].name for entry in self._covered & loader.answers.keys()}
        # Where an earlier join had to copy a turn, its latest copy is the one in use.
        latest = {answer.name: entry for entry, answer in loader.answers.items()}
        ends = [latest[name] for name in latest if name in intent.wanted and name not in covered]
        began: dict[str | None, float] = {}
        for end in ends:  # Parents come first, and no turn goes before the one that it follows.
            began[end] = max(self._began_at(end), began.get(self._before(end), 0))
        ends.sort(key=began.__getitem__)
        # What follows the last answer may be a turn in progress, which must stay last.
        tips = [loader.tip(), *(copy[0].tip() for copy in intent.stored)]
        for tip in filter(None, tips):
            if tip not in self._by_id or tip in loader.answers or tip in self._chain:
                continue
            follows_last = self._before(tip) == (ends[-1] if ends else self.tip)
            if follows_last or self._began_at(tip) > max(began.values(), default=0):
                return [*ends, tip]
        return ends

    def _own_entries(self, end: str | None) -> list[str]:
        """From an entry back to the answer before it, or to what is on the new chain already."""
        own: dict[str, None] = {}
        entry = end
        while entry is not None and entry in self._by_id and entry not in own:
            if entry in self._chain or (entry in self._covered and entry != self._summary):
                break
            if own and entry in self._loader.answers:
                break
            own[entry] = None
            entry = None if entry in self._loader.compactions else self._by_id[entry].parent
        return list(own)

    def _before(self, end: str) -> str | None:
        own = self._own_entries(end)
        return self._by_id[own[-1]].parent if own else None

    def _began_at(self, end: str) -> float:
        """The time of the turn's own prompt. An answer with none goes straight after its parent."""
        entries = (_decoded(self._by_id[entry]) for entry in self._own_entries(end))
        return next((seconds(entry.timestamp) or 0 for entry in entries if is_request(entry)), 0)

    def _add_turn(self, end: str) -> None:
        own = self._own_entries(end)[::-1]
        if own and (self._by_id[own[0]].parent != self.tip or own[0] in self._loader.compactions):
            # What comes before the prompt only closed the turn that it used to follow.
            first = next(
                (at for at, entry in enumerate(own) if is_request(_decoded(self._by_id[entry]))),
                sum(entry in self._loader.compactions for entry in own),
            )
            if (parent := self._by_id[own[0]].parent) and parent not in self._by_id:
                self.bridged.append(parent)
            own = own[first:]
            self._new_parents |= dict.fromkeys(own[:1], self.tip)
        if own:
            self._chain |= dict.fromkeys(own)
            self.tip = end

    def _close_up_the_summarised(self) -> None:
        """A turn that the summary missed has left its place among those that it covers."""
        for entry in self._covered & self._by_id.keys():
            parent, passed = self._by_id[entry].parent, set()
            while parent and parent in self._chain and parent not in self._covered:
                if parent in passed:
                    raise _cannot_join()
                passed.add(parent)
                parent = self._by_id[parent].parent
            if passed:
                self._new_parents[entry] = parent

    def entries(self) -> list[Entry]:
        """The stream, with what has moved written after all else, in the order of the chain."""
        rank = {entry: at for at, entry in enumerate(self._chain)}
        relinked = self._new_parents.keys() - self._covered
        first_moved = min((rank[entry] for entry in relinked), default=len(rank))
        loader = self._loader
        has_no_leaf = loader.cleared_before and loader.answers.keys().isdisjoint(rank)
        if has_no_leaf and loader.tip() != self.tip:
            first_moved = 0  # With no answer to name, the loader follows the last entry written.
        moved = {entry: at for entry, at in rank.items() if at >= first_moved}
        staying, moving = list[Entry](), list[Entry]()
        for entry in self._merged:
            if entry.id in self._new_parents:
                entry = _with_parent(entry, self._new_parents[entry.id or ""])
            # What hangs off a moved entry, such as a parallel tool's result, goes with it.
            is_history = entry.id in self._covered or entry.id in self._loader.compactions
            if entry.id and entry.id not in rank and entry.parent in moved and not is_history:
                moved[entry.id] = moved[entry.parent]
            (moving if entry.id in moved else staying).append(entry)
        return staying + sorted(moving, key=lambda entry: moved[entry.id or ""])


def _naming_the_leaf(entries: Sequence[Entry], leaf: str | None) -> Iterator[Entry]:
    """A `last-prompt` entry like the latest, or like any entry if there is none."""
    loader = _loaded(entries)[0]
    if loader.cleared_before:  # Then the loader heeds only a leaf that is an answer.
        since_summary = takewhile(lambda entry: entry not in loader.compactions, loader.chain(leaf))
        leaf = next((entry for entry in since_summary if entry in loader.answers), leaf)
    bookkeeping = (json.loads(entry.text) for entry in reversed(entries) if not entry.id)
    fields = next((found for found in bookkeeping if found.get("type") == "last-prompt"), None)
    if leaf and fields is None:
        session = json.loads(next(entry.text for entry in entries if entry.id)).get("sessionId")
        fields = {"type": "last-prompt", "sessionId": session}
    if leaf and fields:
        yield Entry(compact_json(fields | {"leafUuid": leaf}))


def as_appends(held: Sequence[Entry], wanted: Sequence[Entry]) -> list[Entry]:
    """An entry that needs another parent is written again under a new id, as are all after it.

    The same id would do nothing under an adapter that keeps only the first entry with a `uuid`.
    """
    reading = _read(wanted)
    intent, added = Intent([reading.added], []), list[Entry]()
    missing, texts = [*(reading.facts.gaps or ())], {entry.text for entry in held if not entry.id}
    new_joins = ledger_of(entry for entry in wanted if not entry.id and entry.text not in texts)
    planned = [event.insertion for event in new_joins.chain if event.insertion]
    for _ in range(_PASSES):
        more, tip = _appends([*held, *added], wanted)
        added += more
        leaf = [*_naming_the_leaf([*held, *added], tip)]
        views = _loaded([*held, *added, *leaf])
        join = join_record(_loaded(held), views[0], intent, relinked=True, missing=missing)
        for insertion in planned:  # Those knew the local copies too.
            join.restored = sorted({*join.restored, *insertion.restored})
            join.unseen_by |= insertion.unseen_by
        result = [*held, *added, entry_of(join), *leaf]
        lacking = [view for view in _loaded(result) if intent.wanted - view.shown_answers()]
        if not lacking:
            return result[len(held) :]
        # A summary covers less here than it would after a rewrite. Add what it leaves out.
        latest = list({entry.id: entry for entry in result if entry.id}.values())
        chain = _Relinking(latest, lacking[0], intent)
        wanted = chain.entries()
        wanted += [*_naming_the_leaf(wanted, chain.tip)]
    raise _cannot_join()


def _appends(held: Sequence[Entry], wanted: Sequence[Entry]) -> tuple[list[Entry], str | None]:
    """The entries to add, and the tip of the chain that they make."""
    loader = _loaded(wanted)[0]
    held_parents: dict[str | None, set[str | None]] = {}
    for entry in held:
        held_parents.setdefault(entry.id, set()).add(entry.parent)
    # A compaction clears away all that was written before it, wherever that is hung afterwards.
    unheld = [entry for entry in wanted if entry.id and entry.id not in held_parents]
    combined = _loaded([*held, *unheld])[0]
    shown = loader.shown_entries()
    summary = next((entry for entry in reversed(loader.compactions) if entry in shown), None)
    start = loader.positions[summary] if summary else 0
    new_ids: dict[str | None, str | None] = {}
    added, suffix = list[Entry](), os.urandom(4).hex()
    has_new_summary = False
    for entry in (entry for entry in wanted if entry.id):
        assert entry.id
        parent = new_ids.get(entry.parent, entry.parent)
        is_on_chain = entry.id in shown and loader.positions[entry.id] >= start
        is_cleared = has_new_summary or combined.positions[entry.id] < combined.cleared_before
        # A summary stays where it is, whatever has become of the turns that it covers.
        has_moved = entry.id != summary and held_parents.get(entry.id) != {parent}
        if entry.id not in held_parents:
            added.append(_with_parent(entry, parent))
        elif is_on_chain and (is_cleared or has_moved):
            added.append(_with_parent(_copy_of(entry, suffix), parent))
            new_ids[entry.id] = added[-1].id
            has_new_summary |= entry.id == summary
    tip = loader.tip()
    return added, new_ids.get(tip, tip)


def _with_parent(entry: Entry, parent: str | None) -> Entry:
    if parent == entry.parent:
        return entry
    fields = json.loads(entry.text)
    is_compaction = fields.get("logicalParentUuid") and not fields.get("parentUuid")
    fields["logicalParentUuid" if is_compaction else "parentUuid"] = parent
    return Entry(compact_json(fields), entry.id, parent)


def _id_of_copy(entry: str, suffix: str) -> str:
    return str(UUID(bytes=sha256(f"{entry}{suffix}".encode()).digest()[:16], version=4))


def _copy_of(entry: Entry, suffix: str) -> Entry:
    fields: dict[str, Any] = json.loads(entry.text)
    metadata = fields.get("compactMetadata")
    for kept in metadata.values() if isinstance(metadata, dict) else ():
        if isinstance(kept, dict) and kept.get("anchorUuid"):  # The summary, which is copied too.
            kept["anchorUuid"] = _id_of_copy(kept["anchorUuid"], suffix)
    fields |= {
        "uuid": _id_of_copy(fields["uuid"], suffix),
        "fleetuiCopyOf": fields.get("fleetuiCopyOf", entry.id),
    }
    if isinstance(message := fields.get("message"), dict) and message.get("id"):
        # The loader gathers all entries with one message id, and would show the reply twice.
        message["id"] = message["id"].partition(COPY_MARK)[0] + COPY_MARK + suffix
        message["usage"] = {"input_tokens": 0, "output_tokens": 0}  # The original has counted.
    return Entry(compact_json(fields), fields["uuid"], entry.parent)


def _decoded(entry: Entry) -> ClaudeEntry:
    return ENTRIES.decode(entry.text) or ClaudeEntry()
