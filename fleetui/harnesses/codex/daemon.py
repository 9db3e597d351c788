"""Codex's daemon, which by default holds the sessions of every terminal: JSON-RPC on its socket."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import msgspec
from websockets.exceptions import WebSocketException
from websockets.sync.client import unix_connect

from fleetui import __version__
from fleetui.model.errors import FleetuiError

_SOCKET = "app-server-control/app-server-control.sock"
_TERMINALS_TOOLS = "codex_tui"
_TO_LOOK, _TO_ACT = 2.0, 20.0
_LINGERS = 60.0
Ask = Callable[..., Any]


def terminal_port(home: str, session_id: str) -> int | None:
    """Each terminal serves tools on a port of its own, to the sessions that it has opened."""
    with _connected(home, _TO_LOOK) as ask:
        found = ask(
            "mcpServerStatus/list",
            threadId=session_id,
            serverName=_TERMINALS_TOOLS,
            detail="toolsAndAuthOnly",
        )
        origins = (it.get("httpOrigin") for it in found["data"] if it["name"] == _TERMINALS_TOOLS)
        return next((urlsplit(origin).port for origin in origins if origin), None)


def unload(home: str, session_id: str) -> float:
    """End its turn and its commands. Returns how long it will stay, if no terminal has it open."""
    with _connected(home, _TO_ACT) as ask:
        status = ask("thread/read", threadId=session_id)["thread"]["status"]["type"]
        if status == "systemError":  # After a failed turn, opening it only starts the minute again.
            return _LINGERS
        if status == "active":
            turns = ask("thread/turns/list", threadId=session_id, limit=1, itemsView="notLoaded")
            ask("turn/interrupt", threadId=session_id, turnId=turns["data"][0]["id"])
        # No request unloads a session. Opened with this setting, it does not linger for a minute.
        at_once = {"thread_unload_delay_secs": 0}
        ask("thread/resume", threadId=session_id, excludeTurns=True, config=at_once)
        ask("thread/unsubscribe", threadId=session_id)
    return 0


@contextmanager
def _connected(home: str, patience: float) -> Iterator[Ask]:
    numbers = count()

    def ask(method: str, **params: object) -> Any:
        request = {"id": (number := next(numbers)), "method": method, "params": params}
        socket.send(msgspec.json.encode(request).decode())
        while True:
            message = msgspec.json.decode(socket.recv(patience), type=dict[str, Any])
            if message.get("id") == number and "method" not in message:
                if "error" in message:
                    raise FleetuiError(f"Codex's daemon refused {method}: {message['error']}")
                return message["result"]

    try:
        path = os.path.realpath(os.path.join(home, _SOCKET))
        if os.stat(path).st_uid != os.geteuid():
            raise FleetuiError("Codex's daemon belongs to another user")
        with unix_connect(
            path, open_timeout=patience, close_timeout=patience, compression=None, max_size=None
        ) as socket:
            client = {"name": "fleetui", "version": __version__}
            ask("initialize", clientInfo=client, capabilities={"experimentalApi": True})
            socket.send('{"method": "initialized"}')
            yield ask
    except (OSError, WebSocketException, LookupError, TypeError, ValueError) as error:
        raise FleetuiError(f"Codex's daemon cannot be asked: {error!r}") from error
