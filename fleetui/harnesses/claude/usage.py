"""Counting the tokens of Claude's replies, each once, under the tariff that it was billed at."""

from msgspec import Struct

from fleetui.harnesses.claude.entries import ApiUsage, ClaudeEntry
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.harnesses.reading import Reading, Tariff, size_step
from fleetui.model.session import Tokens

_BILLED_APART = ("advisor_message", "compaction")
"""The steps of a reply that its own counts leave out."""
_STANDARD = frozenset({None, "", "standard", "global", "not_available"})
_INTERLEAVED_REPLIES = 16

_Share = tuple[tuple[str, str, int, str, bool], int, int, int, int]
"""A `Tariff` and its `Tokens`, as plain tuples, which are much quicker to make."""


class _Step(ApiUsage, gc=False):
    """One of a reply's `iterations`."""

    type: str | None = None
    model: str | None = None


class Counted(Struct, array_like=True):
    """What counting needs in order to go on with the next chunk."""

    recent: dict[str, list[_Share]] = {}
    """The latest replies by id. More parts of them may come."""
    interleaves: bool = False
    """Subagents write to this file too, so other replies may come between the parts of one."""
    copied_from: str | None = None
    """The other session that all replies so far have named as theirs."""
    has_own: bool = False


_STEPS = LineDecoder(list[_Step])


def count_replies(reading: Reading, counted: Counted, entries: list[ClaudeEntry]) -> None:
    """Each part of a reply repeats its usage, so a part replaces the one before it."""
    facts, own_id = reading.facts, reading.session_id
    replies: dict[str, ClaudeEntry] = {}
    for entry in entries:
        message = entry.message
        if message is None or message.usage is None or message.model == "<synthetic>":
            continue
        if entry.request_session_id or entry.forked_from:
            facts.forked_from = entry.request_session_id or facts.forked_from or ""
            continue
        if entry.session_id in (own_id, None):
            if counted.copied_from:  # Old versions resumed by copying a session into a new file.
                facts.usage, facts.forked_from = None, counted.copied_from
                replies, counted.recent, counted.copied_from = {}, {}, None
            counted.has_own = True
        elif entry.is_sidechain and not counted.interleaves:
            continue  # A fork has its parent's subagents, or links to them.
        elif not counted.has_own:
            counted.copied_from = entry.session_id
        replies[message.id or entry.uuid or ""] = entry
    totals: dict[tuple[str, str, int, str, bool], list[int]] = {}
    recent = counted.recent
    for reply_id, entry in replies.items():
        for tariff, *tokens in recent.pop(reply_id, ()):
            facts.spend(Tariff(*tariff), Tokens(*(-count for count in tokens)))
        recent[reply_id] = shares = _shares(entry)
        for tariff, fresh, output, read, written in shares:
            total = totals.get(tariff) or totals.setdefault(tariff, [0, 0, 0, 0])
            total[0] += fresh
            total[1] += output
            total[2] += read
            total[3] += written
    for tariff, total in totals.items():
        facts.spend(Tariff(*tariff), Tokens(*total))
    kept = _INTERLEAVED_REPLIES if counted.interleaves else 1
    counted.recent = {reply_id: recent[reply_id] for reply_id in list(recent)[-kept:]}


def context_tokens(usage: ApiUsage) -> int:
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return (usage.input_tokens or 0) + (usage.output_tokens or 0) + cached


def _shares(entry: ClaudeEntry) -> list[_Share]:
    assert entry.message and entry.message.usage
    usage, model, day = entry.message.usage, entry.message.model or "", (entry.timestamp or "")[:10]
    shares = _shares_of(usage, model, day)
    if len(usage.iterations) > len("null"):
        for step in _STEPS.decode(usage.iterations) or ():
            if step.type in _BILLED_APART:
                shares += _shares_of(step, step.model or model, day)
    return shares


def _shares_of(usage: ApiUsage, model: str, day: str) -> list[_Share]:
    fresh, output = usage.input_tokens or 0, usage.output_tokens or 0
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    size, variant = size_step(fresh + read + written), ""
    if not _STANDARD.issuperset(given := (usage.speed, usage.service_tier, usage.inference_geo)):
        named = zip(("speed", "service_tier", "inference_geo"), given, strict=True)
        variant = ",".join(f"{name}={value}" for name, value in named if value not in _STANDARD)
    tariff = (model, day, size, variant, False)
    if not (usage.cache_creation and (lasting := usage.cache_creation.ephemeral_1h_input_tokens)):
        return [(tariff, fresh, output, read, written)]
    return [
        (tariff, fresh, output, read, max(0, written - lasting)),
        ((model, day, size, variant, True), 0, 0, 0, lasting),
    ]
