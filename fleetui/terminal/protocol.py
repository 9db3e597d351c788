"""What a keeper and its clients say to each other, and where a run keeps its terminal's files.

A keeper and its client may be of different releases. So a tag or a file's name never changes, a
new field has a default, and `COUNT_FORMAT` grows only at its end. A client skips a message that it
does not know, and a keeper answers one with `NotUnderstood`. `Run.keeper_format` says beforehand
which keeper a run has.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct as Packing
from typing import get_args

import msgspec
from msgspec import Struct

from fleetui.terminal.screen import Screen, Size

SOCKET, OUTPUT_COUNT = "socket", "output"
COUNT_FORMAT = Packing("qq")
"""The pid of the process that leads the terminal, and the bytes written to it so far."""
_LENGTH = Packing("!I")
_ADDRESS_LIMIT = 100


class GetScreen(Struct, tag="Look"):
    """Answered by a `ScreenState`, and with `follow` by another at each change."""

    follow: bool = False


class Attach(Struct, tag=True):
    """Answered by a `Redraw`, and then by the program's output as `Data`."""

    size: Size
    hint: str = ""
    """Shown in a corner at first."""


class Resize(Struct, tag=True):
    """The attached terminal has changed size or, with none attached, a pane that shows it."""

    size: Size


class Data(Struct, tag=True):
    """Keys on the way in, output on the way out."""

    data: bytes


class Redraw(Struct, tag=True):
    """The modes and the screen so far, for a terminal that has none of the program's modes set."""

    data: bytes


class ScreenState(Struct, tag="Picture"):
    """The screen, and the modes that decide how keys must be sent."""

    screen: Screen
    bracketed_paste: bool = False
    application_arrows: bool = False


class Goodbye(Struct, tag=True):
    """The keeper has nothing more for this client."""

    reason: str


class NotUnderstood(Struct, tag=True):
    """A keeper's answer to a message that it could not read."""

    request: str


class UnreadableMessage(Struct):
    """Stands in for a received message of another release, by its tag. It is never sent."""

    type: str


KeeperMessage = GetScreen | Attach | Resize | Data | Redraw | ScreenState | Goodbye | NotUnderstood
KNOWN_TAGS = frozenset(kind.__struct_config__.tag for kind in get_args(KeeperMessage))
_decode = msgspec.msgpack.Decoder(KeeperMessage).decode


def frame(message: KeeperMessage) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(body)) + body


class Frames:
    """Cuts the bytes from a socket into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[KeeperMessage | UnreadableMessage]:
        """Raises `msgspec.DecodeError` for bytes that are no message of any release."""
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                return
            body = self._buffer[_LENGTH.size : end]
            del self._buffer[:end]
            try:
                yield _decode(body)
            except msgspec.ValidationError:
                yield msgspec.msgpack.decode(body, type=UnreadableMessage)


def listen(folder: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _address(folder) as address:
        listener.bind(address)
        os.chmod(address, 0o600)
    listener.listen(64)
    return listener


def connect(folder: str, timeout: float) -> socket.socket | None:
    """None if no keeper is there."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with _address(folder) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


@contextmanager
def _address(folder: str) -> Iterator[str]:
    """A socket's address is short, so a deep folder is reached through a short-lived link."""
    path = os.path.join(folder, SOCKET)
    if len(os.fsencode(path)) <= _ADDRESS_LIMIT:
        yield path
        return
    shortcut = f"/tmp/fleetui-{os.urandom(12).hex()}"
    os.symlink(folder, shortcut)
    try:
        yield os.path.join(shortcut, SOCKET)
    finally:
        os.unlink(shortcut)
