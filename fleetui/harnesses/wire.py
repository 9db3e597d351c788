"""How files that the SDK does not mirror are held in a store. docs/repair.md has the format."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.mirroring import Content, Entry, File, Fork, Transcripts, difference_of

LINE = "fleetui.line.v1"
SNAPSHOT = "fleetui.file.v1"


class Wrapped(Struct, omit_defaults=True):
    """A line of a transcript, or the whole of a file that gets replaced, byte for byte."""

    type: str = ""
    uuid: str | None = None
    """A line's identity, from `jsonl.numbered_lines`. Of a file's snapshots, the last counts."""
    path: str | None = None
    """Where in a home the file belongs. On a first line and on every snapshot."""
    text: str | None = None
    """The bytes, if they are UTF-8. A line has its end, and any blank lines before it."""
    base64: bytes | None = None

    @property
    def content(self) -> bytes:
        return self.text.encode() if self.text is not None else self.base64 or b""


_WRAPPED = LineDecoder(Wrapped)


def pack(file: File, content: bytes, position: int) -> list[Entry]:
    if file.replaced:
        return [_wrap(Wrapped(SNAPSHOT, path=file.path), content)]
    entries, start = list[Entry](), 0
    for line, line_id in zip(*numbered_lines(content, position), strict=True):
        end = content.find(b"\n", content.find(line, start) + len(line)) + 1 or len(content)
        wrapped = Wrapped(LINE, line_id, None if position or entries else file.path)
        entries.append(_wrap(wrapped, content[start:end].removesuffix(b"\n") + b"\n"))
        start = end
    return entries


def _wrap(wrapped: Wrapped, content: bytes) -> Entry:
    try:
        wrapped.text = content.decode()
    except UnicodeDecodeError:
        wrapped.base64 = content
    return Entry(msgspec.json.encode(wrapped), wrapped.uuid)


def parse(text: bytes) -> Entry | None:
    wrapped = _WRAPPED.decode(text)
    return Entry(text, wrapped.uuid) if wrapped and wrapped.type in (LINE, SNAPSHOT) else None


def unwrap(entries: Sequence[Entry]) -> tuple[str, Content]:
    """The path and the bytes of the file that these entries make up. Neither is to be trusted."""
    snapshots = (entry for entry in reversed(entries) if _unwrapped(entry).type == SNAPSHOT)
    pieces = [last] if (last := next(snapshots, None)) else entries
    path = _unwrapped(pieces[0]).path if pieces else None
    return path or "", lambda: (_unwrapped(entry).content for entry in pieces)


def _unwrapped(entry: Entry) -> Wrapped:
    return _WRAPPED.decode(entry.text) or Wrapped()


def one_chain(first: Transcripts, other: Transcripts) -> bool:
    """Copies have branched if each has lines of its own, at one position or in different files."""
    ours, theirs = _positions(first, other), _positions(other, first)
    in_one_file = len({part for part, _ in ours | theirs}) == 1
    return not (ours and theirs) or (in_one_file and ours.isdisjoint(theirs))


def _positions(first: Transcripts, other: Transcripts) -> set[tuple[str, str]]:
    return {
        (part, line_id.partition("-")[0])
        for part, lines in first.items()
        for line_id in difference_of(lines, other.get(part, ())).only_ours
    }


def fork(files: Mapping[str, Content], fork: Fork) -> dict[str, Content]:
    """Ids are of one length, so the byte offsets by which files refer to each other still hold."""
    old, new = fork.old_id, fork.new_id

    def renamed(content: Content) -> Iterator[bytes]:
        return (piece.replace(old.encode(), new.encode()) for piece in content())

    return {path.replace(old, new): partial(renamed, content) for path, content in files.items()}
