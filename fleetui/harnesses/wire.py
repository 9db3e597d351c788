"""How files that the SDK does not mirror are held in a store. docs/stores.md has the format."""

from msgspec import Struct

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
