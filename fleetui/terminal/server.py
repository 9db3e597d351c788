"""Serving a program's terminal from its run's folder: a socket, a count and a last screen."""

import os
import time
from contextlib import suppress

import msgspec

from fleetui import log
from fleetui.files import write_atomically
from fleetui.state.runs import LAST_SCREEN
from fleetui.terminal import protocol
from fleetui.terminal.loop import Channel, Loop
from fleetui.terminal.program import Program
from fleetui.terminal.protocol import (
    Attach,
    Data,
    GetScreen,
    Goodbye,
    KeeperMessage,
    Redraw,
    Resize,
)
from fleetui.terminal.screen import Screen

_LAG_LIMIT = 256 * 1024
_GOODBYE_WAIT = 1
_HINT_FROM, _HINT_UNTIL = 0.3, 3.0
"""Seconds after an attach. The hint waits for the program to repaint at the new size."""


class Server:
    """The keeper's end of the socket, and the writer of the run's terminal files."""

    def __init__(self, loop: Loop, program: Program, folder: str) -> None:
        self.loop, self.program = loop, program
        self.clients: set[Client] = set()
        self.attached: Client | None = None
        self._folder = folder
        self._count = os.open(self._path(protocol.OUTPUT_COUNT), os.O_CREAT | os.O_WRONLY, 0o600)
        self._listener = protocol.listen(folder)
        self._listener.setblocking(False)
        loop.when_readable(self._listener.fileno(), self._accept)
        program.on_frame.append(self._publish)
        self._publish()

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _accept(self) -> None:
        # The client may have given up already.
        with log.tolerating("accepting a terminal's client", OSError), suppress(BlockingIOError):
            self.clients.add(Client(self, self._listener.accept()[0].detach()))

    def _publish(self) -> None:
        count = protocol.COUNT_FORMAT.pack(self.program.process.pid, self.program.output_count)
        with log.tolerating("counting a run's output", OSError):
            os.pwrite(self._count, count, 0)
        for client in self.clients:
            client.update()

    def attach(self, client: "Client | None") -> None:
        """One at a time: two terminals would both answer every question."""
        self.attached, self.program.relay = client, client.relay if client else None

    def close(self, last: Screen, reason: str) -> None:
        """Leave the last screen where the socket was, and tell the clients."""
        with log.tolerating("saving a run's last screen", OSError):
            write_atomically(self._path(LAST_SCREEN), [msgspec.json.encode(last)])
        for name in (protocol.SOCKET, protocol.OUTPUT_COUNT):
            with suppress(OSError):  # One that is left behind misleads nobody.
                os.unlink(self._path(name))
        self.loop.selector.unregister(self._listener.fileno())
        self._listener.close()
        for client in self.clients:
            client.tell(Goodbye(reason))
        deadline = time.monotonic() + _GOODBYE_WAIT
        while any(client.channel.unsent for client in self.clients) and time.monotonic() < deadline:
            self.loop.turn(_GOODBYE_WAIT)
        for client in list(self.clients):
            client.close()


class Client:
    """One connection. A slow one misses screens or output, and never holds up the program."""

    def __init__(self, server: Server, descriptor: int) -> None:
        self._server, self._program = server, server.program
        self._frames = protocol.Frames()
        self._followed: Screen | None = None
        self.channel = Channel(server.loop, descriptor, self._receive)

    def tell(self, message: KeeperMessage) -> None:
        self.channel.write(protocol.frame(message))

    def close(self) -> None:
        self.channel.stop()
        os.close(self.channel.descriptor)
        self._server.clients.discard(self)
        if self._server.attached is self:
            self._server.attach(None)

    def _receive(self, data: bytes) -> None:
        try:
            for message in self._frames.feed(data):
                self._obey(message)
        except msgspec.DecodeError:
            data = b""
        if not data:
            self.close()

    def _obey(self, message: KeeperMessage | protocol.UnreadableMessage) -> None:
        match message:
            case Data(keys):
                self._program.type(keys)
            case GetScreen(follow):
                screen = self._program.emulator.screen()
                self._followed = screen if follow else None
                self._show(screen)
            case Attach(size, hint):
                if self._server.attached:
                    self._server.attached.tell(Goodbye("another terminal has attached"))
                self._server.attach(self)
                self._program.resize(size)
                self._start_over()
                self._server.loop.later(_HINT_FROM, lambda: self._label(hint))
                self._server.loop.later(_HINT_UNTIL, self._label)
            case Resize(size) if self._server.attached in (self, None):
                self._program.resize(size)
            case protocol.UnreadableMessage(tag):
                self.tell(protocol.NotUnderstood(tag))

    def _show(self, screen: Screen) -> None:
        self.tell(self._program.emulator.with_modes(screen))

    def update(self) -> None:
        if self._followed is None:
            return
        if self.channel.unsent:
            self.channel.when_drained = self.update
        elif (screen := self._program.emulator.screen(current=False)) != self._followed:
            self._followed = screen
            self._show(screen)

    def relay(self, output: bytes) -> None:
        if len(self.channel.unsent) > _LAG_LIMIT:
            self.channel.when_drained = self._start_over
        if self.channel.when_drained is None:
            self.tell(Data(output))

    def _label(self, text: str = "") -> None:
        if self._server.attached is self:
            self.relay(self._program.emulator.top_row(text))

    def _start_over(self) -> None:
        if self._server.attached is self:
            self.tell(Redraw(self._program.emulator.replay()))
