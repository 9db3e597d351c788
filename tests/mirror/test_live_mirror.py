"""The follower mirrors a session as it grows, through outages and other writers."""

import pytest

from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.repair import repair
from fleetui.state.context import Context
from tests.support.looking import event_kinds, row, rows
from tests.support.mirroring import act, claude_key, claude_turns, lines, ref_of, verdict


def follow(author, context=None, **options):
    return LiveMirror(context or Context.load(), ref_of(author), str(author.home), **options)


def test_each_flush_leaves_the_session_synced(write, each_harness):
    author = write(each_harness)
    follower = follow(author)
    assert follower.flush()
    author.turn("a")
    assert follower.flush() and row(author).mirror == "synced"
    with author.subagent("look") as subagent:
        subagent.reply("seen")
    author.title("renamed")
    assert follower.finish() and verdict(row(author)) == ("both", "synced")
    author.turn("by a plain CLI")
    assert row(author, grace=0).mirror == "behind"


def test_a_flush_sends_only_what_is_new_and_an_idle_one_nothing(write, redis_url, proxy):
    link = proxy(redis_url)
    author = write("claude").turn("x" * 200_000)
    follower = follow(author, Context.load({"store": link.url}))
    assert follower.flush()
    before = link.sent + link.received
    assert follower.flush() and link.sent + link.received == before
    author.turn("b")
    assert follower.flush() and before < link.sent + link.received < before + 20_000


def test_an_outage_delays_entries_and_keeps_their_order(write, redis_url, proxy, each_harness):
    link = proxy(redis_url)
    author = write(each_harness).turn("a")
    follower = follow(author, Context.load({"store": link.url}))
    assert follower.flush()
    link.cut()
    author.turn("b")
    assert not follower.flush() and follower.error
    link.heal()
    author.turn("c")
    assert follower.finish()
    assert verdict(row(author, store=link.url)) == ("both", "synced")
    assert "mirror.error" not in event_kinds()


def test_a_last_flush_that_fails_is_an_alarm_until_it_is_made_good(write, redis_url, proxy):
    link = proxy(redis_url)
    context, author = Context.load({"store": link.url}), write("codex").turn("a")
    link.cut()
    assert not follow(author, context).finish()
    link.heal()
    assert "mirror.error" in event_kinds()
    assert row(author, store=link.url).mirror == "dropped"
    act(repair, author, context=context)
    assert row(author, store=link.url).mirror == "synced"


def test_the_last_flush_refills_a_store_that_lost_its_data(write, context):
    author = write("claude").turn("a")
    follower = follow(author)
    assert follower.flush()
    context.store.delete(claude_key(author))
    assert follower.finish() and row(author).mirror == "synced"


def test_holes_are_repaired_before_anything_is_added(write, context):
    author = write("claude")
    first, _, third, _ = claude_turns(author, "a", "b", "c", "d")
    context.store.append(claude_key(author), first + third)
    assert follow(author).flush()
    assert context.store.read(claude_key(author)).entries == lines(author.path)


def test_without_its_lease_it_writes_nothing(write, context):
    author, lease = write("grok").turn("a"), [True]
    follower = follow(author, allowed=lambda: bool(lease))
    assert follower.flush()
    stamps = context.store.list_all()
    lease.clear()
    author.turn("b")
    assert not follower.flush() and "lease" in follower.error
    assert context.store.list_all() == stamps


@pytest.mark.parametrize("flushes_between", [False, True])
def test_another_writers_branch_is_never_interleaved(write, context, flushes_between):
    author = write("claude").turn("a")
    follower, key = follow(author), claude_key(author)
    assert follower.flush()
    shared = author.path.read_bytes()
    [theirs] = claude_turns(author, "theirs")
    author.path.write_bytes(shared)
    context.store.append(key, theirs)
    if flushes_between:
        follower = follow(author)
        assert follower.flush()
    write("claude", id=author.id).turn("ours")
    assert not follower.flush() and "branch" in follower.error
    assert context.store.read(key).entries == shared.splitlines() + theirs


def test_a_line_is_sent_once_whenever_its_newline_comes(write, context, each_harness):
    author = write(each_harness).turn("a").turn("b")
    whole, follower = author.path.read_bytes(), follow(author)
    first = whole.index(b"\n")
    for cut in (first - 5, first, first + 1, first + 9, len(whole) - 1, len(whole)):
        author.path.write_bytes(whole[:cut])
        assert follower.flush(), follower.error
    [key] = [key for key in context.store.list_all() if not key.subpath]
    assert len(context.store.read(key).entries) == len(lines(author.path))
    assert row(author).mirror == "synced"


def test_a_codex_forks_parent_goes_with_it(write):
    parent = write("codex").turn("a")
    assert follow(parent.fork().turn("b")).finish()
    assert [one.mirror for one in rows().values()] == ["synced", "synced"]


def test_snapshots_do_not_pile_up(write, store_url):
    context, author = Context.load({"store": store_url}), write("grok").turn("a")
    follower = follow(author, context)
    for number in range(12):
        (author.path.parent / "usage.json").write_text(f'{{"turns": {number}}}')
        assert follower.flush(), follower.error
    [key] = [key for key in context.store.list_all() if key.subpath == "files/usage.json"]
    snapshots = context.store.read(key).entries
    assert len(snapshots) <= 4 and b"11" in snapshots[-1].partition(b"turns")[2][:8]
