"""Making one branch the conversation, in a transcript from which the other cannot be removed."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from uuid import uuid4

import msgspec

from fleetui.harnesses.claude.entries import JOIN, JoinRecord
from fleetui.harnesses.claude.loader import Loader, loaders
from fleetui.harnesses.claude.mirroring import compact_json
from fleetui.harnesses.claude.rejoining import as_appends, ledger_of, shows_as_much
from fleetui.harnesses.jsonl import canonical_json
from fleetui.harnesses.mirroring import Entry
from fleetui.model.errors import Refused

_INHERITED = ("sessionId", "cwd", "version", "entrypoint", "isSidechain")


def choose_by_appending(held: Sequence[Entry], wanted: Sequence[Entry]) -> list[Entry]:
    """The other branch stays, as turns that were left on purpose do after a rewind."""
    theirs, ours = _loaded(held), _loaded(wanted)
    left = _answers(theirs) - _answers(ours)
    record = JoinRecord(time.time(), True, [*filter(None, [theirs.tip()])], sorted(left))
    # A resume goes on to the end of a branch, so a shorter one needs an end of its own.
    ended = [*wanted, *_new_end(wanted, ours.tip())] if ours.tip() in theirs.positions else wanted
    added = [
        *_bookkeeping(held, wanted),
        *as_appends(held, ended),
        Entry(msgspec.json.encode({"type": JOIN, "join": record})),
    ]
    if not shows_as_much([*held, *added], wanted):
        raise Refused("the store's branch can be neither removed nor left behind")
    return added


def _loaded(entries: Sequence[Entry]) -> Loader:
    return loaders(ledger_of(entries))[0].finish()


def _answers(loader: Loader) -> set[str]:
    return {answer.name for answer in loader.answers.values() if answer.name}


def _new_end(wanted: Sequence[Entry], tip: str | None) -> list[Entry]:
    """A notice, which the model is not shown, and the entry that names it as the leaf."""
    last = json.loads(next(entry.text for entry in wanted if entry.id == tip))
    fields = {name: last[name] for name in _INHERITED if name in last} | {
        "type": "system",
        "subtype": "informational",
        "level": "info",
        "content": "The later turns were moved to a fork.",
        "uuid": (uuid := str(uuid4())),
        "parentUuid": tip,
        "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }
    leaf = {"type": "last-prompt", "sessionId": last.get("sessionId"), "leafUuid": uuid}
    return [Entry(compact_json(fields), uuid, tip), Entry(compact_json(leaf))]


def _bookkeeping(held: Sequence[Entry], wanted: Sequence[Entry]) -> list[Entry]:
    """Such as a title. The join names the leaf, so no older name goes along."""
    there = {_content(entry) for entry in held if not entry.id}
    own = (entry for entry in wanted if not entry.id and "leafUuid" not in json.loads(entry.text))
    return [entry for entry in own if _content(entry) not in there]


def _content(entry: Entry) -> str:
    return canonical_json(json.loads(entry.text))
