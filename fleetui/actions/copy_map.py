"""Each copy of a conversation laid along the whole of it, and what only one side holds."""

from itertools import groupby
from typing import NamedTuple, get_args

from msgspec import Struct, field

from fleetui.model.change import Keep
from fleetui.model.difference import Difference, union
from fleetui.model.message import Message
from fleetui.model.session import SessionRef
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.verdicts.compare import CopyKind

MESSAGES_READ = 60
IdsByKind = dict[CopyKind, list[str]]


class CopyCoverage(Struct):
    """How much of the conversation one kind of copy holds."""

    kind: CopyKind = field(name="keeping")
    entries: int
    holes: list[tuple[int, int]] = []
    """Where each run of entries that it lacks starts and ends."""


class CopyMap(Struct):
    """What the Copies pane draws. It crosses ssh, where its fields keep their first names."""

    length: int = 0
    """The entries of all the copies together: the main transcript's, then each subagent's."""
    copies: list[CopyCoverage] = field(default_factory=list, name="strands")
    only: dict[Keep, list[Message]] = {}
    """The first messages that are on one side and not the other."""


class CopyMapInput(NamedTuple):
    """What a map is made from. It is taken on the engine's thread, and then used on any."""

    transcripts: SessionTranscripts
    streams: dict[str, IdsByKind]
    vanished: dict[str, list[str]]


def copy_map(context: Context, identities: CopyMapInput, read: bool) -> CopyMap:
    """`read` is whether to fetch what only one side holds."""
    transcripts, streams, vanished = identities
    kinds = [kind for kind in get_args(CopyKind) if any(kind in held for held in streams.values())]
    found = CopyMap(0, [CopyCoverage(kind, 0) for kind in kinds], {"local": [], "store": []})
    for name, held in streams.items():
        whole = union([*held.values(), vanished.get(name, ())])
        for coverage in found.copies:
            _extend(coverage, whole, set(held.get(coverage.kind, ())), found.length)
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
    return found


def identities_of(ref: SessionRef, table: SessionTable) -> CopyMapInput:
    vanished = table.state.mirror_state(ref).vanished
    streams: dict[str, IdsByKind] = {}
    for name, stream in table.copies(ref).streams(table.ledger, vanished).items():
        held = streams[name] = {}
        for version in (*stream.local, *stream.stored):
            ids, earlier = version.ledger().ids, held.get(version.kind)
            held[version.kind] = union([earlier, ids]) if earlier else list(ids)
    return CopyMapInput(SessionTranscripts.of(table, ref), streams, vanished)


def _extend(coverage: CopyCoverage, whole: list[str], held: set[str], start: int) -> None:
    coverage.entries += len(held)
    for is_held, run in groupby(whole, held.__contains__):
        end = start + len(list(run))
        if not is_held:
            coverage.holes.append((start, end))
        start = end
