"""Each token is counted once, and priced as it was billed or not at all."""

import time
from contextlib import closing

import pytest

from fleetui.model.session import Tokens
from fleetui.sessions.table import SessionTable
from tests.support.entries import START, ClaudeEntries, CodexEntries, GrokEntries
from tests.support.looking import row

SENT = {"input_tokens": 10_000}
HOUR = {
    "cache_creation_input_tokens": 30_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 20_000},
}
FEBRUARY, DECEMBER = 1_770_000_000, 1_797_000_000


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("claude-opus-4-6", SENT | {"speed": "standard", "inference_geo": "not_available"}, 0.05),
        ("claude-opus-4-6", HOUR, 0.2625),
        ("claude-opus-4-8", SENT | {"speed": "fast"}, 0.1),
        ("claude-sonnet-4-5", SENT | {"speed": "fast"}, None),
        ("claude-sonnet-4-5", SENT | {"service_tier": "priority"}, None),
        ("claude-sonnet-4-5", {"input_tokens": 200_000}, 0.6),
        ("claude-sonnet-4-5", {"input_tokens": 10_000, "cache_read_input_tokens": 200_000}, 0.18),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", SENT, 0.033),
        ("claude-sonnet-4-5@20250929", SENT, 0.03),
        ("anthropic/claude-opus-4.6", SENT, 0.05),
        ("gpt-5.4", HOUR, None),
    ],
)
def test_a_reply_is_priced_at_its_own_tariff(model, usage, cost):
    assert row(ClaudeEntries().user("Go").reply(usage=usage, model=model)).cost_usd == cost


def test_a_price_is_that_of_the_day():
    before, after = (
        ClaudeEntries(now=now).user("Go").reply(usage={"input_tokens": 300_000})
        for now in (FEBRUARY, START)
    )
    assert (row(before).cost_usd, row(after).cost_usd) == (3.0, 1.5)


def test_an_advisor_is_counted_once_at_its_own_price():
    advice = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 2_000}
    usage = SENT | {"iterations": [{"type": "message", **SENT}, advice]}
    session = ClaudeEntries().user("Go")
    for _ in range(2):
        session.reply(usage=usage, model="claude-haiku-4-5", id="one")
    assert (row(session).tokens, row(session).cost_usd) == (Tokens(12_000), 0.02)
    assert session.facts().context_tokens == 10_000


def test_the_parts_of_replies_that_interleave_count_once():
    session = ClaudeEntries().user("Go")
    helpers = [ClaudeEntries(session.id, isSidechain=True).user("Look") for _ in range(2)]
    for output in (1, 9):
        for number, helper in enumerate(helpers):
            helper.reply(usage={"output_tokens": output}, id=f"reply {number}")
    assert list(session.facts().usage.values()) == [Tokens(output=18)]


def test_claude_history_that_another_session_paid_for():
    parent = ClaudeEntries().user("Go").reply(usage=SENT)
    resumed = ClaudeEntries()
    resumed.path.write_bytes(parent.path.read_bytes())
    assert row(resumed).tokens == Tokens(10_000)  # So far it may only have been renamed.
    resumed.last = parent.last
    resumed.user("More").reply()
    ClaudeEntries(parent.id, f"{resumed.id}/subagents/agent-1", isSidechain=True).reply()
    assert [row(resumed).tokens] == list(resumed.facts().usage.values()) == [Tokens(40, 4)]


def turn_id(when):
    digits = f"{int(when * 1000):012x}"
    return {"turn_id": f"{digits[:8]}-{digits[8:]}-7000-8000-000000000000"}


@pytest.mark.parametrize(
    ("copied", "own"),
    [
        (turn_id(START - 60), turn_id(START + 0.02)),
        ({"turn_id": "old", "started_at": START - 60}, {"turn_id": "new", "started_at": START}),
        ({}, {"after": 5}),
    ],
)
def test_codex_history_that_a_fork_replays(copied, own):
    fork = CodexEntries(forked_from_id="parent").line("session_meta", id="parent")
    fork.turn("One", 900, **copied).turn("Two", 900, **copied)
    assert row(fork).tokens is None
    fork.turn("Three", **own).turn("Four", **own)
    assert [row(fork).tokens] == list(fork.facts().usage.values()) == [Tokens(140)]


def test_a_codex_total_that_starts_from_its_parents():
    fork = CodexEntries(forked_from_id="parent")
    fork.total = 9_000
    assert row(fork.turn("One").turn("Two")).tokens == Tokens(140)


def test_codex_tiers():
    session = CodexEntries(DECEMBER).turn("Standard", 100_000).turn("Long", 300_000)
    assert row(session).cost_usd == 0.25 + 1.5
    session.event("thread_settings_applied", thread_settings={"service_tier": "priority"})
    assert row(session.turn("Fast", 100_000)).cost_usd == 0.25 + 1.5 + 0.5
    session.event("thread_settings_applied", thread_settings={"service_tier": "novel"})
    assert row(session.turn("Unpriced")).cost_usd is None


def test_a_large_grok_turn_with_no_cost_of_its_own_cannot_be_priced():
    def turn(tokens):
        usage = {"modelUsage": {"grok-4.5": {"inputTokens": tokens, "modelCalls": 3}}}
        return GrokEntries().update("turn_completed", stop_reason="end_turn", usage=usage)

    assert row(turn(150_000)).cost_usd > 0
    assert row(turn(450_000)).cost_usd is None


def test_a_price_that_was_put_off_for_the_first_rows_follows_them(context, write):
    author = write("claude").turn("a")
    with closing(SessionTable(context)) as table:
        table.row_builder.prices.put_off_until = until = time.time() + 60
        [unpriced] = table.refresh().sessions.values()
        assert (unpriced.cost_usd, table.reviews) == (None, {unpriced.ref: until})
    assert row(author).cost_usd, "a row with no price must not have been saved"
