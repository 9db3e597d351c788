"""Making one of the copies of a session, and telling when they are branches instead."""

import json
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import starmap

from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import UNREADABLE, canonical_json
from fleetui.harnesses.mirroring import Entry, Mirroring, difference_of
from fleetui.mirror.transfer.loaded_copies import (
    LoadedCopy,
    StreamName,
    Streams,
    ids_of,
)
from fleetui.model.difference import union
from fleetui.model.session import SessionRef
from fleetui.verdicts.copies import Fullness, fullness, kind_of


def merge(loaded: Sequence[LoadedCopy]) -> Streams:
    """Every entry once. Local copies come first, the least recently written first."""
    merged: Streams = {}
    ranked: dict[str, list[LoadedCopy]] = {}
    for name in sorted({name for copy in loaded for name in copy.streams}):
        if name.id not in ranked:
            ranked[name.id] = fullest_first(loaded, name.id)
        copies = [copy.streams[name] for copy in ranked[name.id] if name in copy.streams]
        if name.is_snapshot:
            merged[name] = copies[0][-1:]
        else:
            merged[name] = _arrange(copies, _order(loaded, name))
    return merged


def mended(ref: SessionRef, loaded: Sequence[LoadedCopy], *, for_a_home: bool = False) -> Streams:
    """What every copy should hold: all entries, on a chain that leaves out no turn by accident."""
    merged = merge(loaded if for_a_home else _with_the_stores_edits(loaded))
    main, recall = StreamName(ref.id), HARNESSES[ref.harness].recall
    stored = [copy.streams[main] for copy in loaded if main in copy.streams and not copy.home]
    local = [copy.streams[main] for copy in loaded if main in copy.streams and copy.home]
    if recall is None or not (stored or len(local) > 1):
        return merged
    # A copy from before a join would bring back the old order and the old parents.
    lead = max((*stored, *local), key=recall.join_count)
    if recall.join_count(lead):
        both = [*lead, *merged[main]]
        order, parents = ids_of(both), {entry.id: entry.parent for entry in reversed(both)}
        merged[main] = _arrange([lead, merged[main]], _parents_first(order, parents, set(order)))
    merged[main] = recall.rejoin(merged[main], stored, local)
    return merged


def _with_the_stores_edits(loaded: Sequence[LoadedCopy]) -> list[LoadedCopy]:
    """An entry that was changed in the store may have been redacted, so its text there wins."""
    held = {
        (name, entry.id, entry.parent): entry
        for copy in loaded
        if not copy.home
        for name, stream in copy.streams.items()
        for entry in reversed(stream)
    }

    def edited(name: StreamName, stream: list[Entry]) -> list[Entry]:
        pairs = [(own, held.get((name, own.id, own.parent), own)) for own in stream if own.id]
        if all(starmap(_is_same, pairs)):
            return stream
        return [theirs for _, theirs in pairs]  # Without bookkeeping, which may quote the old text.

    return [
        replace(copy, streams={name: edited(name, own) for name, own in copy.streams.items()})
        if copy.home and held
        else copy
        for copy in loaded
    ]


def _is_same(one: Entry, other: Entry) -> bool:
    try:
        return one is other or one == other or bool(json.loads(one.text) == json.loads(other.text))
    except UNREADABLE:
        return False


def fullest_first(loaded: Sequence[LoadedCopy], owner: str) -> list[LoadedCopy]:
    """The copies, which come the least recently written first, by what they hold of one id."""

    def rank(copy: LoadedCopy) -> Fullness:
        count = sum(len(ids_of(entries)) for entries in copy.transcripts(owner).values())
        return fullness(count, kind_of(copy.home), written=loaded.index(copy))

    return sorted(loaded, key=rank, reverse=True)


def _order(loaded: Sequence[LoadedCopy], name: StreamName) -> list[str]:
    """A batch that came late goes back before the entries that descend from it.

    A temporary copy may have inherited the store's disorder. A lasting one is as it was written.
    """
    lasting = [copy.streams.get(name, []) for copy in loaded if copy.home and copy.home.lasts]
    order = union(map(ids_of, (*lasting, *(copy.streams.get(name, ()) for copy in loaded))))
    movable = set(order).difference(*(_after_a_child(stream) for stream in lasting))
    parents = {entry.id: entry.parent for copy in loaded for entry in copy.streams.get(name, ())}
    return _parents_first(order, parents, movable)


def _parents_first(
    order: list[str], parents: dict[str | None, str | None], movable: set[str]
) -> list[str]:
    placed: dict[str, None] = {}
    for entry_id in order:
        line = [entry_id]
        movable.discard(entry_id)
        while (parent := parents[line[-1]]) and parent in movable:
            movable.remove(parent)
            line.append(parent)
        placed.update(dict.fromkeys(reversed(line)))
    return list(placed)


def _after_a_child(stream: list[Entry]) -> set[str]:
    named: set[str | None] = set()
    seen: dict[str, bool] = {}
    for entry in stream:
        if entry.id:
            seen.setdefault(entry.id, entry.id in named)
            named.add(entry.parent)
    return {entry_id for entry_id, is_late in seen.items() if is_late}


def _arrange(copies: Sequence[list[Entry]], order: list[str]) -> list[Entry]:
    """Bookkeeping stays behind the entry that it followed, in the first copy that has that."""
    runs: dict[str | None, list[Entry]] = {}
    for copy in copies:
        taken = set(runs)
        noted = {content(entry) for run in runs.values() for entry in run if not entry.id}
        after = None
        for entry in copy:
            if entry.id:
                runs.setdefault(after := entry.id, [entry])
            elif not taken or (after and after not in taken) or content(entry) not in noted:
                runs.setdefault(after, []).append(entry)
    return [entry for after in (None, *order) for entry in runs.get(after, ())]


def content(entry: Entry) -> bytes:
    """A digest that is the same for deep-equal entries: a store need not keep their bytes."""
    text = entry.text
    with suppress(*UNREADABLE):
        text = canonical_json(json.loads(text)).encode()
    return blake2b(text, digest_size=16).digest()


def branches(ref: SessionRef, loaded: Sequence[LoadedCopy]) -> list[list[LoadedCopy]]:
    """For each branch of the conversation, the copies that are part of it. The store's is first."""
    if _differ_only_by_accident(ref, loaded):
        return [list(loaded)]
    facet = HARNESSES[ref.harness].mirroring
    found: list[list[LoadedCopy]] = []
    by_priority = sorted(loaded, key=lambda copy: copy.home is None)[::-1]
    for lead in by_priority:
        if any(lead in branch for branch in found):
            continue
        branch = [lead]
        for other in by_priority:
            if other is not lead and _fits(
                facet, other, [copy for copy in loaded if copy in branch]
            ):
                branch.append(other)
        found.append([copy for copy in loaded if copy in branch])
    return found


def _differ_only_by_accident(ref: SessionRef, loaded: Sequence[LoadedCopy]) -> bool:
    """Whether all that the store lacks was on its way there, and so is nobody's other work."""
    recall, main = HARNESSES[ref.harness].recall, StreamName(ref.id)
    stored = {entry.id for copy in loaded if not copy.home for entry in copy.streams.get(main, ())}
    local = (entry for copy in loaded if copy.home for entry in copy.streams.get(main, ()))
    unstored = (entry for entry in local if entry.id and entry.id not in stored)
    return recall is not None and bool(stored) and all(map(recall.mirrors_itself, unstored))


def _fits(facet: Mirroring, copy: LoadedCopy, branch: list[LoadedCopy]) -> bool:
    joined = branch[0] if len(branch) == 1 else LoadedCopy(project="", streams=merge(branch))
    owners = {name.id for name in copy.streams}
    return all(
        facet.one_chain(copy.transcripts(owner), joined.transcripts(owner)) for owner in owners
    )


def merge_branch(branch: Sequence[LoadedCopy], loaded: Sequence[LoadedCopy]) -> Streams:
    """One branch, with its holes filled from the copies of the others."""
    trunks = [LoadedCopy(project=copy.project, home=copy.home) for copy in loaded]
    for name, stream in merge(branch).items():
        parents = {e.id: e.parent for copy in loaded for e in copy.streams.get(name, ()) if e.id}
        known, holes = set(ids_of(stream)), set()
        for entry in stream:
            parent = entry.parent
            while parent and parent not in known:
                known.add(parent)
                holes.add(parent)
                parent = parents.get(parent)
        for trunk, copy in zip(trunks, loaded, strict=True):
            theirs = copy.streams.get(name, [])
            if end := max(
                (at + 1 for at, entry in enumerate(theirs) if entry.id in holes), default=0
            ):
                trunk.streams[name] = theirs[:end]
    return merge(
        [copy if copy in branch else trunk for copy, trunk in zip(loaded, trunks, strict=True)]
    )


def adds_to(copy: LoadedCopy, streams: Streams) -> bool:
    """Whether this copy has an entry that these streams lack."""
    return any(
        difference_of(entries, streams.get(name, ())).only_ours
        for name, entries in copy.streams.items()
    )
