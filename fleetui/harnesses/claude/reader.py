"""Folding a Claude transcript. Entries are identified by `uuid` and chained by `parentUuid`."""

import re
from datetime import datetime, timedelta
from itertools import filterfalse
from operator import attrgetter

import msgspec
from msgspec import Struct, field

from fleetui.harnesses.api_errors import cause_of
from fleetui.harnesses.claude.entries import (
    COPY_MARK,
    ENTRIES,
    JOIN,
    KINDS,
    RUN,
    ApiMessage,
    ClaudeEntry,
    blocks,
    is_known,
    is_request,
    texts,
)
from fleetui.harnesses.claude.prompts import INTERRUPTED, LOCAL, prompt
from fleetui.harnesses.claude.usage import Counted, context_tokens, count_replies
from fleetui.harnesses.reading import (
    TITLE_LIMIT,
    ChainEvent,
    ChainEventKind,
    Facts,
    Insertion,
    Reading,
    TurnState,
    seconds,
)
from fleetui.model.failures import FailureCause

REPLACED: frozenset[str] = frozenset()

_PLAIN_ENTRYPOINTS = frozenset({None, "cli", "sdk-cli", "claude-vscode", "claude-desktop"})
_TURN_GOES_ON = frozenset({None, "tool_use", "pause_turn"})
_is_usual = re.compile(rb'\[\{"type":"t(?:ool_use|ext|hinking)"').match
"""The CLI writes one block an entry, so content that begins like this need not be decoded."""
_FAILURES: dict[bytes, FailureCause] = {
    b'"authentication_failed"': "login",
    b'"oauth_org_not_allowed"': "login",
    b'"cloud_credential_error"': "login",
    b'"verification_required"': "login",
    b'"billing_error"': "credit",
    b'"account_on_hold"': "credit",
    b'"overloaded"': "overload",
    b'"invalid_request"': "refused",
    b'"model_not_found"': "refused",
}
_type_of = attrgetter("type")
_LIMIT = b'"rate_limit"'


class _ClaudeCarry(Struct, array_like=True):
    """Kept in `Facts.carry` for the next chunk: the last entry, and the reply last counted."""

    last_id: str | None = None
    counted: Counted = field(default_factory=Counted)
    open_since: int = 0
    """The position at which the turn in progress began, as far as is known."""
    has_called_tools: bool = False
    last_bookkeeping: str | None = None
    is_new_run: bool = False
    has_main_chain: bool = False
    """False in a subagent's file. Old versions put subagents' entries in the session's own."""


def fold(reading: Reading, kind: str, chunk: bytes) -> None:
    facts = reading.facts
    carry = (
        msgspec.msgpack.decode(facts.carry, type=_ClaudeCarry) if facts.carry else _ClaudeCarry()
    )
    entries = ENTRIES.entries(chunk, reading.note_damage)
    if not KINDS.issuperset(map(_type_of, entries)):
        for entry_type in filterfalse(is_known, map(_type_of, entries)):
            facts.note_unknown(entry_type)
    chain = _follow_chain(reading, carry, entries)
    count_replies(reading, carry.counted, chain)
    if carry.counted.interleaves:
        chain = [entry for entry in chain if not entry.is_sidechain]
    _read_beginning(facts, chain)
    _read_end(facts, chain)
    facts.carry = msgspec.msgpack.encode(carry)


def _follow_chain(
    reading: Reading, carry: _ClaudeCarry, entries: list[ClaudeEntry]
) -> list[ClaudeEntry]:
    """Put the entries in the ledger, and return those that are new links of the conversation."""
    facts, events, chain = reading.facts, reading.added.chain, []
    add_id, position, last_id = reading.added.ids.append, facts.entries, carry.last_id
    for entry in entries:
        uuid = entry.uuid
        if not uuid:
            if entry.type in ("user", "assistant"):  # No release writes one, nor resumes it.
                facts.note_unknown(f"{entry.type} with no uuid")
            _read_bookkeeping(reading, entry)
            _read_chain_bookkeeping(reading, carry, entry, position)
            continue
        # Nearly every entry follows the one before, which proves it new without a look-up,
        # unless a store may have been given it twice.
        is_irregular = (
            entry.parent_uuid != last_id or facts.gaps or (facts.branched and facts.sdk_entries)
        )
        if is_irregular and not _link(reading, carry, entry, position, last_id):
            carry.is_new_run = False  # The run that began here began with this duplicate.
            continue
        by_sdk = entry.entrypoint not in _PLAIN_ENTRYPOINTS
        if carry.is_new_run and by_sdk:
            events.append(ChainEvent("run", position, None, _time_of(entry), True))
        if entry.fleetui_copy_of:
            events.append(ChainEvent("copy", position))
        else:
            chain.append(entry)
        if entry.is_sidechain and carry.has_main_chain:
            events.append(ChainEvent("side", position))
            carry.counted.interleaves = True
        else:
            last_id, carry.has_main_chain = uuid, not entry.is_sidechain
            if entry.type == "assistant" and entry.message:
                _read_reply(reading, carry, entry, entry.message, position, by_sdk)
            elif entry.interrupted_message_id:
                reading.end_turn(position + 1, entry.timestamp)
                facts.note_outcome(None)
        add_id(uuid)
        position += 1
        facts.exited_cleanly = carry.is_new_run = False
        carry.last_bookkeeping = None
        if by_sdk:
            facts.sdk_entries = position
    facts.entries, carry.last_id = position, last_id
    return chain


def _read_reply(
    reading: Reading,
    carry: _ClaudeCarry,
    entry: ClaudeEntry,
    message: ApiMessage,
    position: int,
    by_sdk: bool,
) -> None:
    facts = reading.facts
    facts.cost = None  # The CLI's figure is from its last exit.
    if entry.is_api_error_message:
        facts.note_outcome(_failure(entry))
    elif facts.failure and message.model != "<synthetic>":
        facts.note_outcome(None)
    if not _is_usual(message.content):
        for block in blocks(entry):
            if not block.is_known_in_reply:
                facts.note_unknown(f"assistant/{block.type}")
    if message.stop_reason not in _TURN_GOES_ON:
        carry.open_since, carry.has_called_tools = position + 1, False
        reading.end_turn(position + 1, entry.timestamp)
        if message.model != "<synthetic>" and not entry.is_api_error_message:
            name = (message.id or entry.fleetui_copy_of or entry.uuid or "").partition(COPY_MARK)[0]
            ended_at = reading.added.turn_ends[-1][1]
            reading.added.chain.append(ChainEvent("answer", position, name, ended_at, by_sdk))
    elif by_sdk and message.stop_reason == "tool_use" and not carry.has_called_tools:
        carry.has_called_tools = True
        reading.added.chain.append(ChainEvent("tools", position, None, _time_of(entry), True))


def _failure(entry: ClaudeEntry) -> FailureCause | None:
    """Old versions have only the text, and the current one calls a 400 `unknown`."""
    if (error := bytes(entry.error)) == _LIMIT:
        return None
    return _FAILURES.get(error) or cause_of(" ".join(texts(entry) or ()), entry.api_error_status)


def _link(
    reading: Reading, carry: _ClaudeCarry, entry: ClaudeEntry, position: int, last_id: str | None
) -> bool:
    """Record what an entry shows that may not simply follow the one before it.

    Returns False if it is a duplicate.
    """
    facts, uuid, parent = reading.facts, entry.uuid or "", entry.parent_uuid
    follows = parent or entry.logical_parent_uuid
    if reading.knows(uuid):
        facts.branched = True
        repeat = ChainEvent("repeat", position, uuid, parent=follows)
        if entry.subtype == "compact_boundary":
            repeat.is_compaction, repeat.by_sdk = True, is_by_sdk(entry)
            _read_boundary(repeat, entry)
        reading.added.chain.append(repeat)
        return False
    gaps = facts.gaps or {}
    if gaps.pop(uuid, None) is not None:
        facts.disordered = True
    links_to_another_file = position == 0 and (entry.forked_from or entry.is_sidechain)
    parent_at = reading.position_of(parent) if parent else None
    if parent and not links_to_another_file and parent_at is None:
        gaps.setdefault(parent, position)
    facts.gaps = gaps or None
    if parent == last_id or links_to_another_file or (entry.is_sidechain and carry.has_main_chain):
        return True
    # Tools that run side by side branch off within their turn, yet the model is shown them all.
    if parent_at is not None and parent_at >= carry.open_since and not is_request(entry):
        return True
    by_sdk = is_by_sdk(entry)
    event = ChainEvent("branch", position, None, _time_of(entry), by_sdk, follows)
    if entry.subtype == "compact_boundary":
        event.kind = "compaction"
        _read_boundary(event, entry)
    reading.added.chain.append(event)
    facts.branched |= follows != last_id
    carry.open_since, carry.has_called_tools = position, False
    return True


def _read_boundary(event: ChainEvent, boundary: ClaudeEntry) -> None:
    if metadata := boundary.compact_metadata:
        kept = metadata.preserved_messages
        event.took, event.entries = metadata.duration_ms / 1000, tuple(kept.uuids if kept else ())


def _read_chain_bookkeeping(
    reading: Reading, carry: _ClaudeCarry, entry: ClaudeEntry, position: int
) -> None:
    facts, events, kind = reading.facts, reading.added.chain, entry.type
    # A process records its route between taking its first prompt and writing it down.
    carry.is_new_run |= kind == "api-request-route" and carry.last_bookkeeping == "queue-operation"
    if kind in ("queue-operation", "last-prompt"):  # On a busy machine, others come in between.
        carry.last_bookkeeping = kind
    if kind == "last-prompt" and entry.leaf_uuid:
        events.append(ChainEvent("leaf", position, entry.leaf_uuid))
    elif kind == JOIN and (join := entry.join):
        left, tips = tuple(join.left), tuple(join.earlier_tips)
        events.append(event := ChainEvent("join", position, None, join.at, False, None, left, tips))
        if join.restored or join.unseen_by:
            event.insertion = Insertion(join.restored, join.unseen_by, join.relinked)
        facts.joins, facts.disordered = facts.joins + join.relinked, False
        # A chain that steps over a hole is whole, but the hole's entries are still lost.
        if missing := [parent for parent in join.missing if not reading.knows(parent)]:
            facts.gaps = dict.fromkeys(missing, position) | (facts.gaps or {})
            facts.branched = True
    elif kind == RUN and (run := entry.run):
        how: ChainEventKind = "rewound" if run.rewound else "resumed"
        events.append(ChainEvent(how, position, run.first, run.at, True, run.parent))


def is_by_sdk(entry: ClaudeEntry) -> bool:
    return entry.entrypoint not in _PLAIN_ENTRYPOINTS


def _time_of(entry: ClaudeEntry) -> float:
    return seconds(entry.timestamp) or 0.0


def _read_bookkeeping(reading: Reading, entry: ClaudeEntry) -> None:
    facts = reading.facts
    if entry.custom_title:
        facts.given_title = entry.custom_title[:TITLE_LIMIT]
    elif entry.ai_title:
        facts.generated_title = entry.ai_title[:TITLE_LIMIT]
    elif entry.type == "cost-state":
        facts.exited_cleanly = True
        facts.cost = None if entry.has_unknown_model_cost else entry.total_cost
    elif entry.pr_url:
        facts.pull_request = entry.pr_url[:TITLE_LIMIT]
    elif entry.relocated_cwd:
        facts.moved_to = entry.relocated_cwd
    # Old versions named sessions with summaries, and wrote them in other sessions' files too.
    elif entry.summary and entry.leaf_uuid and reading.knows(entry.leaf_uuid):
        facts.generated_title = entry.summary[:TITLE_LIMIT]


def _read_beginning(facts: Facts, chain: list[ClaudeEntry]) -> None:
    for entry in chain:
        if facts.first_prompt and facts.cwd and facts.created_at:
            return
        facts.cwd = facts.cwd or entry.cwd
        facts.created_at = facts.created_at or seconds(entry.timestamp)
        facts.has_conversation |= entry.type in ("user", "assistant")
        if not facts.first_prompt and (text := prompt(entry)):
            facts.first_prompt = text[:TITLE_LIMIT]


def _read_end(facts: Facts, chain: list[ClaudeEntry]) -> None:
    """Facts of which only the latest value counts are looked for from the end."""
    if not chain:
        return
    latest = chain[::-1]
    facts.sdk = facts.sdk_entries == facts.entries
    facts.later_cwd = next((entry.cwd for entry in latest if entry.cwd), facts.later_cwd)
    facts.branch = next((entry.git_branch for entry in latest if entry.git_branch), facts.branch)
    modes = filter(None, map(attrgetter("permission_mode"), latest))
    facts.permissions = next(modes, facts.permissions)
    for message in (entry.message for entry in latest):
        if message and message.usage and message.model != "<synthetic>":
            facts.model = message.model or facts.model
            facts.context_tokens = context_tokens(message.usage)
            break
    for entry in latest:
        if turn := _turn_after(entry):
            facts.turn, facts.active_at = turn, seconds(entry.timestamp)
            facts.resets_at = _reset_time(entry) if turn == "limited" else None
            return


def _turn_after(entry: ClaudeEntry) -> TurnState | None:
    if entry.type == "assistant":
        if entry.is_api_error_message:
            return "limited" if bytes(entry.error) == _LIMIT else "closed"
        goes_on = entry.message is None or entry.message.stop_reason in _TURN_GOES_ON
        return "open" if goes_on else "closed"
    if entry.type != "user" or entry.is_meta or entry.is_compact_summary:
        return None
    text = "".join(texts(entry) or ()).lstrip()
    if entry.interrupted_message_id or text.startswith(INTERRUPTED):
        return "closed"
    return None if text.startswith(LOCAL) else "open"


def _reset_time(entry: ClaudeEntry) -> float | None:
    """The time in `… resets 3:30pm (Europe/Paris)`: the entry has it nowhere else."""
    from zoneinfo import ZoneInfo

    pattern = r"resets (?:(\w{3} \d+),? (?:at )?)?(\d+)(:\d\d)?([ap]m) \(([\w/+-]+)\)"
    found = re.search(pattern, " ".join(texts(entry) or ()))
    said_at = seconds(entry.timestamp)
    if not found or not said_at:
        return None
    day, hour, minutes, half, zone = found.groups()
    try:
        now = datetime.fromtimestamp(said_at, ZoneInfo(zone))
        words = f"{now.year} {day or format(now, '%b %d')} {hour}{minutes or ':00'}{half}"
        reset = datetime.strptime(words, "%Y %b %d %I:%M%p").replace(tzinfo=now.tzinfo)
        if reset < now - timedelta(minutes=1):
            reset = reset.replace(year=now.year + 1) if day else reset + timedelta(days=1)
    except (ValueError, LookupError, OSError):
        return None
    return reset.timestamp()
