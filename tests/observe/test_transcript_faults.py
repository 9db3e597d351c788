"""Transcripts as crashes, editors and other versions leave them."""

import json
import os
import shutil
from contextlib import closing

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetui.harnesses.authoring import USAGE
from fleetui.model.session import SessionRef, Tokens
from fleetui.observe import cursor
from fleetui.sessions.rows import NO_TRANSCRIPT
from fleetui.sessions.table import SessionTable
from fleetui.transcripts.recap import recap
from fleetui.transcripts.session_transcripts import SessionTranscripts
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import row, rows

pytestmark = pytest.mark.slow

NASTY = "[bold]x[/] \x1b]52;c;aGk=\x07 \x1b]8;;http://e\x1b\\ \u202e 한글 🎉\nnext"


@pytest.fixture
def two_turns(write, each_harness):
    return write(each_harness, bookkeeping=True).turn("first 한글").turn("second")


def essentials(session):
    return session.title, session.cwd, session.tokens, session.state, session.problems


def lines_of(author):
    return author.path.read_bytes().splitlines(keepends=True)


def test_a_session_is_described(two_turns):
    session = row(two_turns)
    assert essentials(session) == ("first 한글", two_turns.cwd, USAGE + USAGE, "stopped", ())
    assert (session.branch, session.model) == ("main", two_turns.model)


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
    ],
    ids=["crlf", "bom", "blank lines", "no last newline"],
)
def test_a_file_that_went_through_an_editor_reads_the_same(two_turns, edit):
    clean = row(two_turns)
    two_turns.path.write_bytes(edit(two_turns.path.read_bytes()))
    edited = row(two_turns)
    assert (essentials(edited), edited.digest) == (essentials(clean), clean.digest)


def test_a_half_written_line_is_read_once_it_is_whole(two_turns):
    clean, data = row(two_turns), two_turns.path.read_bytes()
    cut = data.rindex("한".encode()) + 1
    two_turns.path.write_bytes(data[:cut])
    assert not any("damaged" in problem for problem in row(two_turns).problems)
    with two_turns.path.open("ab") as file:
        file.write(data[cut:])
    assert essentials(row(two_turns)) == essentials(clean)


@pytest.mark.parametrize(
    "damage",
    [
        b'{"type":"user","message":{"a":{"b":1},"c":"to\n',
        b'{"type":"us',
        b"\0" * 500,
        b"[" * 99_999 + b"\n",
    ],
    ids=["torn", "torn, no newline", "nul", "deep"],
)
def test_every_whole_entry_around_damage_is_read(two_turns, damage):
    clean, lines = row(two_turns), lines_of(two_turns)
    at = max(
        at for at, line in enumerate(lines) if b'"usage":{' in line and b"cost-state" not in line
    )
    before = b"".join(lines[:at])
    two_turns.path.write_bytes(before + damage + b"".join(lines[at:]))
    damaged = row(two_turns)
    assert damaged.tokens == clean.tokens
    assert damaged.problems == (
        f"It is damaged: 1 line cannot be read, from byte {len(before):,} of {two_turns.path}",
    )


@pytest.mark.parametrize(
    ("written", "read"),
    [(rb"\ud83d", "\ufffd"), (rb"\u0000", "\0"), ("\u2028\u2029\u0085".encode(), " ")],
)
def test_odd_characters_are_one_entry_and_no_damage(write, each_harness, written, read):
    author = write(each_harness).turn("a@b")
    clean = row(author)
    author.path.write_bytes(author.path.read_bytes().replace(b"a@b", b"a" + written + b"b"))
    odd = row(author)
    assert (odd.title, odd.entries, odd.problems) == (f"a{read}b", clean.entries, ())


def test_what_is_not_understood_is_skipped(two_turns):
    clean = row(two_turns)
    strange = [
        {"type": "from-the-future", "x": [1]},
        {"type": "assistant", "message": None, "payload": None, "params": None},
        {"type": 7, "message": "text", "payload": [], "params": {"update": 3}, "cwd": {}},
    ]
    with two_turns.path.open("a") as file:
        file.writelines(json.dumps(entry) + "\n" for entry in strange)
    assert essentials(row(two_turns)) == essentials(clean)


def test_an_empty_file_says_that_it_cannot_be_resumed(two_turns):
    two_turns.path.write_bytes(b"")
    session = row(two_turns)
    assert "cannot be resumed" in session.problems[0] and session.tokens is None


def test_a_broken_chain_says_how_much_a_resume_would_forget(write):
    author = write("claude").turn("a").turn("b").turn("c")
    lines = [line for line in lines_of(author) if b'"content":"b"' not in line]
    author.path.write_bytes(b"".join(lines))
    forgotten = row(write("claude").turn("a")).entries
    assert row(author).problems == (
        f"Its chain of parents is broken: a resume may forget {forgotten} entries.",
    )


def test_compaction_forks_and_branches_raise_no_alarm(write, each_harness):
    author = write(each_harness).turn("a")
    rival = write(each_harness, id=author.id)
    author.compact("so far")
    fork = author.turn("b").fork().turn("c")
    rival.turn("d")
    found = rows()
    assert [session.problems for session in found.values()] == [(), ()]
    assert found[fork.id].tokens == USAGE
    assert found[author.id].tokens == author.spent + rival.spent


def test_subagents_count_in_their_parent_and_are_no_rows(write, each_harness):
    author = write(each_harness)
    author.prompt("delegate")
    with author.subagent("look around") as subagent:
        subagent.reply("seen", Tokens(7, 5))
    author.reply("done")
    (session,) = rows().values()
    assert (session.id, session.subagents, session.tokens) == (author.id, 1, author.spent)


def test_a_reply_in_parts_counts_once_at_its_final_value(write):
    author = write("claude").turn("a", tokens=Tokens(10, 1))
    row(author)
    entries = [json.loads(line) for line in lines_of(author)]
    part = next(entry for entry in entries if entry["type"] == "assistant")
    part["parentUuid"], part["uuid"] = [e["uuid"] for e in entries if "uuid" in e][-1], "part-2"
    part["message"]["usage"]["output_tokens"] = 50
    with author.path.open("a") as file:
        print(json.dumps(part), file=file)
    assert row(author).tokens == Tokens(10, 50)


def test_an_older_rollout_counts_its_running_totals_once(write):
    author = write("codex").turn("a").turn("b")
    kept = [line * (1 + (b"token_count" in line)) for line in lines_of(author)]
    author.path.write_bytes(b"".join(line for line in kept if b"token_usage_record" not in line))
    assert row(author).tokens == author.spent


def test_cost_is_estimated_or_unknown_but_never_zero(write):
    known = write("claude", model="claude-sonnet-4-5").turn(
        "a", tokens=Tokens(10**5, 10**4, 5 * 10**4, 10**4)
    )
    unknown = write("claude", model="house-model").turn("a")
    found = rows()
    assert (found[known.id].cost_usd, found[known.id].cost_estimated) == (0.5025, True)
    assert found[unknown.id].cost_usd is None


def test_a_rollout_that_is_archived_and_compressed_is_the_same_session(write):
    author = write("codex").turn("a")
    clean = row(author)
    archive = author.home / "archived_sessions" / f"{author.path.name}.zst"
    archive.parent.mkdir()
    archive.write_bytes(zstandard.compress(author.path.read_bytes()))
    assert essentials(row(author)) == essentials(clean)
    author.path.unlink()
    assert essentials(row(author)) == essentials(clean)


def test_past_a_limit_only_that_session_is_marked(write, monkeypatch):
    monkeypatch.setattr(cursor, "CHUNK", 1 << 12)
    monkeypatch.setattr(cursor, "LINE_LIMIT", 1 << 16)
    long = write("grok").turn("a", "x" * (1 << 17)).turn("b")
    bomb, fine = write("codex").turn("a"), write("claude").turn("a")
    bomb.path.unlink()
    bomb.path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(b"\n" * (1 << 26)))
    found = rows()
    assert "1 line cannot be read" in found[long.id].problems[0]
    assert found[long.id].tokens == long.spent
    assert "expands to over" in found[bomb.id].problems[0]
    assert found[fine.id].problems == ()


def test_session_text_reaches_no_terminal_as_an_escape(write, each_harness):
    author = write(each_harness, branch=NASTY).turn(NASTY)
    for command in (["ls"], ["show", author.id]):
        printed = fleetui(*command).stdout
        assert "[bold]x[/]" in printed and "한글 🎉 next" in printed
        assert not set("\x1b\x07\u202e") & set(printed)
    assert fleetui_json("ls")[0]["branch"] == NASTY


STEPS = st.lists(
    st.tuples(st.sampled_from(["grow"] * 5 + ["cut", "swap", "away", "twice"]), st.floats(0, 1)),
    max_size=8,
)


def test_the_incremental_index_equals_a_rebuilt_one(write, each_harness, home):
    author = write(each_harness, bookkeeping=True)
    for turn in range(3):
        author.prompt(f"turn {turn} é")
        author.result(author.call("run", "ls", saying="looking"), "out")
        author.reply("done")
    author.compact("so far")
    whole = author.turn("last").path.read_bytes()

    @settings(max_examples=20)
    @given(STEPS)
    def check(steps):
        path, size = author.path, 0
        path.write_bytes(b"")
        for step, share in steps:
            if step == "grow":
                end = size + int(share * (len(whole) - size))
                with path.open("ab") as file:
                    file.write(whole[size:end])
                size = end
            elif step == "cut":
                os.truncate(path, size := int(share * size))
            elif step == "twice":
                with path.open("ab") as file:
                    file.write(whole[:size])
            elif step == "swap":
                (home / "new").write_bytes(whole[: (size := int(share * len(whole)))])
                (home / "new").replace(path)
            else:
                path.rename(home / "away")
                rows()
                (home / "away").rename(path)
            rows()
        shutil.rmtree(home / "fresh", ignore_errors=True)
        assert rows() == rows(state_dir=str(home / "fresh"))

    check()


@pytest.mark.parametrize("size", [1, 97, 1024])
def test_reading_in_any_chunks_equals_reading_whole(two_turns, home, monkeypatch, size):
    with two_turns.path.open("ab") as file:
        file.write(b"torn\n" + two_turns.path.read_bytes())
    whole = rows()
    monkeypatch.setattr(cursor, "CHUNK", size)
    assert rows(state_dir=str(home / "fresh")) == whole


def test_an_append_reads_only_the_new_bytes(two_turns, monkeypatch):
    row(two_turns)
    size, starts = two_turns.path.stat().st_size, []

    def spy(file, path, offset, on_long_line):
        starts.append((path, offset))
        return cursor.chunks(file, path, offset, on_long_line)

    monkeypatch.setattr("fleetui.observe.indexing.scan.chunks", spy)
    row(two_turns)
    assert starts == []
    assert row(two_turns.turn("third")).tokens == two_turns.spent
    assert (str(two_turns.path), size) in starts


def test_a_ruined_index_is_rebuilt(two_turns, context):
    clean = fleetui_json("ls")
    for name in os.listdir(context.path("cache")):
        with open(context.path("cache", name), "wb") as file:
            file.write(b"ruined" * 999)
    assert fleetui_json("ls") == clean


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


def test_no_value_in_any_field_breaks_the_listing(write, each_harness):
    author = write(each_harness).turn("a")
    author.prompt("b")
    author.limit(2e9)
    clean = [json.loads(line) for line in lines_of(author)]

    @given(st.data())
    def check(data):
        entries = json.loads(json.dumps(clean))
        for _ in range(5):
            holder = data.draw(st.sampled_from(entries))
            while isinstance(holder[key := data.draw(st.sampled_from(list(holder)))], dict):
                if not holder[key] or data.draw(st.integers(0, 4)) == 0:
                    break
                holder = holder[key]
            holder[key] = data.draw(JSON | st.sampled_from([10**30, 2**63, "\0", "/\0", "\x1e"]))
        author.path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        assert author.id in rows(expect="*")

    check()


def test_lines_that_end_in_cr_alone_are_named_as_the_cause(write, each_harness):
    session = write(each_harness).turn("a")
    clean = session.path.read_bytes()
    session.path.write_bytes(clean.replace(b"\n", b"\r"))
    assert "lines end in CR alone" in " ".join(row(session).problems)
    for command in (["log"], ["mirror", "sync"]):
        done = fleetui(*command, session.id)
        assert done.returncode and "lines end in CR alone" in done.stdout + done.stderr
    session.path.write_bytes(clean)
    assert row(session).problems == ()


_READ = {"name": "run_terminal_command", "arguments": '{"command": "pytest -k quokka"}'}
CHAT_HISTORIES = {
    "role": [
        {"role": "system", "content": "You are an agent"},
        {"role": "user", "content": "Round the totals"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": _READ}]},
        {"role": "tool", "content": "1 passed", "tool_call_id": "c"},
        {"role": "assistant", "content": "Rounded"},
    ],
    "type": [
        {"type": "system", "content": "You are an agent"},
        {"type": "user", "content": [{"type": "text", "text": "<user_info>Linux</user_info>"}]},
        {"type": "user", "content": "House rules", "synthetic_reason": "project_instructions"},
        {"type": "user", "content": "<user_query>\nRound the totals\n</user_query>"},
        {"type": "assistant", "content": "", "tool_calls": [{"id": "c", **_READ}]},
        {"type": "tool_result", "content": "1 passed", "tool_call_id": "c"},
        {"type": "assistant", "content": "Rounded"},
    ],
}


@pytest.mark.parametrize("said", CHAT_HISTORIES.values(), ids=CHAT_HISTORIES)
def test_a_grok_session_without_its_transcript_is_read_stored_and_can_be_resumed(
    write, context, said
):
    def is_read_whole():
        messages = map(json.loads, fleetui("log", session.id, "--json").stdout.splitlines())
        assert [(one["kind"], one.get("title") or one["text"]) for one in messages] == [
            ("prompt", "Round the totals"),
            ("call", "pytest -k quokka"),
            ("result", "1 passed"),
            ("reply", "Rounded"),
        ]
        assert [hit["match"]["kind"] for hit in fleetui_json("search", "quokka")] == ["command"]
        with closing(SessionTable(context)) as table:
            transcripts = SessionTranscripts.of(table.refresh(), SessionRef("grok", session.id))
        assert [one.text for one in recap(context, transcripts).recent] == [
            *("Round the totals", "Rounded")
        ]

    session = write("grok").turn("Round the totals")
    session.path.unlink()
    folder = session.path.parent
    (folder / "summary.json").write_text(json.dumps({"generated_title": "Rounding"}))
    assert "its transcript is gone" in fleetui("log", session.id).stderr
    (folder / "chat_history.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in said))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (row,) = fleetui_json("ls")
    assert row["problems"] == [NO_TRANSCRIPT]
    is_read_whole()

    assert fleetui("mirror", "sync", "--yes").returncode == 0
    shutil.rmtree(folder.parent)
    is_read_whole()
    assert fleetui("mirror", "restore", session.id, "--yes").returncode == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    plan = json.loads(fleetui("resume", session.id, "--dry-run", "--json").stdout)
    assert [check["ok"] for check in plan["checks"] if check["name"] == "session"] == [True]
