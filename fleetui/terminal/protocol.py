"""What a keeper and its clients say to each other, and where a run keeps its terminal's files."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct as Packing

import msgspec
from msgspec import Struct

from fleetui.terminal.screen import Screen, Size

SOCKET, LAST_SCREEN, OUTPUT_COUNT = "socket", "screen.json", "output"
COUNT_FORMAT = Packing("qq")
"""The pid of the process that leads the terminal, and the bytes written to it so far."""
_LENGTH = Packing("!I")
_ADDRESS_LIMIT = 100


class Look(Struct, tag=True):
    """Answered by a `Picture`, and with `follow` by another at each change."""

    follow: bool = False


class Attach(Struct, tag=True):
    """Answered by a `Redraw`, and then by the program's output as `Data`."""

    size: Size
    hint: str = ""
    """Shown in a corner at first."""


class Resize(Struct, tag=True):
    size: Size


class Data(Struct, tag=True):
    """Keys on the way in, output on the way out."""

    data: bytes


class Redraw(Struct, tag=True):
    """The modes and the screen so far, for a terminal that has none of the program's modes set."""

    data: bytes


class Picture(Struct, tag=True):
    screen: Screen
    bracketed_paste: bool = False
    application_arrows: bool = False


class Goodbye(Struct, tag=True):
    reason: str


Message = Look | Attach | Resize | Data | Redraw | Picture | Goodbye
_decode = msgspec.msgpack.Decoder(Message).decode


def frame(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(body)) + body


class Frames:
    """Cuts the bytes from a socket into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Message]:
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                return
            body = self._buffer[_LENGTH.size : end]
            del self._buffer[:end]
            yield _decode(body)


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
