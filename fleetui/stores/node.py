"""A user's JavaScript adapter, from `node:PATH`, as a Python one. It runs in a child process."""

import asyncio
import atexit
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fleetui.stores.adapter import AdapterFailure, AdapterStore, split_projects
from fleetui.stores.entries import decode, encode
from fleetui.stores.places import PlaceMemory

_HOST = Path(__file__).with_name("node_host.mjs")
_METHODS = {
    "append": "append",
    "load": "load",
    "listSessions": "list_sessions",
    "listSessionSummaries": "list_session_summaries",
    "listSubkeys": "list_subkeys",
    "delete": "delete",
}
_KEY_FIELDS = {"project_key": "projectKey", "session_id": "sessionId", "subpath": "subpath"}


def from_url(url: str, memory: PlaceMemory | None) -> AdapterStore:
    name, projects = split_projects(url)
    path = os.path.abspath(os.path.expanduser(unquote(name.removeprefix("node:"))))
    path = f"/{path.lstrip('/')}"
    if not os.path.isfile(path):
        raise ValueError(
            f"there is no file {path}; name a module whose default export is a store or makes one"
        )
    if not shutil.which("node"):
        raise ValueError("`node` is not on PATH; install Node.js 18 or later")
    opening = partial(NodeAdapter.open, path)
    return NodeStore("node", f"node:{path}", opening, projects, is_watcher=memory is not None)


class NodeStore(AdapterStore):
    """An adapter that can be closed, since its connections end with its process."""

    def close(self) -> None:
        if self.adapter:
            self._loop.call_soon_threadsafe(self.adapter.rest)


class NodeAdapter:
    """Has those of the SDK's methods that the module's store has, in Python's spelling."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._host: _NodeHost | None = None
        self._starting = asyncio.Lock()

    @classmethod
    async def open(cls, path: str) -> "NodeAdapter":
        adapter = cls(path)
        for method in (await adapter._running_host()).methods:
            setattr(adapter, _METHODS[method], partial(adapter._call, method))
        return adapter

    def rest(self) -> None:
        """End the process until the next call."""
        if self._host:
            self._host.end_if_idle()

    async def _running_host(self) -> "_NodeHost":
        async with self._starting:
            if self._host is None or self._host.has_ended:
                self._host = await _NodeHost.start(self.path)
            return self._host

    async def _call(self, method: str, subject: Any, *rest: Any) -> Any:
        if isinstance(subject, dict):
            subject = {_KEY_FIELDS[name]: part for name, part in subject.items()}
        result = await (await self._running_host()).call(method, subject, *rest)
        if method in ("listSessions", "listSessionSummaries"):
            return [{**listed, "session_id": listed["sessionId"]} for listed in result]
        return result


class _NodeHost:
    """One `node` process, and the calls that it has not answered yet."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.methods: list[str] = []
        self.has_ended = False
        self._process, self._writer = process, writer
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._listening = asyncio.create_task(self._listen(reader))
        # It ends by itself when its socket closes, unless the adapter is stuck in a loop.
        atexit.register(self._kill)

    @classmethod
    async def start(cls, path: str) -> "_NodeHost":
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                ["node", _HOST, path, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        host = cls(process, *await asyncio.open_unix_connection(sock=ours, limit=sys.maxsize))
        try:
            host.methods = await host.call("open")
        finally:
            if not {"append", "load"} <= {*host.methods}:
                host._end("it gave no store")
        return host

    async def call(self, method: str, *values: object) -> Any:
        number = next(self._numbers)
        self._waiting[number] = reply = asyncio.get_running_loop().create_future()
        self._writer.write(encode({"id": number, "method": method, "values": values}) + b"\n")
        try:
            return await reply
        except asyncio.CancelledError:
            # Only a new process is sure to be free of whatever it hangs on.
            self._end("it was restarted, because another call had hung")
            raise
        finally:
            del self._waiting[number]

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while reply := decode(await reader.readline()):
                failure = AdapterFailure(**reply["error"]) if "error" in reply else None
                if failure and "id" not in reply:  # Nothing in the adapter caught it.
                    return self._end(failure)
                if (waiting := self._waiting.get(reply["id"])) and not waiting.done():
                    if failure:
                        waiting.set_exception(failure)
                    else:
                        waiting.set_result(reply.get("result"))
        return self._end("its process ended")

    def end_if_idle(self) -> None:
        if not self._waiting:
            self._end("it was closed")

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _end(self, cause: str | AdapterFailure) -> None:
        self.has_ended = True
        self._writer.close()
        self._kill()
        atexit.unregister(self._kill)
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(ChildProcessError(cause) if isinstance(cause, str) else cause)
