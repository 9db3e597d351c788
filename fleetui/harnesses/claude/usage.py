"""Counting the tokens of Claude's replies, each once, under the tariff that it was billed at."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from fleetui.harnesses.claude.entries import ApiUsage, ClaudeEntry
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.harnesses.reading import SIZE_STEPS, Reading, Tariff, size_step
from fleetui.model.session import Tokens

_BILLED_APART = ("advisor_message", "compaction")
"""The steps of a reply that its own counts leave out."""
_STANDARD = frozenset({None, "", "standard", "global", "not_available"})
_INTERLEAVED_REPLIES = 16
_NO_STEPS = len("null")

_Tariff = tuple[str, str, int, str, bool]
"""As a plain tuple, which is much quicker to make."""
_Shares = defaultdict[_Tariff, list[int]]
"""The four counts of `Tokens`, for each tariff."""


class _Step(ApiUsage, gc=False):
    """One of a reply's `iterations`."""

    type: str | None = None
    model: str | None = None


class Counted(Struct, array_like=True):
    """What counting needs in order to go on with the next chunk."""

    recent: dict[str, list[tuple[_Tariff, list[int]]]] = {}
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
        if entry.session_id == own_id or entry.session_id is None:
            if counted.copied_from:  # Old versions resumed by copying a session into a new file.
                facts.usage, facts.forked_from = None, counted.copied_from
                replies, counted.recent, counted.copied_from = {}, {}, None
            counted.has_own = True
        elif entry.is_sidechain and not counted.interleaves:
            continue  # A fork has its parent's subagents, or links to them.
        elif not counted.has_own:
            counted.copied_from = entry.session_id
        replies[message.id or entry.uuid or ""] = entry
    for reply_id in counted.recent.keys() & replies.keys():
        for tariff, tokens in counted.recent.pop(reply_id):
            facts.spend(Tariff(*tariff), Tokens(*(-count for count in tokens)))
    for tariff, counts in _shares(replies.values()).items():
        facts.spend(Tariff(*tariff), Tokens(*counts))
    kept = _INTERLEAVED_REPLIES if counted.interleaves else 1
    for reply_id in list(replies)[-kept:]:
        counted.recent[reply_id] = list(_shares([replies[reply_id]]).items())
    counted.recent = dict(list(counted.recent.items())[-kept:])


def context_tokens(usage: ApiUsage) -> int:
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return (usage.input_tokens or 0) + (usage.output_tokens or 0) + cached


def _shares(replies: Iterable[ClaudeEntry]) -> _Shares:
    shares: _Shares = defaultdict(lambda: [0, 0, 0, 0])
    for entry in replies:
        message, day = entry.message, (entry.timestamp or "")[:10]
        assert message and message.usage
        usage, model = message.usage, message.model or ""
        _add(shares, usage, model, day)
        if len(usage.iterations) > _NO_STEPS:
            for step in _STEPS.decode(usage.iterations) or ():
                if step.type in _BILLED_APART:
                    _add(shares, step, step.model or model, day)
    return shares


def _add(shares: _Shares, usage: ApiUsage, model: str, day: str) -> None:
    fresh, read = usage.input_tokens or 0, usage.cache_read_input_tokens or 0
    written = usage.cache_creation_input_tokens or 0
    size = size_step(sent) if (sent := fresh + read + written) > SIZE_STEPS[0] else 0
    variant = _variant(usage.speed, usage.service_tier, usage.inference_geo)
    if usage.cache_creation and (lasting := usage.cache_creation.ephemeral_1h_input_tokens):
        shares[model, day, size, variant, True][3] += lasting
        written = max(0, written - lasting)
    counts = shares[model, day, size, variant, False]
    counts[0] += fresh
    counts[1] += usage.output_tokens or 0
    counts[2] += read
    counts[3] += written


@lru_cache(maxsize=64)
def _variant(speed: str | None, service_tier: str | None, inference_geo: str | None) -> str:
    given = {"speed": speed, "service_tier": service_tier, "inference_geo": inference_geo}
    return ",".join(f"{name}={value}" for name, value in given.items() if value not in _STANDARD)
