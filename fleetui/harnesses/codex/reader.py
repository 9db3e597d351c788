"""Folding a Codex rollout, and the home's list of titles."""

import msgspec
from msgspec import Raw, Struct

from fleetui.harnesses.codex.layout import TITLES
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.reading import TITLE_LIMIT, Facts, Reading, seconds
from fleetui.model.session import Tokens

REPLACED: frozenset[str] = frozenset()


class _CodexUsage(Struct, gc=False):
    """Token counts. `input_tokens` includes those read from the cache and written to it."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0

    def tokens(self, less: "_CodexUsage | None" = None) -> Tokens:
        less = less or _NO_USAGE
        read = self.cached_input_tokens - less.cached_input_tokens
        written = self.cache_write_input_tokens - less.cache_write_input_tokens
        fresh = self.input_tokens - less.input_tokens - read - written
        return Tokens(max(0, fresh), self.output_tokens - less.output_tokens, read, written)


class _TokenInfo(Struct, gc=False):
    """The `info` of a `token_count` event: the running total, and the latest response's share."""

    total_token_usage: _CodexUsage | None = None
    last_token_usage: _CodexUsage | None = None
    model_context_window: int | None = None


class _LimitWindow(Struct, gc=False):
    """How much of one rate limit is used, and when it resets."""

    used_percent: float = 0
    resets_at: float | None = None


class _RateLimits(Struct, gc=False):
    """The account's short and long rate limits."""

    primary: _LimitWindow | None = None
    secondary: _LimitWindow | None = None


class _GitInfo(Struct, gc=False):
    """The checkout that a session began in."""

    branch: str | None = None


class _TypedItem(Struct, gc=False):
    """An event's item or a sandbox policy, each of which is told by its `type`."""

    type: str | None = None
    content: Raw = Raw()


class _PromptPart(Struct):
    """One part of a user's message."""

    text: str = ""


class _RolloutPayload(Struct, gc=False):
    """The fields that facts come from, of a payload of any type."""

    type: str | None = None
    cwd: str | None = None
    model: str | None = None
    approval_policy: Raw = Raw()
    sandbox_policy: _TypedItem | None = None
    model_provider: str | None = None
    git: _GitInfo | None = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    history_base: Raw = Raw()
    item: _TypedItem | None = None
    message: Raw = Raw()
    arguments: Raw = Raw()
    error: Raw = Raw()
    response_id: str | None = None
    usage: _CodexUsage | None = None
    info: _TokenInfo | None = None
    rate_limits: _RateLimits | None = None


class _RolloutLine(Struct, gc=False):
    """One line of a rollout, decoded for its facts."""

    type: str | None = None
    timestamp: str | None = None
    payload: _RolloutPayload | None = None


class _ThreadName(Struct):
    """One line of the home's list of titles."""

    id: str = ""
    thread_name: str = ""


class _CodexCarry(Struct, array_like=True):
    """Kept in `Facts.carry` for the next chunk, so that no usage is counted twice."""

    response_id: str | None = None
    itemised: bool = False
    """The file has a usage record for each response, so its running totals are not needed."""
    total: _CodexUsage | None = None


_NO_USAGE = _CodexUsage()
_LINES = LineDecoder(_RolloutLine)
_TITLES = LineDecoder(_ThreadName)
_TEXTS = LineDecoder(list[_PromptPart])
_TEXT = LineDecoder(str)


def fold(reading: Reading, kind: str, chunk: bytes) -> None:
    facts = reading.facts
    if kind == TITLES:
        named = {line.id: line.thread_name[:TITLE_LIMIT] for line in _TITLES.entries(chunk)}
        facts.titles = (facts.titles or {}) | named
        return
    carry = msgspec.msgpack.decode(facts.carry, type=_CodexCarry) if facts.carry else _CodexCarry()
    lines, ids = numbered_lines(chunk, facts.entries)
    for index, line in _LINES.by_line(lines, chunk, reading.note_damage):
        payload = line.payload
        if payload is None:
            continue
        if line.type == "response_item":
            _read_response(facts, payload)
        elif line.type == "event_msg":
            if payload.type in ("task_complete", "turn_aborted"):
                reading.end_turn(facts.entries + index + 1, line.timestamp)
            _read_event(facts, carry, payload)
        elif line.type == "token_usage_record":
            _read_usage_record(facts, carry, payload)
        elif line.type == "turn_context":
            facts.cwd = payload.cwd or facts.cwd
            facts.model = payload.model or facts.model
            facts.permissions = _TEXT.decode(payload.approval_policy)
            facts.sandbox = payload.sandbox_policy.type if payload.sandbox_policy else None
        elif line.type == "session_meta" and facts.created_at is None:
            _read_meta(facts, payload, line.timestamp)
    facts.entries += len(ids)
    reading.added.ids += ids
    facts.carry = msgspec.msgpack.encode(carry)


def _read_meta(facts: Facts, meta: _RolloutPayload, timestamp: str | None) -> None:
    facts.created_at = seconds(timestamp) or 0
    facts.cwd, facts.provider = meta.cwd, meta.model_provider
    facts.branch = meta.git.branch if meta.git else None
    facts.parent = meta.parent_thread_id
    facts.forked_from = meta.forked_from_id
    facts.has_conversation = facts.borrows_history = bytes(meta.history_base).startswith(b"{")


def _read_response(facts: Facts, item: _RolloutPayload) -> None:
    if item.type == "message":
        facts.has_conversation = True
    # A request for approval has no record of its own, only the call that will cause one.
    elif item.type == "function_call":
        if facts.permissions != "never" and b"require_escalated" in bytes(item.arguments):
            facts.turn, facts.waiting_for = "waiting", "approval"
    elif item.type == "function_call_output" and facts.turn == "waiting":
        facts.turn = "open"


def _read_event(facts: Facts, carry: _CodexCarry, event: _RolloutPayload) -> None:
    if event.type == "item_completed":
        if not facts.first_prompt and event.item and event.item.type == "UserMessage":
            parts = _TEXTS.decode(event.item.content) or []
            _read_prompt(facts, "\n".join(part.text for part in parts))
    elif event.type == "token_count":
        _read_token_count(facts, carry, event)
    elif event.type == "task_started":
        facts.turn = "open"
    elif event.type in ("task_complete", "turn_aborted"):
        facts.turn = "limited" if b'"usage_limit_exceeded"' in bytes(event.error) else "closed"
    elif event.type == "user_message" and not facts.first_prompt:
        _read_prompt(facts, _TEXT.decode(event.message) or "")


def _read_prompt(facts: Facts, text: str) -> None:
    facts.first_prompt = text.strip()[:TITLE_LIMIT] or None
    facts.has_conversation = True


def _read_usage_record(facts: Facts, carry: _CodexCarry, record: _RolloutPayload) -> None:
    if record.usage and (record.response_id is None or record.response_id != carry.response_id):
        carry.itemised, carry.response_id = True, record.response_id
        facts.spend(facts.model, record.usage.tokens())


def _read_token_count(facts: Facts, carry: _CodexCarry, event: _RolloutPayload) -> None:
    if limits := event.rate_limits:
        windows = [window for window in (limits.primary, limits.secondary) if window]
        fullest = max(windows, key=lambda w: (w.used_percent, w.resets_at or 0), default=None)
        facts.resets_at = fullest.resets_at if fullest else None
    if event.info is None:
        return
    total, last, before = event.info.total_token_usage, event.info.last_token_usage, carry.total
    facts.context_window = event.info.model_context_window
    if last:
        facts.context_tokens = last.input_tokens + last.output_tokens
    if carry.itemised or total is None or total == before:
        return
    carry.total = total
    restarted = total.input_tokens < before.input_tokens if before else facts.borrows_history
    facts.spend(facts.model, (last or _NO_USAGE).tokens() if restarted else total.tokens(before))
