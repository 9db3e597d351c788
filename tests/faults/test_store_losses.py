"""The store loses data, or its owner takes some out: which is an alarm, and what is kept."""

import json
import os
import shutil
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import redis

import fleetui
from fleetui.engine.view import snapshot
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.repair import repair
from fleetui.mirror.rescue import Rescue
from fleetui.observe.homes import Home
from fleetui.sessions.table import SessionTable
from fleetui.state.erasure import erase_traces
from fleetui.state.runs import Run, Runs, run_folder
from tests.support.mirroring import act, claude_key, claude_turns, lines, ref_of, uuids, verdict
from tests.support.servers import RedisServer
from tests.support.traces import files_holding
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hurry")]


@pytest.fixture
def host(fleet_at, redis_url, webhook):
    return fleet_at(None, store=redis_url, alerts=webhook.url).host("a")


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def own_redis(redis_server):
    """For tests that change a server's settings."""
    with RedisServer() as server, redis.Redis.from_url(server.url()) as client:
        yield server.url(), client


def served(host, *prompts, folder=None, **options):
    """A service's session, all stored, whose turns ended a minute ago. Returns its batches too."""
    options = {"sdk": True, "stamper": EntryStamper(now=time.time() - 60), **options}
    author = host.write(**options)
    if folder:
        author = type(author)(Path(host.env["TMPDIR"], folder), author.cwd, **options)
    batches = claude_turns(author, *prompts)
    for batch in batches:
        host.context.store.append(claude_key(author), batch)
    return author, batches


def only_stored(host, *prompts):
    author, batches = served(host, *prompts)
    author.path.unlink()
    return author, batches


def only_rescued(host, *prompts):
    author, _ = served(host, *prompts, folder=f"claude-resume-{os.urandom(4).hex()}")
    rescue = Rescue(host.context, Home("claude", str(author.home), "temporary"))
    rescue.hold()
    shutil.rmtree(author.home)
    rescue.close()
    return author


def fill(client, number, prefix="s", written=None):
    """Store-only sessions, as the example adapter writes them."""
    pipeline, written = client.pipeline(transaction=False), written or time.time()
    for at in range(number):
        entry = {"type": "user", "uuid": f"u{at}", "message": {"role": "user", "content": "hi"}}
        pipeline.rpush(f"-srv:{prefix}{at}", json.dumps(entry))
        pipeline.zadd("-srv:__sessions", {f"{prefix}{at}": int(written * 1000) + at})
    pipeline.execute()


def delete(client, ids):
    client.delete(*(f"-srv:{id}" for id in ids))
    client.zrem("-srv:__sessions", *ids)


def name_of(author):
    return ":".join(claude_key(author)[:2])


def incidents(host):
    return [incident.kind for incident in snapshot(host.context).health.incidents]


def files_with(host, text):
    return files_holding(host.root / "state", text)


def stored(host, author):
    return host.context.store.read(claude_key(author)).entries


def test_a_tail_that_the_store_loses_is_lost_until_it_is_back(host, client):
    author, (first, last) = only_stored(host, "one", "two")
    assert host.rows()[author.id].mirror == "sole"
    client.ltrim(name_of(author), 0, len(first) - 1)

    [alarm] = host.json("check", code=1)["alarms"]
    assert (alarm["mirror"], alarm["losses"]) == ("lost", len(last))
    shutil.rmtree(host.context.path("cache"))
    assert host.rows()[author.id].mirror == "lost"
    client.rpush(name_of(author), *last)
    assert host.rows()[author.id].mirror == "sole"


def test_a_rollback_is_seen_though_the_service_has_gone_on(host, client):
    author, (first, _) = only_stored(host, "one", "two")
    host.rows()
    author.path.write_bytes(b"".join(line + b"\n" for line in first))
    [third] = claude_turns(host.write(id=author.id, sdk=True), "three")
    author.path.unlink()
    client.ltrim(name_of(author), 0, len(first) - 1)
    host.context.store.append(claude_key(author), third)
    assert host.rows()[author.id].mirror == "lost"


def test_a_flush_is_one_page_and_erases_nothing_until_it_is_acknowledged(
    fleet_at, redis_url, webhook, client
):
    settings = {"store": redis_url, "alerts": webhook.url, "keep_removed": 0, "grace": 3600}
    host = fleet_at(None, **settings).host("a")
    fill(client, 5_000)
    kept, deleted = only_rescued(host, "keep me"), only_rescued(host, "erase me")
    host.rows()
    host.context.store.delete(claude_key(deleted))
    assert deleted.id not in host.rows() and not incidents(host)
    client.flushdb()

    assert "lost 5,001 sessions" in host.run("check").stdout
    node = host.watch(is_node=True)
    until(lambda: webhook.messages)
    assert webhook.titles == ["store.lost in the redis store"] and deleted.id not in node.rows
    assert files_with(host, "erase me")

    assert host.run("ack", "store.lost").returncode == 0
    until(lambda: not files_with(host, "erase me") and len(webhook.messages) > 1)
    assert webhook.titles == [
        "store.lost in the redis store",
        "cleared: store.lost in the redis store",
    ]
    assert host.run("check").returncode == 0 and not stored(host, kept)
    assert host.run("mirror", "sync", "--removed", "--yes").returncode == 0
    assert b"keep me" in stored(host, kept)[0]


@pytest.mark.parametrize("index", ["kept", "deleted"])
def test_the_wrong_database_is_an_incident_until_the_right_one_is_back(host, client, index):
    fill(client, 12)
    host.rows()
    dumps = {name: client.dump(name) for name in client.scan_iter()}
    client.flushdb()
    if index == "deleted":
        shutil.rmtree(host.context.path("cache"))
    assert incidents(host) == ["store.lost"]
    for name, dump in dumps.items():
        client.restore(name, 0, dump)
    assert incidents(host) == []


def test_a_flush_gives_no_all_clear_and_names_what_was_lost(host, client, webhook):
    fill(client, 12)
    holed = host.write(sdk=True, stamper=EntryStamper(now=time.time() - 60))
    first, _, last = claude_turns(holed, "one", "two", "three")
    holed.path.unlink()
    host.context.store.append(claude_key(holed), first + last)
    node = host.watch(is_node=True)
    until(lambda: webhook.messages)
    client.flushdb()
    until(lambda: "store.lost in the redis store" in webhook.titles)

    assert {row["id"] for row in host.json("ls", "mirror:lost")} == {
        holed.id,
        *(f"s{at}" for at in range(12)),
    }
    assert "This host has no copy" in host.run("show", holed.id).stdout
    assert "no copy of 13 sessions" in host.run("mirror", "sync", "--removed", "--yes").stderr
    assert [alert.kind for alert in node.health.alerts if alert.ref] == ["dropped"]
    assert webhook.titles[1:] == ["store.lost in the redis store"]
    assert host.run("ack", "store.lost").returncode == 0
    assert host.json("ls") == []


@pytest.mark.parametrize("is_seen_gone", [True, False])
def test_a_deleted_conversation_stays_out_of_a_new_one_under_its_id(host, is_seen_gone):
    old = only_rescued(host, "hunter2")
    host.rows()
    host.context.store.delete(claude_key(old))
    if is_seen_gone:
        assert old.id not in host.rows()
    new = host.write(id=old.id, sdk=True, stamper=EntryStamper(now=time.time() - 30))
    [batch] = claude_turns(new, "afresh")
    new.path.unlink()
    host.context.store.append(claude_key(new), batch)

    assert host.rows()[old.id].mirror == "sole" and host.json("search", "hunter2") == []
    assert act(repair, new, context=host.context).outcome == "unchanged"
    assert files_with(host, "hunter2")
    host.fleet.host("a", keep_removed=0).watch(is_node=True)
    until(lambda: not files_with(host, "hunter2"))
    assert host.rows()[old.id].mirror == "sole" and stored(host, new) == batch


def test_a_session_that_is_restored_gets_its_copies_back(host):
    author = only_rescued(host, "one", "two")
    host.rows()
    backup = stored(host, author)[:2]
    host.context.store.delete(claude_key(author))
    assert author.id not in host.rows()
    host.context.store.append(claude_key(author), backup)
    for _ in range(2):
        row = host.rows()[author.id]
        assert (row.mirror, row.rescued) == ("dropped", True)


@pytest.mark.parametrize("harness", ["claude"])
def test_a_tail_trimmed_from_a_real_transcript_is_lost(lab, harness, host, redis_url, client):
    service = lab.sdk_turns(lab.repo(), ["one TOOL", "two"], fleetui.open_store(redis_url))
    assert host.rows()[service.id].mirror == "sole"
    [name] = client.keys(f"*:{service.id}")
    entries = list(map(json.loads, client.lrange(name, 0, -1)))
    second = max(at for at, entry in enumerate(entries) if entry["type"] == "user")
    client.ltrim(name, 0, second - 1)
    assert host.rows()[service.id].mirror == "lost"


def test_a_refused_repair_gives_the_cause_and_no_place_in_a_script(fleet_at, own_redis):
    url, client = own_redis
    host = fleet_at(None, store=url).host("a")
    author, _ = served(host, "one")
    author.turn("dropped")
    client.config_set("min-replicas-to-write", 1)
    said = host.run("mirror", "repair", author.id).stderr
    assert "replicas" in said and "script" not in said


def test_a_loss_that_was_acknowledged_keeps_no_later_one_open(host, client):
    fill(client, 20, prefix="first")
    host.rows()
    client.flushdb()
    host.rows()
    assert host.run("ack", "store.lost").returncode == 0
    fill(client, 20, prefix="second")
    host.rows()
    client.flushdb()
    host.rows()
    assert incidents(host)
    fill(client, 20, prefix="second")
    host.rows()
    assert not incidents(host)


def test_a_session_that_guard_deleted_before_any_look_is_no_alarm(host):
    served(host, "an earlier one")
    author, _ = served(host, "forget me", stamper=EntryStamper(now=time.time() - 30))
    host.context.store.delete(claude_key(author))
    erase_traces(host.context, ref_of(author))
    assert host.rows()[author.id].mirror == "off"


def test_a_restore_that_takes_the_latest_sessions_is_an_incident(host, client):
    fill(client, 100, "old", time.time() - 86_400)
    fill(client, 10, "new")
    host.rows()
    delete(client, [f"new{at}" for at in range(10)])
    assert incidents(host) == ["store.lost"]


def test_deletions_and_retention_jobs_are_no_alarm(host, client):
    fill(client, 60, "old", time.time() - 90 * 86_400)
    fill(client, 40, "new")
    host.rows()
    delete(client, [f"old{at}" for at in range(50)] + [f"new{at}" for at in range(0, 36, 3)])
    client.delete(*(f"-srv:old{at}" for at in range(50, 60)))  # As when a time to live runs out.
    assert host.json("check")["sessions"] == 28


def test_eviction_is_an_incident_and_doctor_warns_of_it_beforehand(fleet_at, own_redis):
    url, client = own_redis
    host = fleet_at(None, store=url).host("a")
    fill(client, 5_000)
    assert len(host.rows()) == 5_000
    client.config_set("maxmemory-policy", "allkeys-lru")
    done = host.run("doctor")
    assert done.returncode == 1 and "allkeys-lru" in done.stdout

    limit = client.info("memory")["used_memory"] - 100_000
    client.zscore("-srv:__sessions", "s0")
    client.config_set("maxmemory", limit)
    until(lambda: client.info("stats")["evicted_keys"])
    client.config_set("maxmemory", 0)
    assert incidents(host) == ["store.lost"]


def test_many_tails_lost_at_once_are_one_page_and_a_node_puts_none_back(host, client, webhook):
    sessions = [served(host, "one", "two") for _ in range(12)]
    node = host.watch(is_node=True)
    until(lambda: [row.mirror for row in node.rows.values()] == ["synced"] * 12)
    failover = client.pipeline()
    for author, (first, _) in sessions:
        failover.ltrim(name_of(author), 0, len(first) - 1)
    failover.execute()

    until(lambda: webhook.messages)
    assert webhook.titles == ["store.lost in the redis store"]
    assert all(stored(host, author) == first for author, (first, _) in sessions)
    assert host.run("mirror", "repair", "--yes").returncode == 0
    until(lambda: not node.health.incidents)


def test_a_deleted_session_is_hidden_at_once_and_can_be_removed_or_put_back(host):
    gone, back = only_rescued(host, "hunter2"), only_rescued(host, "a mistake")
    assert len(host.json("search", "hunter2")) == 1
    host.rows()
    for author in (gone, back):
        host.context.store.delete(claude_key(author))

    assert host.json("search", "hunter2") == [] == host.json("ls")
    assert host.run("log", gone.id).returncode == 3 and host.run("check").returncode == 0
    assert files_with(host, "hunter2")
    assert host.json("mirror", "rm", gone.id, "--yes")["outcome"] == "done"
    assert not files_with(host, "hunter2")
    assert host.json("mirror", "sync", back.id)["outcome"] == "done"
    assert host.rows()[back.id].mirror == "synced"


def test_rm_leaves_no_text_while_a_dashboard_has_the_indexes_open(host):
    author, other = only_rescued(host, "hunter2"), only_rescued(host, "stays")
    runs = {
        "own": {"session": author.id},
        "next": {"session": other.id, "switched_from": ref_of(author)},
    }
    for id, fields in runs.items():
        run = Run(id=id, harness="claude", cwd="/", home="/", started_at=1, ended_at=2, **fields)
        Runs(host.context.database).put(id, run)
        os.makedirs(folder := run_folder(host.context, id))
        Path(folder, "screen.json" if id == "own" else "handoff.md").write_text("hunter2")
    screen = host.watch(on_duty=False)
    until(lambda: author.id in screen.rows)
    assert len(host.json("search", "hunter2")) == 1

    assert host.run("mirror", "rm", author.id, "--yes").returncode == 0
    until(lambda: author.id not in screen.rows)
    assert not files_with(host, "hunter2") and len(host.json("search", "stays")) == 1
    assert not screen.health.alarms and not screen.raised


def redact(client, author):
    entry = client.lindex(name_of(author), 0)
    client.lset(name_of(author), 0, entry.replace(b"hunter2", b"[gone]"))


def test_a_redacted_entry_leaves_search_and_the_indexes(host, client):
    author, _ = only_stored(host, "my password is hunter2", "two")
    assert len(host.json("search", "hunter2")) == 1
    redact(client, author)
    assert host.json("search", "hunter2") == [] and not files_with(host, "hunter2")
    assert host.rows()[author.id].title == "my password is [gone]"


def test_a_repair_puts_no_redacted_text_back(host, client):
    author, _ = served(host, "the password is hunter2", "two")
    name = ":".join(claude_key(author)[:2])
    for at, entry in enumerate(client.lrange(name, 0, -1)):
        client.lset(name, at, entry.replace(b"hunter2", b"[gone]"))
    _, last = claude_turns(author, "dropped", "last")
    host.context.store.append(claude_key(author), last)
    assert act(repair, author, context=host.context).outcome == "done"
    held = b"".join(stored(host, author))
    assert b"dropped" in held and b"[gone]" in held and b"hunter2" not in held


def test_mirroring_a_resumed_run_puts_no_cut_head_back(host, client):
    author, (first, *_) = served(host, "too old", "two", "three")
    host.rows()
    client.ltrim(":".join(claude_key(author)[:2]), len(first), -1)
    host.rows()
    claude_turns(author, "four")
    assert LiveMirror(host.context, ref_of(author), str(author.home)).finish()
    held = b"".join(stored(host, author))
    assert b"four" in held and b"too old" not in held


def test_a_watch_finds_a_redaction_by_itself(host, client, monkeypatch):
    monkeypatch.setattr("fleetui.observe.indexing.store_follower._EDITS_EVERY", 0)
    author, _ = only_stored(host, "my password is hunter2", "two")
    assert len(host.json("search", "hunter2")) == 1
    screen = host.watch()
    redact(client, author)
    until(lambda: not files_with(host, "hunter2"))
    until(lambda: screen.rows[author.id].title == "my password is [gone]")


@pytest.mark.parametrize("index", ["kept", "deleted"])
def test_a_head_cut_by_age_is_no_alarm_and_no_repair_undoes_it(fleet_at, postgres_url, index):
    url = f"{postgres_url}?table=claude_session_entries"
    host = fleet_at(None, store=url, auto_repair=True).host("a")
    author, (head, *rest) = served(host, "one", "two", "three", bookkeeping=True)
    alone, (its_head, _) = only_stored(host, "one", "two")
    host.rows()
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        for id, batch in ((author.id, head), (alone.id, its_head)):
            connection.execute(
                """DELETE FROM claude_session_entries WHERE id IN (SELECT id
                FROM claude_session_entries WHERE session_id = %s ORDER BY id LIMIT %s)""",
                [id, len(batch)],
            )
    if index == "deleted":
        shutil.rmtree(host.context.path("cache"))
    found = host.rows()
    assert [(found[it.id].mirror, found[it.id].forgets) for it in (author, alone)] == [
        ("synced", 0),
        ("sole", 0),
    ]
    assert "0 entries" not in host.run("show", alone.id).stdout

    dropped, last = claude_turns(author, "dropped", "last")
    host.context.store.append(claude_key(author), last)
    node = host.watch(is_node=True)
    until(lambda: "mirror.repaired" in [event.kind for event in node.events])
    assert uuids(stored(host, author)) == uuids([*rest[0], *rest[1], *dropped, *last])
    assert b'"one"' not in b"".join(stored(host, author))
    assert host.run("check").returncode == 0

    node.stop()
    assert host.run("mirror", "sync", author.id).returncode == 0
    assert uuids(stored(host, author)) == uuids(lines(author.path))
    assert "deleted" not in " ".join(host.rows()[author.id].evidence)


def test_a_session_born_in_an_outage_is_expected(host):
    def unstored(age, **options):
        stamper = EntryStamper(now=time.time() - age)
        return host.write(stamper=stamper, **{"sdk": True, **options}).turn("hello")

    before_the_store, born, by_hand = unstored(900), unstored(30), unstored(30, sdk=False)
    elsewhere = unstored(30, cwd=host.root)
    served(host, "one")
    found = host.rows()
    assert found[born.id].mirror == "dropped"
    assert {found[it.id].mirror for it in (before_the_store, by_hand, elsewhere)} == {"off"}


def test_a_stale_local_copy_says_what_cannot_be_seen(host):
    author, (first, _) = served(host, "one", "two")
    author.path.write_bytes(b"".join(line + b"\n" for line in first))
    row = host.rows()[author.id]
    assert verdict(row) == ("store", "synced")
    assert "a dropped tail could not be seen" in row.evidence[-1]


def test_a_dropped_tail_from_the_future_is_not_pending(host):
    author, _ = served(host, "one", stamper=EntryStamper(now=time.time() + 3_600))
    author.turn("dropped")
    assert host.rows()[author.id].mirror == "dropped"


@pytest.mark.parametrize(("is_answered", "mirror"), [(False, "sole"), (True, "lost")])
@pytest.mark.parametrize("goes_first", ["subagents", "transcript", "home"])
def test_only_an_answered_turn_is_lost_with_its_home(host, is_answered, mirror, goes_first):
    author, _ = served(host, "one", folder="claude-resume-1")
    author.prompt("two")
    with author.subagent("look") as subagent:
        subagent.reply("seen")
    if is_answered:
        author.reply("done")
    screen = host.watch(on_duty=False)
    until(lambda: author.id in screen.rows and screen.rows[author.id].mirror == "dropped")
    if goes_first != "home":
        path = subagent.path if goes_first == "subagents" else author.path
        path.unlink()
        until(lambda: screen.engine.ask(lambda t: not t.index.source(str(path))).result())
    shutil.rmtree(author.home)
    until(
        lambda: screen.engine.ask(
            lambda table: not table.catalog.in_homes([str(author.home)])
        ).result()
    )
    assert host.rows()[author.id].mirror == mirror


def test_a_batch_that_is_stored_just_as_its_home_goes_is_never_called_lost(host):
    author, _ = served(host, "one", folder="claude-resume-1")
    [last] = claude_turns(author, "two")
    with closing(SessionTable(host.context)) as table:
        table.refresh()
        host.context.store.append(claude_key(author), last)
        shutil.rmtree(author.home)
        table.inventory.notice([str(author.path)])
        table.update()
    assert host.rows()[author.id].mirror == "sole"
    assert "mirror.lost" not in [event.kind for event in host.context.events.after()]


REFUSALS = {
    "full": (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0), "maxmemory"),
    "no replicas": (
        ("CONFIG", "SET", "min-replicas-to-write", 1),
        ("CONFIG", "SET", "min-replicas-to-write", 0),
        "replicas",
    ),
}


@pytest.mark.parametrize(("begin", "end", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_store_that_refuses_writes_is_one_incident(
    fleet_at, own_redis, webhook, begin, end, cause
):
    url, client = own_redis
    host = fleet_at(None, store=url, alerts=webhook.url).host("a")
    authors = [served(host, "one")[0] for _ in range(3)]
    host.node()
    log = (host.root / "node.log").read_text
    until(lambda: "is watching" in log())
    client.execute_command(*begin)
    changes = client.info("persistence")["rdb_changes_since_last_save"]
    for author in authors:
        author.stamper.now = None
        author.turn("refused")

    done = host.run("doctor")
    assert done.returncode == 1 and "refuses writes" in done.stdout and cause in done.stdout
    until(lambda: log().count("mirror.dropped") == 3 and webhook.messages)
    assert cause in webhook.messages[0]["message"]
    assert client.info("persistence")["rdb_changes_since_last_save"] == changes

    client.execute_command(*end)
    until(lambda: log().count("mirror.healed") == 3 and len(webhook.messages) > 1)
    assert webhook.titles == [
        "store.read_only in the redis store",
        "cleared: store.read_only in the redis store",
    ]
    assert log().count("does not repair") == 1 and "repair.failed" not in log()


def test_a_read_only_postgres_is_an_incident_but_a_viewer_is_none(
    fleet_at, postgres_server, postgres_url
):
    name = postgres_url.rpartition("/")[2]
    postgres_server.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'")
    postgres_server.execute(f"ALTER ROLE {name} SET default_transaction_read_only = on")
    url = f"postgresql://{name}:secret@{postgres_url.partition('@')[2]}"
    assert fleet_at(None, store=url).host("viewer").run("check").returncode == 0
    postgres_server.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    done = fleet_at(None, store=postgres_url).host("a").run("check")
    assert done.returncode == 1 and "refuses writes" in done.stdout


def test_an_ack_from_another_host_ends_the_loss(fleet_at, postgres_url, redis_url, client):
    fleet = fleet_at(postgres_url, store=redis_url)
    a, laptop = fleet.host("a"), fleet.host("laptop")
    fill(client, 12)
    node = a.watch(is_node=True)
    until(lambda: len(node.rows) == 12)
    client.flushdb()
    until(lambda: snapshot(laptop.context).health.all_incidents)
    assert laptop.run("ack", "store.lost").returncode == 0
    until(lambda: not snapshot(laptop.context).health.all_incidents)
