"""Joining the copies of a session into one, and telling when they are branches instead. Pure."""

import json
from collections.abc import Sequence

from fleetui.harnesses.jsonl import UNREADABLE
from fleetui.harnesses.mirroring import Entry, Mirroring
from fleetui.mirror.transfer.loaded_copies import Holding, Name, Streams, identities, ids_of
from fleetui.verdicts.compare import union


def merge(holdings: Sequence[Holding]) -> Streams:
    """Every entry once. Local copies come first, the least recently written first."""
    merged: Streams = {}
    fullest_first: dict[str, list[Holding]] = {}
    for name in sorted({name for holding in holdings for name in holding.streams}):
        if name.id not in fullest_first:
            fullest_first[name.id] = _fullest_first(holdings, name.id)
        copies = [one.streams[name] for one in fullest_first[name.id] if name in one.streams]
        if name.is_snapshot:
            merged[name] = copies[0][-1:]
        else:
            merged[name] = _arrange(copies, _order(holdings, name))
    return merged


def _fullest_first(holdings: Sequence[Holding], owner: str) -> list[Holding]:
    def rank(holding: Holding) -> tuple[int, bool]:
        count = sum(len(ids_of(entries)) for entries in holding.transcripts(owner).values())
        return count, holding.home is not None

    return sorted(holdings, key=rank)[::-1]


def _order(holdings: Sequence[Holding], name: Name) -> list[str]:
    """A batch that came late goes back before the entries that descend from it.

    A temporary copy may have inherited the store's disorder. A lasting one is as it was written.
    """
    lasting = [one.streams.get(name, []) for one in holdings if one.home and one.home.lasts]
    order = union(map(ids_of, (*lasting, *(one.streams.get(name, ()) for one in holdings))))
    movable = set(order).difference(*(_after_a_child(stream) for stream in lasting))
    parents = {one.id: one.parent for holding in holdings for one in holding.streams.get(name, ())}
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
        noted = {content(one) for run in runs.values() for one in run if not one.id}
        after = None
        for entry in copy:
            if entry.id:
                runs.setdefault(after := entry.id, [entry])
            elif not taken or (after and after not in taken) or content(entry) not in noted:
                runs.setdefault(after, []).append(entry)
    return [entry for after in (None, *order) for entry in runs.get(after, ())]


def content(entry: Entry) -> str:
    """The same for entries that are deep-equal: a store need not keep their bytes."""
    try:
        return json.dumps(json.loads(entry.text), sort_keys=True)
    except UNREADABLE:
        return repr(entry.text)


def branches(facet: Mirroring, holdings: Sequence[Holding]) -> list[list[Holding]]:
    """For each branch of the conversation, the copies that are part of it. The store's is first."""
    found: list[list[Holding]] = []
    by_priority = sorted(holdings, key=lambda holding: holding.home is None)[::-1]
    for lead in by_priority:
        if any(lead in branch for branch in found):
            continue
        branch = [lead]
        for other in by_priority:
            if other is not lead and _fits(
                facet, other, [one for one in holdings if one in branch]
            ):
                branch.append(other)
        found.append([one for one in holdings if one in branch])
    return found


def _fits(facet: Mirroring, holding: Holding, branch: list[Holding]) -> bool:
    joined = branch[0] if len(branch) == 1 else Holding(project="", streams=merge(branch))
    owners = {name.id for name in holding.streams}
    return all(facet.one_chain(holding.transcripts(one), joined.transcripts(one)) for one in owners)


def merge_branch(branch: Sequence[Holding], holdings: Sequence[Holding]) -> Streams:
    """One branch, with its holes filled from the copies of the others."""
    trunks = [Holding(project=one.project, home=one.home) for one in holdings]
    for name, stream in merge(branch).items():
        parents = {e.id: e.parent for one in holdings for e in one.streams.get(name, ()) if e.id}
        known, holes = set(ids_of(stream)), set()
        for entry in stream:
            parent = entry.parent
            while parent and parent not in known:
                known.add(parent)
                holes.add(parent)
                parent = parents.get(parent)
        for trunk, holding in zip(trunks, holdings, strict=True):
            theirs = holding.streams.get(name, [])
            if end := max((at + 1 for at, one in enumerate(theirs) if one.id in holes), default=0):
                trunk.streams[name] = theirs[:end]
    return merge(
        [one if one in branch else trunk for one, trunk in zip(holdings, trunks, strict=True)]
    )


def adds_to(holding: Holding, streams: Streams) -> bool:
    return not identities(holding.streams) <= identities(streams)
