"""Stores with no example's layout: a table of the team's own, and adapters in either language."""

import itertools
import json
import time
from pathlib import Path

import psycopg
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

import fleetui
from fleetui import log
from fleetui.model.errors import UsageError
from fleetui.stores import adapter
from fleetui.stores.backend import Key, StoreError, Unsupported
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.urls import open_backend
from tests.stores.adapters import Folder, OwnTable
from tests.stores.test_backends import AGENT, KEY, MAIN, entries, lines, names
from tests.stores.test_following import hear
from tests.support.command import fleetui as run
from tests.support.command import fleetui_json
from tests.support.mirroring import claude_key
from tests.support.mirroring import lines as lines_in
from tests.support.plain_stores import plain_call
from tests.support.waiting import until

NODE = f"node:{Path(__file__).with_name('folder_store.mjs')}"


@pytest.fixture
def folder(home, monkeypatch):
    (path := home / "store").mkdir()
    monkeypatch.setenv("STORE_FOLDER", str(path))
    return path


@pytest.mark.parametrize("kind", ["node", "table", "table with more columns"])
def test_a_dropped_turn_is_found_repaired_and_recalled(kind, lab, folder, request):
    if kind == "node":
        store, url = Folder(folder), NODE
    else:
        extra = ", billed_to text DEFAULT 'shop'" if "more" in kind else ""
        store = OwnTable(request.getfixturevalue("postgres_url"), extra)
        url = store.url
    (cwd := folder.with_name("shop")).mkdir()
    session = lab.sdk_turns(cwd, ["apple", "banana", "cherry"], store, fail_turns={2})
    env = lab.env | {"STORE_FOLDER": str(folder), "FLEETUI_STORE": url}
    assert [row["mirror"] for row in fleetui_json("ls", env=env)] == ["dropped"]
    done = run("mirror", "repair", session.id, "--yes", env=env)
    assert done.returncode == 0, done.stderr
    assert [(row["mirror"], row["forgets"]) for row in fleetui_json("ls", env=env)] == [
        ("synced", 0)
    ]
    for transcript in Path(env["HOME"]).rglob(f"projects/*/{session.id}.jsonl"):
        transcript.unlink()
    lab.sdk_turns(cwd, ["damson"], store, resume=session.id)
    assert lab.shown("damson").prompts == ["apple", "banana", "cherry", "damson"]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (
            '"projectKey" text, "sessionId" text, "subPath" text, id serial PRIMARY KEY, '
            'data json, "createdAt" timestamptz',
            "",
        ),
        (
            "p text, s text, lane text NOT NULL, n int NOT NULL, entry jsonb, at float8, "
            "PRIMARY KEY (p, s, lane, n)",
            "&columns=project:p,session:s,subpath:lane,position:n,time:at&main=__main__",
        ),
    ],
)
async def test_a_table_with_other_columns_conforms(postgres_url, columns, options):
    def fresh(numbers=itertools.count()):  # noqa: B008
        with psycopg.connect(postgres_url) as owner:
            owner.execute(f'CREATE TABLE "Turns{(number := next(numbers))}" ({columns})')
        return f'{postgres_url}?table="Turns{number}"{options}'

    await run_session_store_conformance(lambda: fleetui.open_store(fresh()))
    store = open_backend(url := fresh())
    feed = open_backend(url).follow()
    feed.changes()
    store.replace(MAIN, lines("abc"), store.append(MAIN, lines("ac")))
    version = store.append(MAIN, lines("d"))
    hear(feed, MAIN)
    stamp = store.list_all()[MAIN]
    assert (names(store.read(MAIN)), stamp.version) == ("abcd", version)
    assert abs(stamp.modified - time.time()) < 100
    with psycopg.connect(postgres_url) as owner:
        assert not owner.execute("SELECT FROM pg_tables WHERE tablename ~ 'summaries'").fetchall()


def test_a_table_with_no_project_or_subpath_holds_one_project(postgres_url):
    with psycopg.connect(postgres_url) as owner:
        owner.execute("""CREATE TABLE log (
            id serial, session_id text, entry jsonb, uuid text UNIQUE);
            INSERT INTO log (session_id, entry) VALUES ('one', '{"uuid": "a"}')""")
    url = f"{postgres_url}?table=log&columns=project:,subpath:"
    with pytest.raises(UsageError, match="projects=KEY"):
        open_backend(url)
    store = open_backend(f"{url}&projects=-srv-shop")
    store.append(MAIN, lines("b"))
    assert (store.list_all().keys(), names(store.read(MAIN))) == ({MAIN}, "ab")
    assert store.link.query("SELECT uuid FROM log ORDER BY id") == [(b"",), (b"b",)]
    assert store.find("one", ["-elsewhere"], everywhere=True).keys() == {MAIN}
    store.replace(MAIN, lines("ba"), store.read(MAIN).version)
    assert store.link.query("SELECT uuid FROM log ORDER BY id") == [(b"b",), (b"a",)]
    for key in (AGENT, Key("-elsewhere", "one")):
        assert store.read(key).entries == []
        with pytest.raises(Unsupported, match="no place"):
            store.append(key, lines("x"))


def test_a_rewrite_keeps_what_other_columns_hold(postgres_url):
    with psycopg.connect(postgres_url) as owner:
        owner.execute(USUAL.replace("entry jsonb", "entry text, bill int UNIQUE, tags text[]"))
        owner.execute("ALTER TABLE t ALTER tags SET DEFAULT '{new}'")
    store = open_backend(url := f"{postgres_url}?table=t")
    a, b, c = lines("abc")
    title = b'{"type":"title"}'
    store.append(MAIN, [a, title, c])
    store.link.query("UPDATE t SET bill = seq, tags = ARRAY[E'o\\nld']")
    store.replace(MAIN, [a, b, c, title], store.read(MAIN).version)
    with psycopg.connect(postgres_url) as owner:
        held = owner.execute("SELECT bill, tags FROM t ORDER BY seq").fetchall()
        assert held == [(1, ["o\nld"]), (None, ["new"]), (3, ["o\nld"]), (2, ["o\nld"])]
        owner.execute("CREATE TABLE invoices (bill int REFERENCES t (bill) ON DELETE CASCADE)")
    assert "invoices" in open_backend(url).why_not_replace(only_inserts=True)


USUAL = "CREATE TABLE t (project text, session text, subpath text, seq serial, entry jsonb)"


@pytest.mark.parametrize(
    ("sql", "options", "fix"),
    [
        (USUAL.replace("subpath", "lane"), "", "lane, seq, entry; .* &columns=subpath:COLUMN"),
        (USUAL.replace("seq", "id serial, seq"), "", "columns=position:COLUMN"),
        (USUAL, "&columns=entry:body", "and no body"),
        (USUAL, "&columns=position:entry", "entry is jsonb"),
        (USUAL.replace(" t ", " u "), "&columns=entry:entry", "no table t"),
        (f"{USUAL}; INSERT INTO t VALUES ('p', 's', '', 1, '[]')", "", "one entry in each row"),
        (f"{USUAL}; INSERT INTO t VALUES ('p', 's', 'top', 1, '{{}}')", "", "&main=top"),
        ("CREATE VIEW t AS SELECT 1", "", "not a plain table"),
    ],
)
def test_a_table_is_never_guessed_at_or_taken_for_empty(postgres_url, sql, options, fix):
    with psycopg.connect(postgres_url) as owner:
        owner.execute(sql)
    with pytest.raises(StoreError, match=fix):
        open_backend(f"{postgres_url}?table=t{options}").list_all()


def test_both_example_tables_in_use_are_named(postgres_url, write):
    write("claude").turn("a")
    for typescript in (False, True):
        plain_call(postgres_url, "append", KEY, entries("a"), typescript=typescript)
    for command in ("check", "doctor"):
        done = run(command, "--store", postgres_url)
        said = " ".join((done.stdout + done.stderr).split())
        assert done.returncode and "does not answer" not in said
        assert "?table=claude_session_entries, ?table=claude_session_store" in said


@pytest.mark.slow
async def test_a_javascript_adapter_conforms_and_keeps_odd_text(folder, monkeypatch):
    def fresh():
        for file in folder.iterdir():
            file.unlink()
        return fleetui.open_store(NODE)

    await run_session_store_conformance(fresh)
    store = fresh()
    batch = [{"uuid": "a", "text": ["nul \0", "lone \ud83d", "line \u2028\n", "😀" * 500_000]}]
    await store.append(KEY, batch)
    assert await store.load(KEY) == batch
    assert store.backend.missing == {"list_session_summaries"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.mjs", "export default { append() {}, load: () => [{ uuid: 'a' }] };"),
        ("a.mjs", "export default class { append() {} load() { return [{ uuid: 'a' }]; } }"),
        ("a.cjs", "module.exports = () => ({ append() {}, load: () => [{ uuid: 'a' }] });"),
        (
            "a.cjs",
            "exports.__esModule = true;"
            "exports.default = { append() {}, load: () => [{ uuid: 'a' }] };",
        ),
    ],
)
def test_the_default_export_is_a_store_or_makes_one(home, name, source):
    (home / name).write_text(source)
    assert names(open_backend(f"node:~/{name}").read(MAIN)) == "a"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("export const store = {};", "must give an object with append and load"),
        ("import 'no-such-package';", "Cannot find package"),
        ("export default { append() {}, load: () => 7 };", "load was not understood"),
    ],
)
def test_a_module_that_gives_no_store_says_why(home, source, cause):
    (home / "a.mjs").write_text(source)
    with pytest.raises(StoreError, match=cause):
        open_backend("node:~/a.mjs").read(MAIN)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("throws", r"RangeError at folder_store.mjs:\d+, saying “refused the prompt xyzzy”"),
        ("crashes", "TypeError at folder_store.mjs"),
        ("exits", "its process ended"),
        ("waits", "timed out"),
        ("spins", "timed out"),
    ],
)
def test_a_failing_adapter_gives_its_cause_and_recovers(folder, monkeypatch, fault, cause):
    store = open_backend(NODE)
    store.append(MAIN, lines("a"))
    (folder / "fault").write_text(fault)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=cause):
        if cause == "timed out":
            patch.setattr(adapter, "_PATIENCE", 0.3)
        store.read(MAIN)
    (folder / "fault").unlink()
    until(lambda: fault == "throws" or store.adapter._host.has_ended)
    assert names(store.read(MAIN)) == "a"


@pytest.mark.slow
@pytest.mark.parametrize("url", [NODE, "python:theirs:make"])
def test_an_adapters_message_is_shown_and_never_logged(folder, write, home, context, url):
    write("claude", sdk=True).turn("a")
    (folder / "fault").write_text("throws")
    (home / "theirs.py").write_text("raise SystemExit('refused the prompt xyzzy')")
    done = run("check", "--store", url, env={"PYTHONPATH": str(home)})
    assert done.returncode == 1 and "xyzzy" in done.stdout + done.stderr
    listed = run("ls", "--json", "--store", url, env={"PYTHONPATH": str(home)})
    [row] = json.loads(listed.stdout)
    assert (row["authority"], row["mirror"]) == ("unknown", "unreachable")

    with pytest.raises(StoreError) as raised:
        open_backend(NODE).read(MAIN)
    log.keep_in(context.settings.state_dir)
    log.failure("reading", StoreError(f"passed on as text: {raised.value}"))
    logged = "\n".join(log.last_lines(context.settings.state_dir, 100))
    assert "RangeError at folder_store.mjs" in logged and "xyzzy" not in logged


@pytest.mark.slow
def test_the_projects_to_list_can_be_named(folder, write):
    author = write("claude", sdk=True).turn("only in the store")
    open_backend(NODE).append(key := claude_key(author), lines_in(author.path))
    author.path.unlink()
    assert fleetui_json("ls", "--store", NODE) == []
    [row] = fleetui_json("ls", "--store", f"{NODE}?projects=-other,{key.project}")
    assert row["title"] == "only in the store"


async def test_an_adapter_that_ignores_the_project_lists_each_session_once():
    url = "python:tests.stores.adapters:OneProject"
    unnamed, named = open_backend(url), open_backend(f"{url}?projects={MAIN.project}")
    for store in (unnamed, named):
        store.prepare()
        await store.adapter.append(key_to_sdk(MAIN), entries("a"))
    with pytest.raises(StoreError, match=r"add \?projects=KEY"):
        unnamed.list_all(["-a", "-b"])
    assert named.list_all(["-a", "-b"]).keys() == {MAIN}
    with pytest.raises(Unsupported, match="holds only"):
        named.append(Key("-a", "two"), lines("a"))


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("node:/no/such/store.mjs", "no file"),
        (f"{NODE}?project=a", "projects=KEY"),
        (f"{NODE}?projects=/srv/shop", "-srv-shop"),
        ("redis+sentinel://127.0.0.1:1", "their service"),
        ("postgresql://127.0.0.1/d?columns=entry:a", "needs .table="),
        ("postgresql://127.0.0.1/d?table=t&columns=entry:a;b", "ROLE:COLUMN"),
        ("postgresql://127.0.0.1/d?table=t&main=it's", "one name"),
    ],
)
def test_a_bad_url_names_the_fix(url, fix):
    with pytest.raises(UsageError, match=fix):
        open_backend(url)
