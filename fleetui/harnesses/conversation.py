"""The `conversation` facet: what a transcript's entries say.

An entry is understood by itself, so that a transcript can be read from any point, either way.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Raw

from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.model.errors import Refused
from fleetui.model.message import Message

E = TypeVar("E")
Backwards = Callable[[], Iterable[tuple[int, Any]]]
"""Goes through a transcript's entries, each with its position, from the last to the first."""
Action = tuple[Literal["command", "file"], str]
"""A command that was run, or the path of a file that was edited."""

_TITLE_ARGUMENTS = (
    *("command", "cmd", "file_path", "target_file", "notebook_path"),
    *("pattern", "query", "url", "path", "description"),
)
_DEEPEST_BLOCK = 8
_ARGUMENTS = LineDecoder(dict[str, Any])
_ANYTHING: LineDecoder[Any] = LineDecoder(object)


class HistoryBase(NamedTuple):
    """History that a transcript refers to instead of copying it."""

    id: str
    """Names the file that holds it: the end of that file's `part`, or else its session's id."""
    end: int
    """How many of that file's bytes count."""


class ConversationOf(Protocol[E]):
    """The facet's module. `E` is the type that it decodes an entry into."""

    ENTRIES: LineDecoder[E]

    def speech(self, entry: E, /) -> Message | None:
        """The prompt or the reply in this entry."""

    def actions(self, entry: E, /) -> Iterable[Action]:
        """The commands and edits in this entry. With `speech`, it is all that search reads."""

    def activity(self, entry: E, /) -> Iterable[Message]:
        """All else that is worth showing. A subagent is named by its id, or else by its task.

        A kind of entry that is not known gives an `unknown` message, with the kind as its title.
        """

    def started_by(self, path: str) -> str | None:
        """The call that started the subagent with this local transcript, where a file says."""

    def label(self, entry: E, /) -> str:
        """The entry's type, in the harness's words."""

    def time_of(self, entry: E, /) -> float | None: ...

    def recalled(self, backwards: Backwards) -> Iterator[int]:
        """The positions of the entries that a resume would show the model, from the last."""

    def base(self, first: E, /) -> HistoryBase | None:
        """The earlier history, in another file, of the transcript that starts with this entry."""

    def identities(self, chunk: bytes, position: int) -> tuple[list[bytes], list[str]]:
        """The lines of a chunk that starts at this line number, and the reader's name for each."""


Conversation = ConversationOf[Any]


class RawConversation:
    """For a harness without this facet: each entry is shown as JSON, and none is interpreted."""

    ENTRIES = LineDecoder(dict[str, Any])

    def __init__(self, harness_title: str) -> None:
        self._harness_title = harness_title

    def speech(self, entry: object) -> None:
        return None

    def actions(self, entry: object) -> tuple[Action, ...]:
        return ()

    def activity(self, entry: object) -> Iterator[Message]:
        yield Message("entry", _as_text(entry))

    def started_by(self, path: str) -> None:
        return None

    def label(self, entry: object) -> str:
        return ""

    def time_of(self, entry: object) -> None:
        return None

    def recalled(self, backwards: Backwards) -> Iterator[int]:
        """Refuses only when asked for a position, so that the other views still open."""
        for _ in backwards():
            raise Refused(f"fleetui cannot tell what a resume of {self._harness_title} would show")
        yield from ()

    def base(self, first: object) -> None:
        return None

    def identities(self, chunk: bytes, position: int) -> tuple[list[bytes], list[str]]:
        return numbered_lines(chunk, position)


def arguments_of(raw: Raw | bytes) -> dict[str, Any]:
    return _ARGUMENTS.decode(raw) or {}


def tool_call(tool: str, call: str | None, arguments: dict[str, Any], edits: bool) -> Message:
    """A call, titled by the argument that says most. If the tool `edits`, that is the path."""
    values = {name: _as_text(value) for name, value in arguments.items()}
    title = next((values[name] for name in _TITLE_ARGUMENTS if name in values), "")
    text = "\n".join(f"{name}: {value}" for name, value in values.items())
    files = (title,) if edits and title else ()
    return Message("call", text, title=title or text, tool=tool, call=call, files=files)


def text_of(content: Raw) -> str:
    """The text of content that is a string, or nested blocks."""
    return _block_text(_ANYTHING.decode(content)) if content else ""


def _block_text(content: object, depth: int = 0) -> str:
    if depth > _DEEPEST_BLOCK:
        return ""
    if isinstance(content, list):
        return "\n".join(filter(None, (_block_text(block, depth + 1) for block in content)))
    if not isinstance(content, dict):
        return content if isinstance(content, str) else ""
    if "text" in content or "content" in content:
        return _block_text(content.get("text") or content.get("content"), depth + 1)
    return f"[{content['type']}]" if "type" in content else ""


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
