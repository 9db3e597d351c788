"""Rollouts are stored line by line, and a session's title as a snapshot of its line in the list."""

import os
from collections.abc import Sequence
from functools import lru_cache
from glob import escape, glob

from msgspec import Struct

from fleetui.harnesses import wire
from fleetui.harnesses.codex import layout
from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.harnesses.layout import SNAPSHOTS, Place
from fleetui.harnesses.mirroring import Content, Entry, File, in_one_piece

SHARED_FILES = frozenset({layout.TITLES_FILE})

parse, one_chain, fork = wire.parse, wire.one_chain, wire.fork

_TITLE = SNAPSHOTS + layout.TITLES_FILE


class _TitleOwner(Struct):
    """The session that a line of the list of titles is about."""

    id: str | None = None


_TITLE_OWNERS = LineDecoder(_TitleOwner)


def transcripts(home: str, session_id: str) -> list[str]:
    paths = glob("sessions/*/*/*/rollout-*", root_dir=home)
    paths += glob(f"sessions/rollout-*{escape(session_id)}*", root_dir=home)  # The first layout.
    paths += glob(f"archived_sessions/rollout-*{escape(session_id)}*", root_dir=home)
    own = [path for path in paths if session_id in path and _owner(path) == session_id]
    # A subagent starts after its parent. Names hold local time, so only the day is compared.
    first_day = min((os.path.basename(path)[:18] for path in own), default="~")
    later = [path for path in paths if os.path.basename(path) >= first_day and path not in own]
    parents = {path: _parent(os.path.join(home, path)) for path in later if _owner(path)}
    family = own
    while children := [path for path in parents if parents[path] in set(map(_owner, family))]:
        family += children
        parents = {path: parent for path, parent in parents.items() if path not in children}
    return [path for path in family if not (path.endswith(".zst") and path[:-4] in family)]


def _owner(path: str) -> str:
    place = layout.place(path.split("/"))
    return place.id if place else ""


def _parent(path: str) -> str | None:
    try:
        return _named_parent(path) if os.path.isfile(path) else None
    except (OSError, EOFError):
        return None


@lru_cache(maxsize=20_000)
def _named_parent(path: str) -> str | None:
    with open(path, "rb", opener=confined_open) as file:
        first = file.readline(layout.FIRST_LINE_LIMIT)
    if not first.endswith(b"\n"):
        raise EOFError  # The line is still being written. Raising keeps it out of the cache.
    meta = layout.session_meta(first)
    return meta.parent if meta else None


def files(home: str, transcript: str) -> list[File]:
    place = layout.place(transcript.split("/"))
    assert place is not None
    found = [File(transcript, place)]
    if not place.part and os.path.isfile(os.path.join(home, layout.TITLES_FILE)):
        found.append(File(layout.TITLES_FILE, Place(place.project, place.id, _TITLE), True))
    return found


def pack(file: File, content: bytes, position: int) -> list[Entry]:
    if file.replaced:
        title = _title_line(content, file.place.id)
        return wire.pack(file, title, position) if title else []
    return wire.pack(File(file.path.removesuffix(".zst"), file.place), content, position)


def _title_line(titles: bytes, session_id: str) -> bytes:
    wanted = session_id.encode()
    for line in reversed([line for line in titles.split(b"\n") if wanted in line]):
        if (_TITLE_OWNERS.decode(line) or _TitleOwner()).id == session_id:
            return line + b"\n"
    return b""


def folder(project: str, main: Sequence[Entry]) -> str:
    return ""


def unpack(place: Place, entries: Sequence[Entry], folder: str) -> dict[str, Content]:
    path, content = wire.unwrap(entries)
    if place.part == _TITLE:
        return {layout.TITLES_FILE: in_one_piece(_title_line(b"".join(content()), place.id))}
    return {path: content} if layout.place(path.split("/")) == place else {}
