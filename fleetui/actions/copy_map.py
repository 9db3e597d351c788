"""Each copy of a conversation laid along the whole of it, and what only one side holds."""

from itertools import groupby
from typing import NamedTuple, get_args

from msgspec import Struct

from fleetui.model.change import Keep
from fleetui.model.message import Message
from fleetui.model.session import SessionRef
from fleetui.sessions.table import Survey
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.verdicts.compare import Keeping, union

MESSAGES_READ = 60
Held = dict[Keeping, list[str]]


class Strand(Struct):
    keeping: Keeping
    entries: int
    holes: list[tuple[int, int]] = []
    """Where each run of entries that it lacks starts and ends."""


class CopyMap(Struct):
    length: int = 0
    """The entries of all the copies together: the main transcript's, then each subagent's."""
    strands: list[Strand] = []
    only: dict[Keep, list[Message]] = {}
    """The first messages that are on one side and not the other."""


class Identities(NamedTuple):
    """What a map is made from. It is taken on the survey's thread, and then used on any."""

    shelf: SessionTranscripts
    streams: dict[str, Held]
    vanished: dict[str, list[str]]


def copy_map(context: Context, identities: Identities, read: bool) -> CopyMap:
    """`read` is whether to fetch what only one side holds."""
    shelf, streams, vanished = identities
    keepings = [one for one in get_args(Keeping) if any(one in held for held in streams.values())]
    found = CopyMap(0, [Strand(keeping, 0) for keeping in keepings], {"local": [], "store": []})
    for name, held in streams.items():
        whole = union([*held.values(), vanished.get(name, ())])
        for strand in found.strands:
            _extend(strand, whole, set(held.get(strand.keeping, ())), found.length)
        found.length += len(whole)
        stored = set(held.get("store", ()))
        local = {entry for keeping, ids in held.items() if keeping != "store" for entry in ids}
        sides: dict[Keep, set[str]] = {"local": local - stored, "store": stored - local}
        for side, ids in sides.items():
            if read and ids and (room := MESSAGES_READ - len(found.only[side])):
                found.only[side] += shelf.messages_of(context, ids, name, room)
    return found


def identities_of(ref: SessionRef, survey: Survey) -> Identities:
    note = survey.memory.notes.get(ref)
    vanished = note.vanished if note else {}
    streams: dict[str, Held] = {}
    for name, stream in survey.copies(ref).streams(survey.ledger, vanished).items():
        held = streams[name] = {}
        for version in (*stream.local, *stream.stored):
            ids, earlier = version.ledger().ids, held.get(version.keeping)
            held[version.keeping] = union([earlier, ids]) if earlier else list(ids)
    return Identities(SessionTranscripts.of(survey, ref), streams, vanished)


def _extend(strand: Strand, whole: list[str], held: set[str], start: int) -> None:
    strand.entries += len(held)
    for is_held, run in groupby(whole, held.__contains__):
        end = start + len(list(run))
        if not is_held:
            strand.holes.append((start, end))
        start = end
