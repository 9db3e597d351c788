"""Each copy laid along the conversation, what only one side holds, and what would be forgotten."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple, get_args

from msgspec import Struct, field, structs

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.model import labels
from fleetui.model.change import Keep
from fleetui.model.difference import Difference, union
from fleetui.model.message import Message
from fleetui.model.session import SessionRef
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.verdicts.compare import CopyKind

MESSAGES_READ = 60
_CHARACTERS_QUOTED = 2_000
IdsByKind = dict[CopyKind, list[str]]


class CopyCoverage(Struct):
    """How much of the conversation one kind of copy holds."""

    kind: CopyKind = field(name="keeping")
    entries: int
    holes: list[tuple[int, int]] = []
    """Where each run of entries that it lacks starts and ends."""
    off_chain: list[tuple[int, int]] = []
    """Likewise for those that it holds, and that a resume would forget all the same."""


class CopyMap(Struct):
    """What the Copies pane draws. It crosses ssh, where its fields keep their first names."""

    length: int = 0
    """The entries of all the copies together: the main transcript's, then each subagent's."""
    copies: list[CopyCoverage] = field(default_factory=list, name="strands")
    only: dict[Keep, list[Message]] = {}
    """The first messages that are on one side and not the other."""
    forgotten: list[Message] = []
    """The prompt and the last reply of the first turns that a resume would forget."""


class CopyMapInput(NamedTuple):
    """What a map is made from. It is taken on the engine's thread, and then used on any."""

    transcripts: SessionTranscripts
    streams: dict[str, IdsByKind]
    vanished: dict[str, list[str]]
    forgotten: set[str]
    """The main transcript's entries in the turns that a resume would forget."""


def copy_map(context: Context, identities: CopyMapInput, read: bool) -> CopyMap:
    """`read` is whether to fetch what only one side holds."""
    transcripts, streams, vanished, forgotten = identities
    kinds = [kind for kind in get_args(CopyKind) if any(kind in held for held in streams.values())]
    found = CopyMap(0, [CopyCoverage(kind, 0) for kind in kinds], {"local": [], "store": []})
    for name, held in streams.items():
        whole = union([*held.values(), vanished.get(name, ())])
        for coverage in found.copies:
            _extend(coverage, whole, set(held.get(coverage.kind, ())), forgotten, found.length)
        found.length += len(whole)
        local = (entry for kind, ids in held.items() if kind != "store" for entry in ids)
        difference = Difference(local, held.get("store", ()))
        sides: dict[Keep, list[str]] = {
            "local": difference.only_ours,
            "store": difference.only_theirs,
        }
        for side, ids in sides.items():
            if read and ids and (room := MESSAGES_READ - len(found.only[side])):
                found.only[side] += transcripts.messages_of(context, ids, name, room)
    if read and forgotten:
        turns = transcripts.turns_of(context, forgotten)
        said = [message for turn in turns for message in turn][:MESSAGES_READ]
        found.forgotten = [
            structs.replace(message, text=message.text[:_CHARACTERS_QUOTED]) for message in said
        ]
    return found


def identities_of(ref: SessionRef, table: SessionTable) -> CopyMapInput:
    """Leaves out what no copy needs: abandoned requests, and entries that a join wrote again."""
    vanished, copies = table.state.mirror_state(ref).vanished, table.copies(ref)
    row, facet = table.sessions.get(ref), HARNESSES[ref.harness].recall
    compared = copies.compare(table.ledger, vanished) if facet and copies.stored else None
    recall = compared.recall if compared else None
    versions = copies.streams(table.ledger, vanished)
    unneeded = set(recall.abandoned if recall else ())
    if unneeded and compared and not compared.missing_in_store:  # Their subagents go with them.
        versions = {
            name: stream
            for name, stream in versions.items()
            if stream.stored or not name.startswith(SUBAGENTS)
        }
    streams: dict[str, IdsByKind] = {}
    for name, stream in versions.items():
        held = streams[name] = {}
        for version in (*stream.local, *stream.stored):
            if facet and version.facts.joins:
                unneeded |= facet.copies(version.ledger())
            ids = [entry for entry in version.ledger().ids if entry not in unneeded]
            held[version.kind] = union([held[version.kind], ids]) if version.kind in held else ids
    forgotten = recall.forgotten_entries if recall and row and labels.would_forget(row) else ()
    return CopyMapInput(SessionTranscripts.of(table, ref), streams, vanished, set(forgotten))


def _extend(
    coverage: CopyCoverage, whole: list[str], held: set[str], forgotten: set[str], start: int
) -> None:
    coverage.entries += len(held)
    coverage.holes += _runs(whole, lambda entry: entry not in held, start)
    if coverage.kind == "store" and (off_chain := held & forgotten):
        coverage.off_chain += _runs(whole, off_chain.__contains__, start)


def _runs(whole: list[str], counts: Callable[[str], bool], start: int) -> Iterator[tuple[int, int]]:
    for is_counted, run in groupby(whole, counts):
        end = start + len(list(run))
        if is_counted:
            yield start, end
        start = end
