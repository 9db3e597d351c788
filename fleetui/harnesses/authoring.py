"""The `authoring` facet: writing sessions as a harness would, for the demo, benchmarks and tests.

author = HARNESSES["codex"].authoring.Author(home, cwd)
author.prompt("Fix the totals")
author.result(author.call("run", "pytest"), "3 passed")
author.reply("Fixed.")
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from random import Random
from typing import Any, Literal, Protocol, Self

import msgspec

from fleetui.model.session import Tokens

Tool = Literal["run", "read", "edit"]
Json = dict[str, Any]
USAGE = Tokens(input=100, output=20, cache_read=1_000)
"""What a response uses unless it is told otherwise."""


class EntryStamper:
    """Ids and time. With a `seed` and a `now`, the same steps write the same bytes."""

    def __init__(self, seed: int | None = None, now: float | None = None, step: float = 1) -> None:
        self.now = now
        """None follows the real clock. Otherwise each entry moves it on by `step`."""
        self.step = step
        self._random = Random(seed)

    def hex(self, digits: int) -> str:
        return f"{self._random.getrandbits(digits * 4):0{digits}x}"

    def uuid(self) -> str:
        x = self.hex(30)
        return f"{x[:8]}-{x[8:12]}-4{x[12:15]}-a{x[15:18]}-{x[18:]}"

    def tick(self) -> float:
        if self.now is None:
            return time.time()
        self.now += self.step
        return self.now

    def stamp(self) -> str:
        return iso(self.tick())


def iso(when: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(when)) + f".{int(when % 1 * 1000):03}Z"


class Author(ABC):
    """One session being written. Given the id of one that exists in `home`, it goes on with it.

    Each step is on disk when it returns. `sdk` marks the session as a service's rather than a
    terminal's, and `bookkeeping` adds the many small lines that real files have.
    """

    MODEL: str
    path: Path
    """The transcript."""

    def __init__(
        self,
        home: str | Path,
        cwd: str | Path,
        id: str | None = None,
        *,
        model: str | None = None,
        branch: str = "main",
        sdk: bool = False,
        bookkeeping: bool = False,
        stamper: EntryStamper | None = None,
    ) -> None:
        self.stamper = stamper or EntryStamper()
        self.home, self.cwd, self.id = Path(home), str(cwd), id or self.stamper.uuid()
        self._chosen_id = id is not None
        self.model, self.branch = model or self.MODEL, branch
        self.sdk, self.bookkeeping = sdk, bookkeeping
        self.spent = Tokens()
        """What this author's responses, and its subagents', have used."""
        self.written = 0
        """Bytes appended."""
        self._appends: dict[Path, list[bytes]] = {}
        self._documents: dict[Path, object] = {}
        self._batching = False
        self._open()

    @abstractmethod
    def _open(self) -> None:
        """Set `path`, and pick up where an existing session left off."""

    @abstractmethod
    def prompt(self, text: str) -> None:
        """Start a turn."""

    def call(
        self,
        tool: Tool,
        target: str,
        tokens: Tokens = USAGE,
        *,
        saying: str = "",
        needs_approval: bool = False,
    ) -> str:
        """Call a tool on a command or a path, and return the call's id."""
        return self._call(tool, target, tokens, saying, needs_approval)

    @abstractmethod
    def _call(self, tool: Tool, target: str, tokens: Tokens, saying: str, asks: bool) -> str: ...

    @abstractmethod
    def result(self, call: str, output: str, *, failed: bool = False) -> None:
        """Answer a call, which also grants the approval that it was waiting for."""

    @abstractmethod
    def reply(self, text: str, tokens: Tokens = USAGE) -> None:
        """Answer, and end the turn."""

    @abstractmethod
    def interrupt(self) -> None:
        """End the turn as Esc does."""

    @abstractmethod
    def limit(self, resets_at: float) -> None:
        """End the turn at a rate limit. Not every harness records when that lifts."""

    @abstractmethod
    def compact(self, summary: str) -> None:
        """Between turns, replace what the model has seen so far with a summary."""

    @abstractmethod
    def title(self, text: str) -> None: ...

    @abstractmethod
    def subagent(self, task: str) -> AbstractContextManager[Self]:
        """Within a turn, a subagent that has been given its task and is yet to reply."""

    @abstractmethod
    def fork(self, id: str | None = None) -> Self:
        """A new session with this one's history."""

    @abstractmethod
    def alive(self) -> AbstractContextManager[None]:
        """Have this process look like the session's writer."""

    def turn(self, prompt: str, reply: str = "Done.", tokens: Tokens = USAGE) -> Self:
        with self.batch():
            self.prompt(prompt)
            self.reply(reply, tokens)
        return self

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Put off writing until the end of the block, which is much quicker."""
        was_batching, self._batching = self._batching, True
        try:
            yield
        finally:
            self._batching = was_batching
            if not was_batching:
                self._flush()

    def _another(self, id: str | None = None) -> Self:
        """An author for another session, in the same home and with the same options."""
        self._flush()
        return type(self)(
            self.home,
            self.cwd,
            id,
            model=self.model,
            branch=self.branch,
            sdk=self.sdk,
            bookkeeping=self.bookkeeping,
            stamper=self.stamper,
        )

    def _append(self, path: Path, entry: Json) -> None:
        line = msgspec.json.encode(entry) + b"\n"
        self.written += len(line)
        self._appends.setdefault(path, []).append(line)
        if not self._batching:
            self._flush()

    def _replace(self, path: Path, document: object) -> None:
        self._documents[path] = document
        if not self._batching:
            self._flush()

    def _flush(self) -> None:
        for path in (*self._documents, *self._appends):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path in self._documents:
                draft = path.with_name(f".{path.name}.{os.getpid()}")
                draft.write_bytes(msgspec.json.encode(self._documents.pop(path)))
                draft.replace(path)
            else:
                with path.open("ab") as file:
                    file.write(b"".join(self._appends.pop(path)))
            if self.stamper.now is not None:
                os.utime(path, (self.stamper.now, self.stamper.now))


class Authoring(Protocol):
    """The facet's module."""

    @property
    def Author(self) -> type[Author]:
        """This harness's subclass."""
