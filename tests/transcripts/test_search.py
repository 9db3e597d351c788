import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.corpus import make_corpus
from fleetui.model.filters import Filter
from fleetui.model.session import SessionRef
from fleetui.model.words import spans
from fleetui.sessions.table import SessionTable
from fleetui.state import search_text
from fleetui.state.erasure import erase_traces
from fleetui.state.search_text import NewPassage, SearchText
from fleetui.transcripts import passages as speech
from fleetui.transcripts.search import Search
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import rows
from tests.support.reading import store_transcript, transcripts_of


@pytest.fixture
def search(context):
    """Hits by id, the best first, from one search that stays open as the dashboard's does."""

    def run(query):
        with closing(SessionTable(context)) as table:
            tables[:] = [table.refresh()]
            texts.catch_up()
            found = texts.find(Filter([], [], words := query.split()), table.sessions)
            assert found == texts.rank(words, table.sessions.values())
            return {row.id: texts.match(row, words) for row in found}

    tables = []
    with closing(Search(context, lambda question: question(tables[0]))) as texts:
        yield run


def test_what_was_said_run_and_edited_is_searched_but_not_output(write, each_harness, search):
    author = write(each_harness)
    author.turn("Hello").prompt("the alpaca")
    author.result(author.call("run", "grep -r dingo ."), "emu")
    author.result(author.call("edit", "src/gecko.py"), "emu")
    with author.subagent("Look") as helper:
        helper.reply("a ferret")
    author.reply("the bison")
    author.title("The camel")

    words = ("alpaca", "bison", "camel", "ingo", "c/geck")
    kinds = [search(word)[author.id].kind for word in words]
    assert kinds == ["prompt", "reply", "title", "command", "file"]
    assert search("-r dingo")[author.id].snippet == "grep -r dingo ."
    assert search("ferret")[author.id].subagent
    assert list(search("camel bison alpaca dingo")) == [author.id]
    assert search("emu") == search("bison zebra") == {}


def test_a_command_ranks_below_what_was_said(write, search):
    said = write("claude").turn("Hello", "stash it, with git")
    both = write("claude").turn("Hello")
    both.result(both.call("run", "git stash"), "")
    both.reply("I ran git stash")
    ran = write("claude").turn("Hello")
    for _ in range(3):
        ran.result(ran.call("run", "git stash"), "")

    hits = search("git stash")
    assert list(hits) == [both.id, said.id, ran.id]
    assert [match.kind for match in hits.values()] == ["reply", "reply", "command"]


def test_trigrams_rule_out_no_passage_that_has_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(search_text, "_SHARD_SIZE", 7)
    index, letters = SearchText(str(tmp_path / "text.db")), 'ab"*é결😀 \n\0\u2028'

    @settings(max_examples=150)
    @given(st.text(letters, min_size=1, max_size=12), st.integers(0, 11), st.integers(1, 6))
    def check(text, start, length):
        index.drop(["path"])
        index.add(
            [("path", "claude", "id", b"")], [NewPassage("path", (b"", text.encode(), b""), b"")]
        )
        (id,) = index.of_sessions([SessionRef("claude", "id")])
        assert index.may_have(text[start : start + length].encode()) == [id]

    with closing(index):
        check()


def test_a_rare_word_reads_only_its_own_sessions(write, search, monkeypatch):
    for _ in range(12):
        write("claude").turn("Hello", "the usual")
    rare = write("claude").turn("Hello", "the 결제 quokka")
    read, folded = set(), SearchText.folded
    monkeypatch.setattr(
        SearchText, "folded", lambda self, ids: read.update(ids) or folded(self, ids)
    )

    assert list(search("the uokk")) == list(search("결제")) == [rare.id]
    assert len(read) == 1


def test_catching_up_looks_only_at_the_session_that_changed(write, search, monkeypatch):
    first, second = write("claude").turn("One", "alpaca"), write("claude").turn("Two", "alpaca")
    search("alpaca")
    second.turn("More", "bison")
    marks, asked = SearchText.marks, []
    monkeypatch.setattr(
        SearchText, "marks", lambda text, only: asked.append(only) or marks(text, only)
    )

    assert set(search("alpaca")) == {first.id, second.id} and list(search("bison")) == [second.id]
    assert asked == [{SessionRef("claude", second.id)}]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("결제모듈을 고쳐줘", "모듈"),
        ("결제모듈을 고쳐줘", "쳐"),
        (unicodedata.normalize("NFD", "그 결제모듈"), "결제"),
        ("決済を修正してください", "修正"),
        ("ｶﾀｶﾅ と ＡＰＩ", "api"),
        ("call parseCartTotal()", "carttot"),
        ("Straße", "STRASSE"),
        ('use "a*b" OR (c++) -- 100%_x', '"a*b"'),
        ("see c++ NEAR/2", "c++"),
    ],
)
def test_any_part_of_any_text_is_found(write, search, text, query):
    author = write("claude").turn("Hello", f"{'padding ' * 50}{text} and so on")
    write("claude").turn("Other", "a b c 모 듈")

    ((found, match),) = search(query).items()
    ((start, end),) = match.spans
    assert found == author.id
    assert unicodedata.normalize("NFKC", match.snippet[start:end]).casefold() == query.casefold()


@given(st.text("aAßﬁ각각é\u0301İ ", max_size=12), st.text("asfi각é", min_size=1, max_size=2))
def test_a_span_holds_its_word(text, word):
    for start, end in spans(text, [word]):
        assert word in unicodedata.normalize("NFKC", text[start:end]).casefold()


def test_ranking(write, search):
    apart = write("claude").turn("Hello", "the cart has a total")
    in_reply = write("claude").turn("Hello", "the cart total")
    in_prompt = write("claude").turn("Hello").turn("the cart total")
    in_title = write("claude").turn("Hello")
    in_title.title("Cart total")
    later = write("claude").turn("Hello", "the total of a cart")
    assert list(search("cart total")) == [
        in_title.id,
        in_prompt.id,
        in_reply.id,
        later.id,
        apart.id,
    ]


def test_a_match_leads_to_its_message(context, write, each_harness, search, home):
    local = write(each_harness).turn("One").fork().turn("Two", "the needle").turn("Three")
    stored = write(each_harness, harness_home=home / "elsewhere").turn("One")
    store_transcript(context, each_harness, stored)
    assert list(search("needle")) == [local.id]
    store_transcript(context, each_harness, stored.turn("Two", "the needle").turn("Three"))

    hits = search("needle")
    assert hits.keys() == {local.id, stored.id}
    for id, match in hits.items():
        with transcripts_of(context, id).open(context) as transcript:
            position = transcript.position(match.source, match.offset)
            assert next(transcript.messages(position)).text == "the needle"


def test_the_store_is_read_only_where_it_is_ahead(context, write, search):
    author = write("claude").turn("One")
    start = author.path.read_bytes()
    store_transcript(context, "claude", author.turn("Two", "the needle"))
    assert search("needle")[author.id].source == str(author.path)
    author.path.write_bytes(start)
    assert search("needle")[author.id].source.startswith("store:")


def test_an_append_costs_only_its_own_bytes(write, search, monkeypatch):
    author = write("codex").turn("One")
    write("codex").turn("Other")
    search("one")
    size, taken, split = author.path.stat().st_size, [], speech.split
    monkeypatch.setattr(speech, "split", lambda *given: taken.append(given) or split(*given))

    assert author.turn("Two").id in search("two")
    assert taken == [(author.path.read_bytes()[size:], size)]


def test_the_index_equals_the_files_after_any_changes(write, search):
    words = ["alpaca", "bison", "camel"]

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from([*words, "halve", "replace", "delete"]), max_size=6))
    def check(steps):
        author = write("claude").turn("Hello")
        for step in steps:
            text = author.path.read_bytes() if author.path.exists() else b""
            if step in ("replace", "delete"):
                author.path.unlink(missing_ok=True)
            if step in ("halve", "replace"):
                author.path.write_bytes(text[: text.rfind(b"\n", 0, len(text) // 2) + 1])
            elif step in words:
                author.turn("Again", step)
            now = author.path.read_text() if author.path.exists() else ""
            assert [word for word in words if search(word)] == [
                word for word in words if word in now
            ]
        author.path.unlink(missing_ok=True)

    check()


@pytest.mark.parametrize("searches_first", [False, True])
def test_a_purge_leaves_no_trace(context, write, search, searches_first):
    gone, kept = (
        write("claude").turn("Hello", "topsecret 암호다"),
        write("claude").turn("Hello", "public"),
    )
    assert search("topsecret")
    gone.path.unlink()
    if searches_first:
        assert not search("topsecret")
    erase_traces(context, SessionRef("claude", gone.id))

    files = Path(context.path("cache")).glob("text-*.db*")
    left = b"".join(path.read_bytes() for path in files)
    assert b"topsecret" not in left and "호다".encode() not in left
    assert list(search("public")) == [kept.id]


@pytest.mark.parametrize("start", [0, 4_096])
def test_a_damaged_index_is_made_again(context, write, start):
    author = write("claude").turn("needle")
    fleetui_json("search", "needle")
    (index,) = Path(context.path("cache")).glob("text-*.db")
    index.write_bytes(index.read_bytes()[:start].ljust(index.stat().st_size, b"x"))
    assert [hit["id"] for hit in fleetui_json("search", "needle")] == [author.id]


def test_the_command(context, write):
    claude = write("claude").turn("Hello", "use \x1b[31m--force\x1b[0m here")
    write("codex").turn("Hello", "never --force")
    rows()
    assert not list(Path(context.path("cache")).glob("text-*"))

    (hit,) = fleetui_json("search", "force", "harness:claude")
    assert (hit["id"], hit["mirror"], hit["match"]["kind"]) == (claude.id, "off", "reply")
    table = fleetui("search", "--", "--force").stdout.splitlines()
    assert len(table) == 3 and any(line.endswith("use --force here") for line in table)
    assert fleetui_json("search", "absent") == []
    assert fleetui("search", "state:idle").returncode == 2


def test_racing_first_searches_of_the_corpus_agree_with_its_truth(home):
    truth = make_corpus(home, sessions=120, mean_bytes=30_000)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: fleetui_json("search", truth.marker), range(3)))
    for hits in answers:
        assert sorted(hit["id"] for hit in hits) == sorted(
            one.id for one in truth.sessions if one.has_marker
        )

    listed = {id: (row.title, row.cwd, row.tokens, row.subagents) for id, row in rows().items()}
    assert listed == {
        one.id: (one.title, one.cwd, one.tokens, one.subagents) for one in truth.sessions
    }


def test_a_talkative_session_is_indexed_in_pieces(write, search):
    author = write("claude")
    with author.batch():
        for number in range(12):
            author.turn("Go", "padding " * 70_000 + f"<{number}>")
    assert all(search(f"<{number}>") for number in range(12))
