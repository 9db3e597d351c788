"""Transcripts are stored as the SDK stores them. Large tool results go beside them, wrapped."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from glob import escape, glob
from uuid import UUID as Uuid
from uuid import uuid5

from msgspec import Struct

from fleetui.harnesses import wire
from fleetui.harnesses.claude import layout
from fleetui.harnesses.confinement import owner_of
from fleetui.harnesses.jsonl import LineDecoder, is_object, salvage
from fleetui.harnesses.layout import SNAPSHOTS, SUBAGENTS, UUID, Place
from fleetui.harnesses.mirroring import (
    Content,
    Entry,
    File,
    Fork,
    Transcripts,
    difference_of,
    in_one_piece,
    regular_files,
)

SHARED_FILES: frozenset[str] = frozenset()

_LOCAL_ONLY, _ROUTE = "api-request", "api-request-route"
"""The SDK stores only the route, which also shows where each run began."""
_METADATA = "agent_metadata"
_METADATA_SUFFIX = ".meta.json"
_TITLE_FILE = "custom-title.json"
_SIDECARS = ("tool-results/", _TITLE_FILE)
_UUIDS = re.compile(UUID.encode())


class _ChainLink(Struct, gc=False, rename="camel"):
    """The fields of an entry that give its identity and its parent."""

    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None

    def entry(self, text: bytes) -> Entry:
        return Entry(text, self.uuid or None, self.parent_uuid or self.logical_parent_uuid)


_LINKS = LineDecoder(_ChainLink)


def transcripts(home: str, session_id: str) -> list[str]:
    found = glob(f"projects/*/{escape(session_id)}.jsonl", root_dir=home)
    return sorted(found, key=lambda path: os.path.getmtime(os.path.join(home, path)))[-1:]


def files(home: str, transcript: str) -> list[File]:
    beside = transcript.removesuffix(".jsonl")
    _, project, session_id = beside.split("/")
    found = [File(transcript, Place(project, session_id))]
    for name in regular_files(home, beside, partial(_leads_to_a_subagent, home)):
        path = f"{beside}/{name}"
        if name.startswith(_SIDECARS):
            found.append(File(path, Place(project, session_id, SNAPSHOTS + name), replaced=True))
        elif name.startswith(SUBAGENTS) and name.endswith((".jsonl", _METADATA_SUFFIX)):
            part = name.removesuffix(".jsonl").removesuffix(_METADATA_SUFFIX)
            found.append(File(path, Place(project, session_id, part), name.endswith(".json")))
    flat = _flat_subagents(os.path.join(home, "projects", project)).get(session_id, [])
    # Old versions warmed subagents up even for a session that was never used.
    for name in flat if flat and _has_entries(os.path.join(home, transcript)) else ():
        path, part = f"projects/{project}/{name}", layout.FLAT + name.removesuffix(".jsonl")
        if os.path.isfile(whole := os.path.join(home, path)) and not os.path.islink(whole):
            found.append(File(path, Place(project, session_id, part)))
    return found


def _has_entries(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except OSError:
        return False


def _leads_to_a_subagent(home: str, link: str) -> bool:
    """A fork may link to its parent's subagents. Any other link could lead to a secret."""
    if owner_of(link) is not None:  # In another user's home, no link is followed.
        return False
    target = os.path.relpath(os.path.realpath(link), os.path.realpath(home))
    place = layout.place(target.replace(_METADATA_SUFFIX, ".jsonl").split("/"))
    is_namesake = os.path.basename(link) == os.path.basename(target)
    return is_namesake and place is not None and place.part.startswith(SUBAGENTS)


def _flat_subagents(project_folder: str) -> dict[str | None, list[str]]:
    """The names of the subagents' files that lie among a project's sessions, by session."""
    try:
        names = _flat_names(project_folder, os.stat(project_folder).st_mtime_ns)
    except OSError:
        return {}
    by_session: dict[str | None, list[str]] = {}
    for name in names:
        by_session.setdefault(layout.owner(f"{project_folder}/{name}"), []).append(name)
    return by_session


@lru_cache(maxsize=256)
def _flat_names(project_folder: str, changed_at: int) -> list[str]:
    return sorted(filter(layout.is_flat_subagent, os.listdir(project_folder)))


def pack(file: File, content: bytes, position: int) -> list[Entry]:
    if file.place.part.startswith(SNAPSHOTS):
        return wire.pack(file, content, position)
    if not content.isascii():
        content = content.decode("utf-8-sig", "replace").encode()
    if file.replaced:
        metadata = [json.loads(content) | {"type": _METADATA}] if is_object(content) else []
        return [Entry(compact_json(fields)) for fields in metadata]
    entries = []
    for line in filter(None, map(bytes.strip, content.split(b"\n"))):
        whole = _LINKS.decode(line)
        for text in [line] if whole else salvage(line):
            link = whole or _LINKS.decode(text)
            if link and (link.uuid or link.type == _ROUTE or not link.type.startswith(_LOCAL_ONLY)):
                entries.append(link.entry(text))
    return entries


def parse(text: bytes) -> Entry | None:
    link = _LINKS.decode(text)
    return link.entry(text) if link else None


def folder(project: str, main: Sequence[Entry]) -> str:
    return project


def unpack(place: Place, entries: Sequence[Entry], folder: str) -> dict[str, Content]:
    beside, part = f"projects/{folder}/{place.id}", place.part
    if layout.place(f"{beside}.jsonl".split("/")) != Place(folder, place.id):
        return {}
    if not part:
        return {f"{beside}.jsonl": _lines(entries)}
    if part.startswith(SNAPSHOTS) and (name := part.removeprefix(SNAPSHOTS)).startswith(_SIDECARS):
        return {f"{beside}/{name}": wire.unwrap(entries)[1]}
    if not part.startswith(SUBAGENTS):
        return {}
    if part.startswith(layout.FLAT):
        name = part.removeprefix(layout.FLAT) + ".jsonl"
        is_its_own = entries and layout.session_named_in(entries[0].text) == place.id
        if is_its_own and layout.is_flat_subagent(name):
            return {f"projects/{folder}/{name}": _lines(entries)}
    unpacked, lines = {}, []
    for entry in entries:
        if not entry.id and (_LINKS.decode(entry.text) or _ChainLink()).type == _METADATA:
            fields = {key: value for key, value in json.loads(entry.text).items() if key != "type"}
            unpacked[f"{beside}/{part}{_METADATA_SUFFIX}"] = in_one_piece(compact_json(fields))
        else:
            lines.append(entry)
    return unpacked | {f"{beside}/{part}.jsonl": _lines(lines)}


def compact_json(fields: Mapping[str, object]) -> bytes:
    """The CLI finds some fields by searching the text, so there must be no spaces in it."""
    return json.dumps(fields, separators=(",", ":")).encode()


def _lines(entries: Sequence[Entry]) -> Content:
    return lambda: (entry.text + b"\n" for entry in entries)


def one_chain(first: Transcripts, other: Transcripts) -> bool:
    return all(_one_chain(first[part], other[part]) for part in first.keys() & other.keys())


def _one_chain(first: Sequence[Entry], other: Sequence[Entry]) -> bool:
    """Of the last entries that each copy alone has, one must descend from the other."""
    difference = difference_of(first, other)
    ours, theirs = difference.only_ours, difference.only_theirs
    if not (ours and theirs):
        return True
    parents = {entry.id: entry.parent for entry in (*first, *other) if entry.id}
    our_chain, their_chain = _last_chain(ours, parents), _last_chain(theirs, parents)
    return our_chain <= their_chain or their_chain <= our_chain


def _last_chain(ids: list[str], parents: Mapping[str, str | None]) -> set[str]:
    """The last entry that is no other's parent, and its ancestors. A late batch may follow it."""
    have_children = {parents[entry_id] for entry_id in ids}
    at: str | None = next(
        (entry_id for entry_id in reversed(ids) if entry_id not in have_children), ids[-1]
    )
    chain: set[str] = set()
    while at and at not in chain:
        chain.add(at)
        at = parents.get(at)
    return chain


def fork(files: Mapping[str, Content], fork: Fork) -> dict[str, Content]:
    """As the SDK forks: every `uuid` is new, and an inherited entry says where it came from."""
    forked = wire.fork({_apart(path, fork): content for path, content in files.items()}, fork)
    transcripts = {path: content for path, content in forked.items() if path.endswith(".jsonl")}
    ids = (entry.id for content in transcripts.values() for entry in _entries(content) if entry.id)
    renamed = {
        entry_id.encode(): str(uuid5(Uuid(fork.new_id), entry_id)).encode() for entry_id in ids
    }

    def lines(path: str) -> Iterator[bytes]:
        for entry in _entries(transcripts[path]):
            text = _UUIDS.sub(lambda found: renamed.get(found[0], found[0]), entry.text)
            if entry.id in fork.shared:
                origin = {"sessionId": fork.old_id, "messageUuid": entry.id}
                text = compact_json(json.loads(text) | {"forkedFrom": origin})
            yield text + b"\n"
        if path.endswith(f"/{fork.new_id}.jsonl"):
            title = {"type": "custom-title", "customTitle": fork.title, "sessionId": fork.new_id}
            yield compact_json(title) + b"\n"

    forked |= {path: partial(lines, path) for path in transcripts}
    return {path: content for path, content in forked.items() if not path.endswith(_TITLE_FILE)}


def _entries(content: Content) -> Iterator[Entry]:
    lines = (line for piece in content() for line in piece.split(b"\n") if line)
    return filter(None, map(parse, lines))


def _apart(path: str, fork: Fork) -> str:
    """A flat subagent's path has no id in it, so the fork's copy would replace the original."""
    folder, _, name = path.rpartition("/")
    is_flat = folder.count("/") == 1 and layout.is_flat_subagent(name)
    return f"{folder}/{fork.old_id}/{SUBAGENTS}{name}" if is_flat else path
