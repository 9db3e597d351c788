"""The kinds of a transcript's entries, and the fields of them that fleetui reads."""

from msgspec import Raw, Struct, field

from fleetui.harnesses.jsonl import LineDecoder

JOIN = "fleetui.join.v1"
"""The type of the entry with which fleetui records that it has rejoined or delivered turns."""
RUN = "fleetui.run.v1"
"""The type of the entry with which `guard` says how a run began."""
COPY_MARK = "~"
"""In the message id of a reply that a join has copied, it follows the original's id."""

_BOOKKEEPING = frozenset({
    "agent-color", "agent-name", "agent-setting", "agent_metadata", "ai-title", "api-request",
    "api-request-blob", "api-request-route", "api-request-shape", "artifact-autoreact-ledger",
    "artifact-comment-monitor", "atis-latch", "attribution-snapshot", "bridge-session",
    "call-started", "content-replacement", "continued-in", "cost-state", "custom-title",
    "file-history-delta", "file-history-snapshot", "fork-context-ref", "frame-link",
    "history-suppression", "isolation-latch", "last-prompt", "marble-origami-commit",
    "marble-origami-snapshot", "mode", "permission-mode", "pr-link", "queue-operation",
    "relocated", "session-owner", "speculation-accept", "summary", "tag", "task-summary",
    "tools-used", "worktree-state",
})  # fmt: skip
KINDS = _BOOKKEEPING | {"user", "assistant", "system", "attachment", "progress"}
CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_QUIET_BLOCKS = ("redacted_thinking", "container_upload", "fallback")
_REPLY_BLOCKS = frozenset({"text", "thinking", "compaction", *CALLS, *_QUIET_BLOCKS})


class CacheWrites(Struct, gc=False):
    """How a reply's cache writes divide by how long they last."""

    ephemeral_1h_input_tokens: int = 0


class ApiUsage(Struct, gc=False):
    """The tokens of one reply, as the Messages API counts them, and what their price rests on."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: CacheWrites | None = None
    speed: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None
    iterations: Raw = Raw()
    """The steps that the server took, of which some are billed apart."""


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

    at: float = 0.0
    relinked: bool = False
    earlier_tips: list[str] = []
    left: list[str] = []
    missing: list[str] = []
    restored: list[str] = []
    unseen_by: dict[str, list[str]] = {}


class RunRecord(Struct):
    """A run's first entry, and whether it went back from the end of what the run had loaded."""

    first: str | None = None
    parent: str | None = None
    at: float = 0.0
    rewound: bool = False


class CompactionRecord(Struct, rename="camel"):
    """What a compaction's boundary entry says about it."""

    class Preserved(Struct):
        """The earlier entries that the model is still shown."""

        uuids: list[str] = []

    preserved_messages: Preserved | None = None
    duration_ms: float = 0


class ClaudeEntry(Struct, gc=False, rename="camel"):
    """One line of a transcript. Lines of every type decode into it."""

    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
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
    api_error_status: int | None = None
    permission_mode: str | None = None
    request_session_id: str | None = None
    """On a reply that `--fork-session` copied: the session that paid for it."""
    forked_from: Raw = Raw()
    custom_title: str | None = None
    ai_title: str | None = None
    summary: str | None = None
    relocated_cwd: str | None = None
    pr_url: str | None = None
    total_cost: float | None = field(default=None, name="totalCostUSD")
    has_unknown_model_cost: bool | None = None
    logical_parent_uuid: str | None = None
    compact_metadata: CompactionRecord | None = None
    leaf_uuid: str | None = None
    fleetui_copy_of: str | None = None
    join: JoinRecord | None = None
    run: RunRecord | None = None


class Block(Struct, gc=False):
    """A block of a message's content. What is bulky is left undecoded."""

    type: str | None = None
    text: str | None = None
    thinking: Raw = Raw()
    id: str | None = None
    name: str = ""
    input: Raw = Raw()
    tool_use_id: str | None = None
    content: Raw = Raw()
    is_error: bool | None = None

    @property
    def is_result(self) -> bool:
        """The server's own tools each have a type of result, such as `web_search_tool_result`."""
        return self.type is not None and self.type.endswith("tool_result")

    @property
    def is_known_in_reply(self) -> bool:
        return self.type in _REPLY_BLOCKS or self.is_result


ENTRIES = LineDecoder(ClaudeEntry)
_TEXT = LineDecoder(str)
_BLOCKS = LineDecoder(list[Block])


def is_known(kind: str | None) -> bool:
    return kind in KINDS or (kind or "").startswith("fleetui.")


def blocks_in(content: Raw) -> list[Block]:
    """Content that is a string is one block of text."""
    if not content:
        return []
    if memoryview(content)[0] == ord('"'):
        return [Block("text", _TEXT.decode(content))]
    return _BLOCKS.decode(content) or []


def blocks(entry: ClaudeEntry) -> list[Block]:
    return blocks_in(entry.message.content) if entry.message else []


def texts(entry: ClaudeEntry) -> list[str] | None:
    """The text blocks of a message; None if it carries a tool's result."""
    found = blocks(entry)
    if any(block.type == "tool_result" for block in found):
        return None
    return [block.text for block in found if block.type == "text" and block.text]


def is_request(entry: ClaudeEntry) -> bool:
    """Whether it begins a turn: a prompt, a command or a notification, but no tool's result."""
    is_plain = entry.type == "user" and not (entry.is_meta or entry.is_compact_summary)
    return is_plain and not entry.interrupted_message_id and texts(entry) is not None
