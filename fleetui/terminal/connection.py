"""A client's end of a keeper's socket, and finding which run a session is in."""

import socket
from collections.abc import Iterator
from contextlib import suppress

from fleetui.model import reasons
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session, SessionRef
from fleetui.state.context import Context
from fleetui.state.runs import Run, Runs, is_live, run_folder
from fleetui.terminal import protocol
from fleetui.terminal.keys import as_paste
from fleetui.terminal.protocol import Data, GetScreen, KeeperMessage, ScreenState

Target = Session | str
"""A session of this host, or the id of a run."""
_TIMEOUT = 15
OTHER_RELEASE = "the run was started by another release of fleetui"


class Connection:
    """An open socket to one keeper."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._frames = protocol.Frames()

    def tell(self, message: KeeperMessage) -> None:
        """If the keeper has gone, the next `receive` shows it."""
        with suppress(ConnectionError):
            self.socket.sendall(protocol.frame(message))

    def receive(self) -> list[KeeperMessage] | None:
        """The messages that one read completes, or None at the end."""
        try:
            data = self.socket.recv(262_144)
        except ConnectionError:
            return None
        except TimeoutError as error:
            raise FleetuiError(f"the run's keeper has not answered in {_TIMEOUT} s") from error
        if not data:
            return None
        messages: list[KeeperMessage] = []
        for message in self._frames.feed(data):
            match message:
                case protocol.NotUnderstood():
                    fix = "`fleetui restart` starts it under this one"
                    raise FleetuiError(f"{OTHER_RELEASE}, which cannot do this; {fix}")
                case protocol.UnreadableMessage(tag):
                    if tag in protocol.KNOWN_TAGS:
                        raise FleetuiError(f"{OTHER_RELEASE}, whose answer this one cannot read")
                case _:
                    messages.append(message)
        return messages

    def screen_states(self, request: GetScreen) -> Iterator[ScreenState]:
        self.tell(request)
        while (messages := self.receive()) is not None:
            yield from (message for message in messages if isinstance(message, ScreenState))

    def screen_state(self) -> ScreenState | None:
        """None once the run has ended."""
        return next(self.screen_states(GetScreen()), None)

    def type(self, keys: bytes) -> None:
        self.tell(Data(keys))

    def paste(self, text: bytes) -> None:
        self.tell(Data(as_paste(text)))

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *error: object) -> None:
        self.socket.close()


def run_of(context: Context, target: Target) -> Run | None:
    """None if fleetui never ran it, or if it has since been started in some other way."""
    if isinstance(target, str):
        return Runs(context.database).get(target)
    if target.host != context.settings.host:
        raise Refused(f"this session is on {target.host}; add --on {target.host}")
    run = Runs(context.database).get(target.run) if target.run else None
    if run and target.pid and not is_live(context, run):
        from fleetui.observe.live.processes import find_process

        return None if find_process(target.pid) else run
    return run


def ref_of(target: Target, run: Run | None) -> SessionRef | None:
    return target.ref if isinstance(target, Session) else run.ref if run else None


def connect(context: Context, run: Run | None) -> Connection | None:
    connected = protocol.connect(run_folder(context, run.id), _TIMEOUT) if run else None
    return Connection(connected) if connected else None


def no_keeper(target: Target, run: Run | None) -> Refused:
    """Why there is no terminal to type in."""
    if run is None and isinstance(target, Session) and target.pid:
        return Refused(reasons.started_by_hand(target))
    return Refused(reasons.NOT_UNDER_FLEETUI)
