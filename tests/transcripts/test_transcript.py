import json
import tracemalloc
from contextlib import closing
from copy import deepcopy

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetui.harnesses import HARNESSES
from fleetui.model.message import Message
from fleetui.sessions.table import SessionTable
from fleetui.transcripts import line_reader
from fleetui.transcripts.abridging import abridged
from fleetui.transcripts.messages import TEXT_LIMIT, messages_in, raw_entry
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.recap import recap
from tests.support.reading import read, said, store_transcript, transcripts_of


def busy(author):
    author.prompt("Fix the totals")
    author.result(author.call("run", "pytest", saying="Testing."), "1 failed", failed=True)
    author.result(author.call("edit", "cart.py"), "edited")
    with author.subagent("Find the callers") as helper:
        helper.result(helper.call("edit", "caller.py"), "edited")
        helper.reply("There are two.")
    author.reply("Fixed.")
    author.compact("Totals are fixed.")
    return author.turn("Thanks", "Welcome.")


def test_every_harness_tells_the_same_story(context, write, each_harness):
    author = busy(write(each_harness, bookkeeping=True))
    messages = read(context, author.id)

    assert said(messages) == ["Fix the totals", "Testing.", "Fixed.", "Thanks", "Welcome."]
    test, edit = [one for one in messages if one.kind == "call"][:2]
    results = {one.call: one for one in messages if one.kind == "result"}
    assert (test.title, test.files, edit.files) == ("pytest", (), ("cart.py",))
    assert results[test.call].failed and "1 failed" in results[test.call].text
    assert not results[edit.call].failed
    assert [one.text for one in messages if one.kind == "compaction"] == ["Totals are fixed."]
    (started,) = [one for one in messages if one.kind == "subagent"]
    with transcripts_of(context, author.id).open(context, subagent=started.subagent) as nested:
        assert said(nested.messages()) == ["Find the callers", "There are two."]


def test_the_views_of_a_compacted_session(context, write, each_harness):
    author = busy(write(each_harness, bookkeeping=True))

    resumed = read(context, author.id, "resume")
    assert [one.text for one in resumed] == ["Totals are fixed.", "Thanks", "Welcome."]
    raw = read(context, author.id, "raw")
    assert [one.text for one in raw] == author.path.read_text().splitlines()


@pytest.mark.parametrize("view", ["all", "resume", "raw"])
def test_pages_either_way_equal_one_reading(context, write, each_harness, view, monkeypatch):
    author = busy(busy(write(each_harness)))
    transcripts, whole = transcripts_of(context, author.id), read(context, author.id, view)

    @given(count=st.integers(1, 9), block=st.integers(16, 3_000))
    def check(count, block):
        monkeypatch.setattr(line_reader, "_BLOCK", block)
        with transcripts.open(context, view) as transcript:
            backwards, stop = [], transcript.end
            while stop:
                page = transcript.before(stop, count)
                backwards, stop = page.messages + backwards, page.start
            forwards, start = [], 0
            while start < transcript.end:
                page = transcript.after(start, count)
                forwards, start = forwards + page.messages, page.end
        assert backwards == forwards == whole

    check()


def test_a_store_only_session_reads_and_grows_like_a_local_one(context, write, each_harness, home):
    author = write(each_harness, harness_home=home / "elsewhere").turn("One", "1")
    store_transcript(context, each_harness, author)
    with transcripts_of(context, author.id).open(context) as transcript:
        end = transcript.end
        assert said(transcript.messages()) == ["One", "1"]
        store_transcript(context, each_harness, author.turn("Two", "2"))
        assert transcript.catch_up()
        assert said(transcript.messages(end)) == ["Two", "2"]


def test_a_half_written_line_is_read_once_it_is_whole(context, write, each_harness):
    author = write(each_harness).turn("One", "1")
    size = author.path.stat().st_size
    whole = author.turn("Two", "결제").path.read_bytes()
    author.path.write_bytes(whole[:size])
    with (
        transcripts_of(context, author.id).open(context) as transcript,
        author.path.open("ab", 0) as file,
    ):
        seen = []
        for at in range(size, len(whole)):
            end = transcript.end
            file.write(whole[at : at + 1])
            assert transcript.catch_up()
            seen += transcript.messages(end)
    assert [one.text for one in seen] == ["Two", "결제"]


@pytest.mark.parametrize("how", ["truncated", "replaced", "rewritten"])
def test_a_changed_past_is_noticed(context, write, how):
    author = write("claude").turn("One", "1")
    first = author.path.read_bytes()
    author.turn("Two", "2")
    with transcripts_of(context, author.id).open(context) as transcript:
        if how == "replaced":
            author.path.unlink()
        author.path.write_bytes(first * 3 if how == "rewritten" else first)
        assert not transcript.catch_up()
        assert set(said(transcript.messages())) == {"One", "1"}


def test_damage_is_marked_and_hides_nothing(context, write, each_harness):
    author = write(each_harness).turn("One\u2028more", "SURROGATE")
    with author.path.open("ab") as file:
        file.write(b'{"torn": "li\n\0\0\0\n\n')
    text = author.turn("Two", "2").path.read_bytes().replace(b"SURROGATE", rb"\ud83d\u0000")
    author.path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))

    messages = read(context, author.id)
    assert said(messages) == ["One\u2028more", "\ufffd\0", "Two", "2"]
    assert [one.kind for one in messages].count("error") == 2


def test_the_tail_of_a_huge_file_is_read_without_the_rest(context, write):
    author = write("claude").turn("One", "1")
    transcripts = transcripts_of(context, author.id)
    with author.path.open("ab") as file:
        file.truncate(2 << 30)
        file.write(b"\n")
    author.turn("Two", "x" * (1 << 20))

    tracemalloc.start()
    with transcripts.open(context) as transcript:
        prompt, reply = transcript.before(transcript.end, 2).messages
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (prompt.text, len(reply.text), reply.cut) == ("Two", TEXT_LIMIT, (1 << 20) - TEXT_LIMIT)
    assert peak < 16 << 20


def test_a_fork_has_its_parents_history_up_to_the_fork(context, write, each_harness):
    parent = write(each_harness).turn("One", "1")
    fork = parent.fork().turn("Two", "2").fork().turn("Three", "3")
    parent.turn("Later", "no")
    assert said(read(context, fork.id)) == ["One", "1", "Two", "2", "Three", "3"]


def test_a_codex_fork_says_when_its_parent_is_missing(context, write):
    parent = write("codex").turn("One")
    fork = parent.fork().turn("Two", "2")
    parent.path.unlink()
    with transcripts_of(context, fork.id).open(context) as transcript:
        assert said(transcript.messages()) == ["Two", "2"]
        assert parent.id in transcript.notes[0]


def test_a_book_follows_codex_through_a_revert_and_compression(context, write):
    author = write("codex").turn("One", "1")
    revert = author.fork()
    author.turn("Mistake", "oops")
    text = revert.turn("Two", "2").path.read_bytes()
    revert.path.unlink()
    with closing(OpenConversation(context, transcripts_of(context, author.id))) as book:
        assert said(book.transcript().messages()) == ["One", "1", "Mistake", "oops"]
        second = author.path.with_name(f"{author.path.stem}_{revert.id}.jsonl")
        second.write_bytes(text.replace(f'"forked_from_id":"{author.id}",'.encode(), b""))
        author.path.with_suffix(".jsonl.zst").write_bytes(
            zstandard.compress(author.path.read_bytes())
        )
        author.path.unlink()

        assert not book.catch_up(transcripts_of(context, author.id))
        assert said(book.transcript().messages()) == ["One", "1", "Mistake", "oops", "Two", "2"]
    assert said(read(context, author.id, "resume")) == ["One", "1", "Two", "2"]
    texts = [message.text for message in read(context, author.id)]
    assert "took back" in texts[texts.index("Mistake") - 1]
    assert texts.index("oops") < texts.index("End of the reverted turns") < texts.index("Two")


def test_a_grok_rewind_is_left_out_of_a_resume(context, write):
    author = write("grok").turn("One", "1").turn("Mistake", "oops")
    update = {"sessionUpdate": "rewind_marker", "target_prompt_index": 1}
    with author.path.open("a") as file:
        print(json.dumps({"params": {"update": update}}), file=file)
    author.turn("Two", "2")
    assert said(read(context, author.id, "resume")) == ["One", "1", "Two", "2"]
    assert "Mistake" in said(read(context, author.id))


def test_a_claude_resume_takes_the_branch_of_the_last_to_exit(context, write):
    one = write("claude").turn("Start", "0")
    other = write("claude", id=one.id)
    leaf = json.loads(one.turn("Left", "L").path.read_text().splitlines()[-1])["uuid"]
    other.turn("Right", "R")
    assert said(read(context, one.id, "resume")) == ["Start", "0", "Right", "R"]

    with one.path.open("a") as file:
        print(json.dumps({"type": "last-prompt", "leafUuid": leaf}), file=file)
    assert said(read(context, one.id, "resume")) == ["Start", "0", "Left", "L"]


def test_a_claude_resume_has_the_results_of_parallel_calls(context, write):
    author = write("claude")
    author.prompt("Both")
    first = author.call("run", "a")
    branch = write("claude", id=author.id)
    second = author.call("run", "b")
    branch.result(first, "A")
    author.result(second, "B")
    author.reply("Done.")
    results = [one.text for one in read(context, author.id, "resume") if one.kind == "result"]
    assert results == ["A", "B"]


def test_a_resume_forgets_what_is_before_a_hole(context, write):
    author = write("claude").turn("One", "1").turn("Two", "2")
    author.stamper.now = author.stamper.tick() + 60  # The CLI steps over a gap of a few seconds.
    lines = author.turn("Three", "3").path.read_bytes().splitlines(keepends=True)
    author.path.write_bytes(b"".join(lines[:2] + lines[4:]))
    assert said(read(context, author.id, "resume")) == ["Three", "3"]


@pytest.mark.parametrize("lacking", ["store", "local"])
def test_the_messages_that_one_side_lacks(context, write, each_harness, lacking):
    author = write(each_harness).turn("One", "1")
    start = author.path.read_bytes()
    store_transcript(context, each_harness, author)
    author.turn("Two", "2")
    if lacking == "local":
        store_transcript(context, each_harness, author)
        author.path.write_bytes(start)

    transcripts, ledger = transcripts_of(context, author.id), SessionTable(context).refresh().ledger
    local, stored = (set(ledger(transcripts.copy(side).main).ids) for side in ("local", "store"))
    assert said(transcripts.messages_of(context, local ^ stored)) == ["Two", "2"]


def test_a_recap(context, write, each_harness):
    author = busy(write(each_harness)).turn("Ship it", "Shipped.").turn("Bye", "Bye.")
    brief = recap(context, transcripts_of(context, author.id), turns=2)

    assert (brief.goal, brief.summary) == ("Fix the totals", "Totals are fixed.")
    assert said(brief.recent) == ["Ship it", "Shipped.", "Bye", "Bye."]
    assert brief.files == ["caller.py", "cart.py"]


def test_any_value_in_any_field_is_survived(write, each_harness):
    conversation = HARNESSES[each_harness].conversation
    entries = list(map(json.loads, busy(write(each_harness)).path.read_bytes().splitlines()))
    values = st.sampled_from([None, 1e300, -1, "", "\ud83d", [], {}, [[{}]], {"text": 1}, "DEEP"])

    @settings(max_examples=400)
    @given(st.data(), values, st.integers(100, 1_100))
    def check(data, value, depth):
        holder = [deepcopy(data.draw(st.sampled_from(entries)))]
        within, key = holder, 0
        while (
            isinstance(inner := within[key], dict | list) and inner and data.draw(st.integers(0, 4))
        ):
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            within, key = inner, data.draw(st.sampled_from(keys))
        within[key] = value
        line = json.dumps(holder[0]).replace('"DEEP"', "[" * depth + "]" * depth).encode()
        messages = [*messages_in(conversation, line), *raw_entry(conversation, line)]
        assert msgspec.json.decode(msgspec.json.encode(messages), type=list[Message]) == messages

    check()


@given(
    st.lists(st.text('au0"\\\n\x01é결', max_size=30), max_size=4),
    st.integers(1, 20),
    st.integers(1, 20),
    st.booleans(),
)
def test_an_abridged_line_is_json_with_the_start_of_each_string(texts, block, limit, escaped):
    line = json.dumps([texts, 1], ensure_ascii=escaped).encode()
    blocks = (line[at : at + block] for at in range(0, len(line), block))
    short, number = json.loads(abridged(blocks, limit))

    assert number == 1
    for text, left in zip(texts, short, strict=True):
        start, is_cut, _ = left.partition(" [and ")
        assert text.startswith(start) if is_cut else left == text
        assert bool(is_cut) == (len(json.dumps(text, ensure_ascii=escaped).encode()) - 2 > limit)


@pytest.mark.parametrize("view", ["all", "resume", "raw"])
def test_a_huge_line_is_shown_without_being_held(context, write, view):
    author = write("claude").turn("One", 'a "line"\n' * 2_000_000)
    transcripts = transcripts_of(context, author.id)

    tracemalloc.start()
    with transcripts.open(context, view) as transcript:
        last = transcript.before(transcript.end).messages[-1]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "more bytes]" in last.text and peak < 4 << 20
