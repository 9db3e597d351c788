"""Folding a Codex rollout, and the home's list of titles."""

import re
from functools import lru_cache

import msgspec
from msgspec import Raw, Struct

from fleetui.harnesses.api_errors import cause_of
from fleetui.harnesses.codex.entries import (
    RESPONSE_ITEMS,
    Goal,
    VoiceChannels,
    is_context,
    typed,
    unknown_kind,
)
from fleetui.harnesses.codex.layout import TITLES, SessionMeta
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.reading import (
    TITLE_LIMIT,
    Facts,
    Reading,
    Tariff,
    seconds,
    size_step,
)
from fleetui.model.failures import FailureCause
from fleetui.model.session import Tokens

REPLACED: frozenset[str] = frozenset()

_FAILURES: dict[str, FailureCause] = {
    "unauthorized": "login",
    "server_overloaded": "overload",
    "internal_server_error": "overload",
    "bad_request": "refused",
    "context_window_exceeded": "refused",
    "cyber_policy": "refused",
}
_LIMITS = ("usage_limit_exceeded", "rate_limit_exceeded")
_STANDARD_TIERS = (None, "default", "auto")
_COPYING_PAUSE = 2.0
"""Seconds. A fork writes its parent's lines in one burst, so a longer pause is after their end."""
_OLDEST_CWD = r"(?:<cwd>|Current working directory: )([^<\n]+)"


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


class _TurnFailure(Struct):
    """Why a turn failed. `codex_error_info` is a name, or an object that has an HTTP status."""

    message: str = ""
    codex_error_info: str | dict[str, object] | None = None


class _ThreadSettings(Struct, gc=False):
    """The settings that apply from the next request on."""

    service_tier: str | None = None


class _RolloutPayload(SessionMeta, gc=False):
    """The fields that facts come from, of a payload of any type."""

    type: str | None = None
    cwd: str | None = None
    model: str | None = None
    approval_policy: Raw = Raw()
    sandbox_policy: _TypedItem | None = None
    model_provider: str | None = None
    git: _GitInfo | None = None
    turn_id: str | None = None
    started_at: float | None = None
    thread_settings: _ThreadSettings | None = None
    goal: Goal | None = None
    role: str | None = None
    text: str = ""
    channels: VoiceChannels | None = None
    forked_from_id: str | None = None
    history_base: Raw = Raw()
    item: _TypedItem | None = None
    message: Raw = Raw()
    arguments: Raw = Raw()
    error: _TurnFailure | None = None
    response_id: str | None = None
    usage: _CodexUsage | None = None
    info: _TokenInfo | None = None
    rate_limits: _RateLimits | None = None


class _RolloutLine(Struct, gc=False):
    """One line of a rollout, decoded for its facts."""

    type: str | None = None
    timestamp: str | None = None
    payload: _RolloutPayload | None = None


class _BareLine(Struct):
    """A line of the first format, which had a header and then response items with no envelope."""

    id: str | None = None
    timestamp: str | None = None
    git: _GitInfo | None = None
    record_type: str | None = None
    type: str | None = None
    role: str | None = None
    content: list[_PromptPart] | None = None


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
    variant: str = ""
    inherits: bool = False
    """It began from another session, so its running total may include that one's."""
    copied_at: float | None = None
    """While the lines are a copy of its parent's, when the last of them was written."""


_NO_USAGE, _NO_WINDOW = _CodexUsage(), _LimitWindow()
_made_once = lru_cache(maxsize=64)(Tariff)
_LINES = LineDecoder(_RolloutLine)
_BARE_LINES = LineDecoder(_BareLine)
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
    active_at = None
    for index, line in _LINES.by_line(lines, chunk, reading.note_damage):
        payload = line.payload
        if payload is None:
            _read_bare_line(facts, lines[index])
            continue
        if line.type == "response_item" and payload.type in RESPONSE_ITEMS:
            active_at = line.timestamp
            _read_response(facts, payload)
            continue
        item_type = payload.item.type if payload.item else None
        if unknown := unknown_kind(line.type, payload.type, item_type):
            facts.note_unknown(unknown)
            continue
        if carry.copied_at is not None:
            _follow_copy(facts, carry, line, payload)
        if line.type == "event_msg":
            if payload.type in ("task_complete", "turn_aborted"):
                active_at = line.timestamp
                reading.end_turn(facts.entries + index + 1, line.timestamp)
            _read_event(facts, carry, payload, line.timestamp)
        elif line.type == "token_usage_record":
            _read_usage_record(facts, carry, payload, line.timestamp)
        elif line.type == "realtime_item":
            spoken = (payload.channels and payload.channels.voice_transcript) or payload
            if spoken.role == "user" and spoken.text:
                _read_prompt(facts, spoken.text)
        elif line.type == "turn_context":
            facts.cwd = payload.cwd or facts.cwd
            facts.model = payload.model or facts.model
            facts.permissions = _TEXT.decode(payload.approval_policy)
            facts.sandbox = payload.sandbox_policy.type if payload.sandbox_policy else None
        elif line.type == "session_meta" and facts.created_at is None:
            _read_meta(facts, payload, line.timestamp)
            carry.inherits = bool(facts.borrows_history or facts.forked_from or facts.parent)
        elif line.type == "session_meta" and carry.inherits and facts.entries + index == 1:
            carry.copied_at = seconds(line.timestamp) or 0
    facts.active_at = seconds(active_at) or facts.active_at
    facts.entries += len(ids)
    reading.added.ids += ids
    facts.carry = msgspec.msgpack.encode(carry)


def _read_meta(facts: Facts, meta: _RolloutPayload, timestamp: str | None) -> None:
    facts.created_at = seconds(timestamp) or 0
    facts.cwd, facts.provider = meta.cwd, meta.model_provider
    facts.branch = meta.git.branch if meta.git else None
    facts.parent = meta.parent
    facts.forked_from = meta.forked_from_id
    facts.has_conversation = facts.borrows_history = bytes(meta.history_base).startswith(b"{")


def _follow_copy(
    facts: Facts, carry: _CodexCarry, line: _RolloutLine, payload: _RolloutPayload
) -> None:
    """Notice where a parent's lines end: at the first turn that began after this session did.

    The copies are given new timestamps, so a turn's id, which holds a time, is the best evidence.
    """
    written_at, forked_at = seconds(line.timestamp) or 0, facts.created_at or 0
    is_own = False
    if line.type == "turn_context" or payload.type in ("task_started", "user_message"):
        turn = payload.turn_id or ""
        if re.match(r"[\da-f]{8}-[\da-f]{4}-7", turn):
            is_own = int(turn[:8] + turn[9:13], 16) >= round(forked_at * 1000)
        elif payload.started_at:
            is_own = payload.started_at >= int(forked_at)
        else:
            is_own = written_at - (carry.copied_at or 0) > _COPYING_PAUSE
    if is_own:
        carry.copied_at = None
    elif payload.type in ("token_count", "task_complete", "agent_message"):
        carry.copied_at = written_at


def _read_bare_line(facts: Facts, text: bytes) -> None:
    line = _BARE_LINES.decode(text) or _BareLine()
    if line.id and not line.type and facts.created_at is None:
        facts.created_at, facts.is_obsolete = seconds(line.timestamp) or 0, True
        facts.branch = line.git.branch if line.git else None
    elif line.type == "message":
        said = "\n".join(part.text for part in line.content or ())
        if not is_context(said):
            _read_prompt(facts, said if line.role == "user" else "")
        elif found := re.search(_OLDEST_CWD, said):
            facts.cwd = found[1]
    elif line.type not in RESPONSE_ITEMS and not line.record_type:
        facts.note_unknown(line.type)


def _read_response(facts: Facts, item: _RolloutPayload) -> None:
    if item.type == "message":
        facts.has_conversation = True
    # A request for approval has no record of its own, only the call that will cause one.
    elif item.type == "function_call":
        if facts.permissions != "never" and b"require_escalated" in bytes(item.arguments):
            facts.turn, facts.waiting_for = "waiting", "approval"
    elif item.type == "function_call_output" and facts.turn == "waiting":
        facts.turn = "open"


def _read_event(
    facts: Facts, carry: _CodexCarry, event: _RolloutPayload, timestamp: str | None
) -> None:
    if event.type == "item_completed":
        if not facts.first_prompt and event.item and event.item.type == "UserMessage":
            parts = _TEXTS.decode(event.item.content) or []
            _read_prompt(facts, "\n".join(part.text for part in parts))
    elif event.type == "token_count":
        _read_token_count(facts, carry, event, timestamp)
    elif event.type == "task_started":
        facts.turn = "open"
    elif event.type in ("task_complete", "turn_aborted"):
        _read_ending(facts, event.error)
    elif event.type == "user_message" and not facts.first_prompt:
        _read_prompt(facts, _TEXT.decode(event.message) or "")
    elif event.thread_settings:
        tier = event.thread_settings.service_tier
        carry.variant = "" if tier in _STANDARD_TIERS else f"service_tier={tier}"
    elif event.goal:
        _read_prompt(facts, event.goal.as_typed)


def _read_ending(facts: Facts, error: _TurnFailure | None) -> None:
    facts.turn, cause = "closed", None
    if error:
        name = error.codex_error_info if isinstance(error.codex_error_info, str) else ""
        cause = _FAILURES.get(name) or cause_of(error.message)
        # An account with no credit left has the same code as a limit that will lift.
        if name in _LIMITS and cause != "credit":
            facts.turn, cause = "limited", None
    facts.note_outcome(cause)


def _read_prompt(facts: Facts, text: str) -> None:
    facts.first_prompt = facts.first_prompt or typed(text)[:TITLE_LIMIT] or None
    facts.has_conversation = True


def _read_usage_record(
    facts: Facts, carry: _CodexCarry, record: _RolloutPayload, timestamp: str | None
) -> None:
    if carry.copied_at is not None or not (usage := record.usage):
        return
    if record.response_id is None or record.response_id != carry.response_id:
        carry.itemised, carry.response_id = True, record.response_id
        facts.spend(_tariff(facts, carry, usage, timestamp), usage.tokens())


def _tariff(facts: Facts, carry: _CodexCarry, request: _CodexUsage, at: str | None) -> Tariff:
    size = size_step(request.input_tokens)
    return _made_once(facts.model or "", (at or "")[:10], size, carry.variant)


def _read_token_count(
    facts: Facts, carry: _CodexCarry, event: _RolloutPayload, timestamp: str | None
) -> None:
    if limits := event.rate_limits:
        short, long = limits.primary or _NO_WINDOW, limits.secondary or _NO_WINDOW
        is_long = (long.used_percent, long.resets_at or 0) > (
            short.used_percent,
            short.resets_at or 0,
        )
        fullest = long if is_long else short
        facts.resets_at, facts.quota_used = fullest.resets_at, fullest.used_percent
    if event.info is None:
        return
    total, last, before = event.info.total_token_usage, event.info.last_token_usage, carry.total
    facts.context_window = event.info.model_context_window
    if last:
        facts.context_tokens = last.input_tokens + last.output_tokens
    if carry.itemised or total is None or total == before:
        return
    carry.total = total
    if carry.copied_at is None:
        last = last or _NO_USAGE
        restarted = total.input_tokens < before.input_tokens if before else carry.inherits
        used = last.tokens() if restarted else total.tokens(before)
        facts.spend(_tariff(facts, carry, last, timestamp), used)
