"""Folding the files of a Grok session folder."""

import os
import time

from msgspec import Raw, Struct, field

from fleetui.harnesses.api_errors import cause_of
from fleetui.harnesses.grok.entries import KINDS, UpdateMeta, typed
from fleetui.harnesses.grok.layout import EVENTS, SIGNALS, SUBAGENT, SUMMARY, group_cwd
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.reading import (
    TITLE_LIMIT,
    UNKNOWN_SIZE,
    Facts,
    Reading,
    Tariff,
    seconds,
    size_step,
)
from fleetui.model.dialogs import WAITING_FOR
from fleetui.model.session import Tokens

REPLACED = frozenset({SUMMARY, SIGNALS, SUBAGENT})

_TICKS_PER_DOLLAR = 1e10
_FAR_FUTURE = 1e11
_UNPRICED = b"unpriced"


class _GrokUsage(Struct, rename="camel"):
    """One turn's tokens and cost. `input_tokens` includes the cache's."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_read_tokens: int = 0
    cache_creation_tokens: int = 0
    model_calls: int = 0
    cost_usd_ticks: int | None = None
    model_usage: "dict[str, _GrokUsage]" = {}

    def tokens(self) -> Tokens:
        read, written = self.cached_read_tokens, self.cache_creation_tokens
        return Tokens(max(0, self.input_tokens - read - written), self.output_tokens, read, written)


class _SessionUpdate(Struct, gc=False):
    """The fields that facts come from, of an update of any kind."""

    kind: str | None = field(default=None, name="sessionUpdate")
    content: Raw = Raw()
    stop_reason: str | None = None
    agent_result: str | None = None
    usage: _GrokUsage | None = None
    meta: UpdateMeta | None = field(default=None, name="_meta")


class _ParamsMeta(Struct, gc=False, rename="camel"):
    """An update's id, which starts with that of the session that first wrote it."""

    event_id: str | None = None


class _UpdateParams(Struct, gc=False):
    """The `params` of a line, which wrap its update."""

    update: _SessionUpdate | None = None
    meta: _ParamsMeta | None = field(default=None, name="_meta")


class _UpdateLine(_UpdateParams, gc=False):
    """One line of `updates.jsonl`, decoded for its facts. The first releases had no `params`."""

    timestamp: float | None = None
    params: _UpdateParams | None = None


class _GrokEvent(Struct, gc=False):
    """One line of `events.jsonl`."""

    type: str | None = None
    ts: str | None = None
    tool_name: str | None = None
    yolo_mode: bool | None = None


class _SummaryInfo(Struct):
    """The `info` of `summary.json`."""

    cwd: str | None = None


class _SummaryFile(Struct):
    """`summary.json`: the session's folder, model, title and parent."""

    info: _SummaryInfo | None = None
    created_at: str | None = None
    current_model_id: str | None = None
    head_branch: str | None = None
    generated_title: str | None = None
    parent_session_id: str | None = None


class _SignalsFile(Struct, rename="camel"):
    """`signals.json`: how full the model's context is."""

    context_tokens_used: int | None = None
    context_window_tokens: int | None = None


_LINES = LineDecoder(_UpdateLine)
_EVENTS = LineDecoder(_GrokEvent)
_SUMMARY = LineDecoder(_SummaryFile)
_SIGNALS = LineDecoder(_SignalsFile)


def fold(reading: Reading, kind: str, chunk: bytes) -> None:
    facts = reading.facts
    if kind == SUMMARY:
        _read_summary(reading, chunk)
    elif kind == EVENTS:
        for event in _EVENTS.entries(chunk):
            _read_event(facts, event)
    elif kind == SIGNALS:
        signals = _SIGNALS.decode(chunk) or _SignalsFile()
        facts.context_tokens = signals.context_tokens_used
        facts.context_window = signals.context_window_tokens
    elif kind == SUBAGENT:
        facts.child = reading.path.split("/")[-2]
    else:
        _read_updates(reading, chunk)


def _group_cwd(reading: Reading) -> str | None:
    return group_cwd(os.path.dirname(os.path.dirname(reading.path)))


def _read_summary(reading: Reading, document: bytes) -> None:
    facts, summary = reading.facts, _SUMMARY.decode(document)
    if summary is None:
        reading.note_damage(0)
        summary = _SummaryFile()
    facts.cwd = _group_cwd(reading) or (summary.info.cwd if summary.info else None)
    facts.created_at = seconds(summary.created_at)
    facts.model = summary.current_model_id
    facts.branch = summary.head_branch
    facts.generated_title = (summary.generated_title or "")[:TITLE_LIMIT] or None
    facts.forked_from = summary.parent_session_id


def _read_event(facts: Facts, event: _GrokEvent) -> None:
    """The transcript knows better how a turn ended, but older releases write its start late."""
    asks = event.tool_name == "ask_user_question"
    if event.type == "permission_requested":
        facts.turn, facts.waiting_for = "waiting", WAITING_FOR["approval"]
    elif asks and event.type != "tool_completed":
        facts.turn, facts.waiting_for = "waiting", WAITING_FOR["question"]
    elif event.type == "turn_ended":
        facts.turn = facts.waiting_for = facts.active_at = None
    elif event.type == "turn_started":
        facts.turn, facts.waiting_for, facts.active_at = "open", None, seconds(event.ts)
        facts.permissions = "always-approve" if event.yolo_mode else None
    elif facts.turn and (asks or event.type == "permission_resolved"):
        facts.turn, facts.waiting_for = "open", None


def _read_updates(reading: Reading, chunk: bytes) -> None:
    facts = reading.facts
    facts.cwd = facts.cwd or _group_cwd(reading)
    lines, ids = numbered_lines(chunk, facts.entries)
    for index, line in _LINES.by_line(lines, chunk, reading.note_damage):
        params = line.params or line
        update = params.update
        if update is None or update.kind not in KINDS:
            facts.note_unknown(update.kind if update else None)
        elif update.kind == "user_message_chunk":
            facts.turn, facts.has_conversation, facts.active_at = "open", True, line.timestamp
            if not facts.first_prompt:
                facts.first_prompt = typed(update.content, update.meta)[:TITLE_LIMIT] or None
        elif update.kind == "turn_completed":
            facts.turn = "limited" if update.stop_reason == "rate_limit" else "closed"
            facts.was_cut_off = update.stop_reason == "interrupted"
            facts.active_at = facts.active_at if facts.was_cut_off else line.timestamp
            has_failed = update.stop_reason == "error"
            facts.note_outcome(cause_of(update.agent_result or "") if has_failed else None)
            reading.end_turn(facts.entries + index + 1, line.timestamp)
            # A fork's copied history keeps the event ids of the session that paid for it.
            event_id = params.meta.event_id if params.meta else None
            if update.usage and (not event_id or event_id.startswith(reading.session_id)):
                _spend(facts, update.usage, line.timestamp)
    facts.entries += len(ids)
    reading.added.ids += ids


def _spend(facts: Facts, usage: _GrokUsage, at: float | None) -> None:
    facts.counts_subagents = True
    day = time.strftime("%Y-%m-%d", time.gmtime(at)) if at and 0 < at < _FAR_FUTURE else ""
    for model, share in (usage.model_usage or {"": usage}).items():
        # The counts are a whole turn's, so a large one says little of each request's size.
        size = size_step(share.input_tokens)
        size = UNKNOWN_SIZE if size and share.model_calls != 1 else size
        facts.spend(Tariff(model, day, size), share.tokens())
    if usage.cost_usd_ticks is None:
        facts.cost, facts.carry = None, _UNPRICED
    elif facts.carry != _UNPRICED:
        facts.cost = (facts.cost or 0) + usage.cost_usd_ticks / _TICKS_PER_DOLLAR
