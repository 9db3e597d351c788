"""The fields of a transcript entry that fleetui reads."""

from msgspec import Raw, Struct, field

from fleetui.harnesses.jsonl import LineDecoder

JOIN = "fleetui.join.v1"
"""The type of the entry with which fleetui records that it has rejoined or delivered turns."""
RUN = "fleetui.run.v1"
"""The type of the entry with which `guard` says how a run began."""
COPY_MARK = "~"
"""In the message id of a reply that a join has copied, it follows the original's id."""

_NOT_TYPED = (
    "<command-name>",
    "<command-message>",
    "<local-command-",
    "<bash-",
    "<task-notification>",
    "<system-reminder>",
    "<ide_",
    "[Request interrupted",
)


class ApiUsage(Struct, gc=False):
    """The tokens of one reply, as the Messages API counts them."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class ApiMessage(Struct, gc=False):
    """The Messages API's message inside a `user` or `assistant` entry."""

    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: ApiUsage | None = None
    content: Raw = Raw()
    """Left undecoded: it is most of the file, and is seldom needed."""


class JoinRecord(Struct, rename="camel"):
    """What a join decided. docs/recall.md describes the fields."""

    at: float = 0
    relinked: bool = False
    earlier_tips: list[str] = []
    left: list[str] = []
    missing: list[str] = []


class RunRecord(Struct):
    """A run's first entry, and whether it went back from the end of what the run had loaded."""

    first: str | None = None
    parent: str | None = None
    at: float = 0
    rewound: bool = False


class CompactionRecord(Struct, rename="camel"):
    """What a compaction's boundary entry says about it."""

    class Preserved(Struct):
        """The earlier entries that the model is still shown."""

        uuids: list[str] = []

    preserved_messages: Preserved | None = None


class ClaudeEntry(Struct, gc=False, rename="camel"):
    """One line of a transcript. Lines of every type decode into it."""

    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    timestamp: str | None = None
    cwd: str | None = None
    git_branch: str | None = None
    entrypoint: str | None = None
    message: ApiMessage | None = None
    is_meta: bool | None = None
    is_sidechain: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    interrupted_message_id: str | None = None
    error: Raw = Raw()
    permission_mode: str | None = None
    request_session_id: str | None = None
    """On a reply that `--fork-session` copied: the session that paid for it."""
    forked_from: Raw = Raw()
    custom_title: str | None = None
    ai_title: str | None = None
    total_cost: float | None = field(default=None, name="totalCostUSD")
    has_unknown_model_cost: bool | None = None
    logical_parent_uuid: str | None = None
    compact_metadata: CompactionRecord | None = None
    leaf_uuid: str | None = None
    fleetui_copy_of: str | None = None
    join: JoinRecord | None = None
    run: RunRecord | None = None


class _TextBlock(Struct):
    """A block of a message's content, of which only the text is read."""

    type: str | None = None
    text: str | None = None


ENTRIES = LineDecoder(ClaudeEntry)
_TEXT = LineDecoder(str)
_BLOCKS = LineDecoder(list[_TextBlock])


def texts(entry: ClaudeEntry) -> list[str] | None:
    """The text blocks of a message; None if it carries a tool's result."""
    content = entry.message.content if entry.message else None
    if not content:
        return []
    if memoryview(content)[0] == ord('"'):
        return [_TEXT.decode(content) or ""]
    blocks = _BLOCKS.decode(content) or []
    if any(block.type == "tool_result" for block in blocks):
        return None
    return [block.text for block in blocks if block.type == "text" and block.text]


def is_request(entry: ClaudeEntry) -> bool:
    """Whether it begins a turn: a prompt, a command or a notification, but no tool's result."""
    is_plain = entry.type == "user" and not (entry.is_meta or entry.is_compact_summary)
    return is_plain and not entry.interrupted_message_id and texts(entry) is not None


def prompt(entry: ClaudeEntry) -> str | None:
    """What a person or a service asked, if this entry is such a request."""
    if entry.type != "user" or entry.is_meta or entry.is_compact_summary:
        return None
    typed = [text for text in texts(entry) or () if not text.lstrip().startswith(_NOT_TYPED)]
    return "\n".join(typed).strip() or None
