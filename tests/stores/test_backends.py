"""What every store does, alone and beside an example-layout adapter."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import fleetui
from fleetui.stores.backend import ABSENT, Conflict, Key, StoreError, Unsupported
from fleetui.stores.entries import decode, encode
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.urls import open_backend
from tests.support.plain_stores import plain_call, plain_store
from tests.support.servers import PASSWORD

MAIN = Key("-srv-shop", "one")
AGENT = MAIN._replace(subpath="subagents/agent-a")
KEY = key_to_sdk(MAIN)


def entries(names):
    return [{"type": "user", "uuid": name} for name in names]


def lines(names):
    return [encode(entry) for entry in entries(names)]


def names(page):
    return "".join(decode(line)["uuid"] for line in page.entries)


def test_a_read_carries_on_from_a_version(store_url):
    writer, watcher = open_backend(store_url), open_backend(store_url)
    assert watcher.list_all() == {}
    assert watcher.read(MAIN).version == ABSENT
    written = writer.append(MAIN, lines("ab"))
    writer.append(AGENT, lines("x"))
    assert watcher.list_all() == watcher.stamps([MAIN])
    assert watcher.list_all().keys() == {MAIN, AGENT}
    assert watcher.read(MAIN).version == watcher.list_all()[MAIN].version == written

    written_again = writer.append(MAIN, lines("bc"))
    page = watcher.read(MAIN, written)
    assert (names(page), page.continued, page.version) == ("c", True, written_again)


def test_a_write_at_an_old_version_changes_nothing(store_url):
    store, other = open_backend(store_url), open_backend(store_url)
    version = store.append(MAIN, lines("a"), ABSENT)
    other.append(MAIN, lines("c"))
    for stale in (ABSENT, version):
        with pytest.raises(Conflict):
            store.append(MAIN, lines("b"), stale)
        with pytest.raises(Conflict):
            store.replace(MAIN, lines("ab"), stale)
    assert names(store.read(MAIN)) == "ac"


def test_replace_fills_holes_and_keeps_the_time(store_url):
    store = open_backend(store_url)
    store.append(MAIN, lines("b"))
    version = store.append(MAIN, lines("d"))
    modified = store.list_all()[MAIN].modified
    store.replace(MAIN, [*lines("abcde"), b'{"customTitle":"Mended"}'], version)
    page = store.read(MAIN, version)
    assert not page.continued
    assert list(map(decode, page.entries)) == [*entries("abcde"), {"customTitle": "Mended"}]
    [(_, stamp, summary)] = open_backend(store_url).summaries(MAIN.project)
    assert (stamp.modified, summary["custom_title"]) == (modified, "Mended")


def test_only_s3_cannot_reorder(store_url):
    store = open_backend(store_url)
    version = store.append(MAIN, lines("ba"))
    if store.why_not_replace(only_inserts=False):
        with pytest.raises(Unsupported, match="S3"):
            store.replace(MAIN, lines("ab"), version)
    else:
        store.replace(MAIN, lines("ab"), version)
    assert names(store.read(MAIN)) == ("ba" if store.label == "s3" else "ab")


def test_what_another_deleted_can_be_written_again(store_url):
    store = open_backend(store_url)
    store.append(MAIN, lines("ab"))
    open_backend(store_url).delete(MAIN)
    store.append(MAIN, lines("abc"))
    assert names(store.read(MAIN)) == "abc"


async def test_racing_writers_leave_no_duplicate_and_a_true_summary(store_url):
    def write(_):
        store = open_backend(store_url)
        for number in range(12):
            store.append_entries(MAIN, [{"uuid": str(number), "customTitle": str(number)}])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    store = fleetui.open_store(store_url)
    assert [entry["uuid"] for entry in await store.load(KEY)] == list(map(str, range(12)))
    [summary] = await store.list_session_summaries(MAIN.project)
    assert summary["data"]["custom_title"] == "11"
    if store.backend.label != "s3":  # S3 has no lock, so its duplicates go on loading.
        assert len(store.backend.read(MAIN).entries) == 12


async def test_odd_text_comes_back_equal_and_in_call_order(store_url):
    texts = ["nul \0", "lone \ud83d", "pair 😀", "line \u2028\n", r"not an escape \u0000"]
    batch = [{"uuid": str(at), text: [text]} for at, text in enumerate(texts)]
    batch += [{"customTitle": "\0\udc00"}, {"fleetui.exact": "mine"}, {"same": 1}, {"same": 1}]
    store = fleetui.open_store(store_url)
    await asyncio.gather(*(store.append(KEY, [entry]) for entry in batch))
    again = fleetui.open_store(store_url)
    assert await again.load(KEY) == batch
    [summary] = await again.list_session_summaries(MAIN.project)
    assert summary["data"]["custom_title"] == "\0\udc00"


@pytest.mark.parametrize(
    ("fixture", "option", "typescript"),
    [
        ("redis_url", "", False),
        ("redis_url", "?prefix=team:[a]*", False),
        ("postgres_url", "", False),
        ("postgres_url", "", True),
        ("postgres_url", "?table=Turns", True),
        ("s3_url", "", False),
    ],
)
def test_an_example_adapter_shares_the_store(request, fixture, option, typescript):
    url = request.getfixturevalue(fixture) + option

    async def share():
        async with plain_store(url, typescript=typescript) as plain:
            ours = fleetui.open_store(url)
            await plain.append(KEY, entries("aab"))
            await ours.append(KEY, [*entries("bc"), {"customTitle": "Ours"}])
            await ours.append(key_to_sdk(AGENT), entries("x"))
            assert await plain.load(KEY) == [*entries("aabc"), {"customTitle": "Ours"}]
            assert await plain.list_subkeys(KEY) == [AGENT.subpath]
            assert await plain.list_sessions(MAIN.project) == await ours.list_sessions(MAIN.project)
            await plain.append(KEY, [{"customTitle": "Theirs"}])
            [summary] = await ours.list_session_summaries(MAIN.project)
            assert summary["data"]["custom_title"] == "Theirs"
            await plain.delete(KEY)
            assert ours.backend.list_all() == {}

    asyncio.run(share())


def test_a_rewrite_by_another_adapter_is_read_whole(server_url):
    watcher = open_backend(server_url)
    plain_call(server_url, "append", KEY, entries("ac"))
    version = watcher.read(MAIN).version
    plain_call(server_url, "delete", KEY)
    plain_call(server_url, "append", KEY, entries("abc"))
    page = watcher.read(MAIN, version)
    assert (names(page), page.continued) == ("abc", False)


def test_listings_and_summaries_load_no_entries(server_url, proxy):
    open_backend(server_url).append_entries(MAIN, [{"aiTitle": "Big", "text": "x" * 200_000}])
    link = proxy(server_url)
    watcher = open_backend(link.url)
    assert watcher.list_all().keys() == {MAIN}
    assert watcher.summaries(MAIN.project)[0][2]["ai_title"] == "Big"
    assert link.received < 20_000


@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_an_outage_is_an_error_and_heals(server_url, proxy, fault):
    link = proxy(server_url)
    store = open_backend(link.url)
    store.append(MAIN, lines("a"))
    getattr(link, fault)()
    with pytest.raises(StoreError) as raised:
        store.list_all()
    assert PASSWORD not in str(raised.value) + store.identity
    link.heal()
    store.append(MAIN, lines("b"))
    assert names(store.read(MAIN)) == "ab"


def test_a_wrong_password_is_named(server_url):
    with pytest.raises(StoreError, match=r"(?i)password|signature") as raised:
        open_backend(server_url.replace(PASSWORD, "hunter2")).list_all()
    assert "hunter2" not in str(raised.value)


def test_a_superseding_entry_that_fails_leaves_the_earlier_ones(store_url):
    store, key = open_backend(store_url), Key("-srv-shop", "one", "files/summary.json")
    stale = store.append(key, [b'{"n":1}'])
    version = store.append(key, [b'{"n":2}'])
    with pytest.raises(Conflict):
        store.supersede(key, b'{"n":3}', stale)
    assert store.load(key) == [{"n": 1}, {"n": 2}]
    version = store.supersede(key, b'{"n":3}', version)
    assert (store.load(key), store.read(key).version) == ([{"n": 3}], version)
