"""A conversation, the same for every harness."""

from typing import Literal

from msgspec import Struct

from fleetui.model.text import one_line

MessageKind = Literal[
    "prompt",
    "reply",
    "thinking",
    "call",
    "result",
    "subagent",
    "compaction",
    "notice",
    "error",
    "unknown",
    "entry",
]
View = Literal["all", "resume", "raw"]
"""All that was said; only what a resume would show the model; or every entry as it is written."""
OtherCopy = Literal["local", "temporary", "rescued", "store", "other_key"]
_OTHER_COPIES: dict[OtherCopy, str] = {
    "local": "from a local copy",
    "temporary": "from a temporary copy",
    "rescued": "from a rescued copy",
    "store": "from the store",
    "other_key": "from another key of the store",
}


class Message(Struct, omit_defaults=True, gc=False):
    """One thing said or done. Pass its text through `model.text` before it reaches a terminal."""

    kind: MessageKind
    text: str = ""
    time: float | None = None
    title: str = ""
    """One line that stands for the text while that is folded away."""
    tool: str | None = None
    call: str | None = None
    """Pairs a result with its call."""
    failed: bool = False
    files: tuple[str, ...] = ()
    """What a call changes."""
    subagent: str | None = None
    """Names the subagent's transcript, if there is one to be had."""
    by_subagent: bool = False
    """It is a subagent's, though it is in the session's own transcript."""
    at: int = 0
    """Where its entry starts in the transcript."""
    cut: int = 0
    """How many characters of a very long text are left out."""
    forgotten: bool = False
    """It is in a turn that a resume would not show the model, though nobody meant to leave it."""
    abandoned: bool = False
    """It is in a request that got no answer, and that the session went on without."""
    from_copy: OtherCopy | None = None
    """Where it was found, if the copy that is being read lacks it."""

    @property
    def remark(self) -> str:
        """What sets it apart from the rest of the conversation, if anything."""
        remarks = (
            "a subagent's" if self.by_subagent else None,
            "a resume would forget this" if self.forgotten else None,
            "abandoned" if self.abandoned else None,
            _OTHER_COPIES[self.from_copy] if self.from_copy else None,
        )
        return "; ".join(filter(None, remarks))

    @property
    def is_folded(self) -> bool:
        """Whether one line stands for it until it is asked for."""
        return self.kind not in ("prompt", "reply", "notice", "error")

    @property
    def headline(self) -> str:
        return one_line(f"{self.tool or ''} {self.title or self.text[:2_000]}", 400)


class MessagePage(Struct):
    """The messages of the entries from `start` up to `end`, oldest first."""

    messages: list[Message]
    start: int
    end: int


class Match(Struct, frozen=True):
    """Where a search found its words."""

    kind: str
    """`title`, `prompt`, `reply`, `command` or `file`."""
    snippet: str
    """One printable line."""
    spans: tuple[tuple[int, int], ...]
    """The words' places in the snippet."""
    words: tuple[str, ...]
    source: str | None = None
    """The file, or the stream in the store."""
    offset: int | None = None
    """The entry's place in the source, in bytes."""
    subagent: str | None = None
