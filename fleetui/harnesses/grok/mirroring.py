"""`updates.jsonl` is stored line by line, and the other files of its folder as snapshots."""

import os
from collections.abc import Sequence
from glob import escape, glob

from fleetui.harnesses import wire
from fleetui.harnesses.grok import layout
from fleetui.harnesses.layout import SNAPSHOTS, Place
from fleetui.harnesses.mirroring import Content, Entry, File, regular_files

SHARED_FILES: frozenset[str] = frozenset()

pack, parse, one_chain, fork = wire.pack, wire.parse, wire.one_chain, wire.fork

_UPDATES = "updates.jsonl"
_GROUP_CWD = ".cwd"
"""In a group whose name is too short for its cwd, the file that spells it out."""
_SCRATCH = (".lock", ".tmp", ".corrupt")
_COMMAND_LOGS = "terminal/"


def transcripts(home: str, session_id: str) -> list[str]:
    found, wanted = dict[str, str](), [session_id]
    while wanted:
        current = wanted.pop()
        paths = glob(f"sessions/*/{escape(current)}/{_UPDATES}", root_dir=home)
        if paths and current not in found:
            found[current] = max(paths, key=lambda path: os.path.getmtime(os.path.join(home, path)))
            wanted += glob(
                "*", root_dir=os.path.join(home, os.path.dirname(found[current]), "subagents")
            )
    return list(found.values())


def files(home: str, transcript: str) -> list[File]:
    beside = "/".join(transcript.split("/")[:3])
    transcript = f"{beside}/{_UPDATES}"
    place = layout.place(transcript.split("/"))
    assert place is not None
    paths = {
        name: f"{beside}/{name}"
        for name in regular_files(home, beside)
        if name != _UPDATES and not name.endswith(_SCRATCH) and not name.startswith(_COMMAND_LOGS)
    }
    if os.path.isfile(os.path.join(home, cwd := f"{os.path.dirname(beside)}/{_GROUP_CWD}")):
        paths[_GROUP_CWD] = cwd
    return [File(transcript, place)] + [
        File(path, Place(place.project, place.id, SNAPSHOTS + name), replaced=True)
        for name, path in paths.items()
    ]


def folder(project: str, main: Sequence[Entry]) -> str:
    return _group(wire.unwrap(main[:1])[0])


def _group(path: str) -> str:
    return path.removeprefix("sessions/").partition("/")[0]


def unpack(place: Place, entries: Sequence[Entry], folder: str) -> dict[str, Content]:
    name = place.part.removeprefix(SNAPSHOTS) if place.part else _UPDATES
    if "/" in folder + place.id or name == place.part or (place.part and name == _UPDATES):
        return {}
    path, content = wire.unwrap(entries)
    if name == _GROUP_CWD:
        return {f"sessions/{folder}/{name}": content} if _group(path) == folder else {}
    return {f"sessions/{folder}/{place.id}/{name}": content}
