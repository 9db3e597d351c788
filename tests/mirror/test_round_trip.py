"""What is mirrored is judged synced, and comes back the same in a home that never saw it."""

import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetui.harnesses import HARNESSES, wire
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.repair import sync
from fleetui.mirror.restore import restore
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.observe.sandboxes import MARK
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from tests.support.looking import row, rows
from tests.support.mirroring import act, claude_key, lines, ref_of, session_files, verdict

AWKWARD = b"NUL \\u0000, half \\ud83d, \xe2\x80\xa8 and \xf0\x9f\x98\x80"


def meaning(harness, files):
    """Claude's entries come back deep-equal, without those that stay local; the rest as bytes."""
    if harness != "claude":
        return files
    return {
        path: [
            entry
            for entry in map(json.loads, filter(bytes.strip, content.split(b"\n")))
            if not entry.get("type", "").startswith("api-request")
        ]
        if path.endswith((".jsonl", ".json"))
        else content
        for path, content in files.items()
    }


def eventful(author):
    author.turn("first MARK")
    author.prompt("delegate")
    with author.subagent("look around") as subagent:
        subagent.reply("seen")
    author.reply("done")
    author.compact("so far")
    author.turn("last")
    author.title("named")
    return author


def test_a_session_survives_every_store(write, each_harness, store_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", store_url)
    author = eventful(write(each_harness, bookkeeping=True))
    author.path.write_bytes(author.path.read_bytes().replace(b"MARK", AWKWARD))
    before, files = row(author), session_files(author.home, each_harness, author.id)

    assert act(sync, author).outcome == "done"
    assert verdict(row(author)) == ("both", "synced")
    assert act(sync, author).outcome == "unchanged"

    author.home.rename(author.home.with_name("lost"))
    shutil.rmtree(Context.load().path())
    [stored] = rows().values()
    assert verdict(stored) == ("store", "sole")
    for field in ("id", "title", "cwd", "tokens", "subagents"):
        assert getattr(stored, field) == getattr(before, field)

    assert act(restore, author).path == str(author.path)
    back = session_files(author.home, each_harness, author.id)
    assert meaning(each_harness, back) == meaning(each_harness, files)
    assert verdict(row(author)) == ("both", "synced")
    assert act(restore, author).outcome == "unchanged"
    assert stat.S_IMODE(author.path.stat().st_mode) == 0o600


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["turn", "title", "compact", "subagent", "flush"]), st.text(min_size=1)
    ),
    max_size=8,
)


@settings(max_examples=30)
@given(harness=st.sampled_from(list(HARNESSES)), steps=STEPS)
def test_mirror_then_restore_gives_back_the_same_entries(home, harness, steps):
    root = Path(tempfile.mkdtemp(dir=home))
    context = Context.load(env={"HOME": str(root), "FLEETUI_STATE_DIR": str(root / "state")})
    author = HARNESSES[harness].authoring.Author(root / "a", root, bookkeeping=True).turn("start")
    follower = LiveMirror(context, ref_of(author), str(author.home))
    for step, text in steps:
        if step == "flush":
            assert follower.flush(), follower.error
        elif step == "subagent":
            with author.subagent(text) as subagent:
                subagent.reply(text)
        else:
            getattr(author, step)(text)
    assert follower.finish(), follower.error

    act(restore, author, home=str(root / "b"), context=context)

    files, back = (session_files(root / name, harness, author.id) for name in "ab")
    if "session_index.jsonl" in files:
        files["session_index.jsonl"] = lines(root / "a/session_index.jsonl")[-1] + b"\n"
    assert meaning(harness, back) == meaning(harness, files)


@pytest.mark.parametrize("harness", ["codex", "grok"])
@pytest.mark.parametrize(
    "harm",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").rstrip() + b"\n",
        lambda text: text + b'{"torn": "\xe2\x80\n' + b"\0" * 99 + b"\n",
    ],
    ids=["edited", "torn"],
)
def test_lines_keep_their_byte_offsets_whatever_they_hold(write, harness, harm):
    author = write(harness).turn("a")
    author.path.write_bytes(content := harm(author.path.read_bytes()))
    act(sync, author)
    assert row(author).mirror == "synced"
    shutil.rmtree(author.home)
    act(restore, author)
    assert author.path.read_bytes() == content


def test_whole_entries_around_damage_are_mirrored_and_a_half_written_one_is_not(write, context):
    author = write("claude").turn("a").turn("b")
    *start, last = whole = lines(author.path)
    author.path.write_bytes(b"\n".join([*start, b'{"type":"us\0\0' + last, b'{"uuid": "half']))
    act(sync, author)
    assert context.store.read(claude_key(author)).entries == whole


def test_tool_results_travel_but_logins_links_and_request_logs_do_not(write, context, home):
    author = write("claude", bookkeeping=True).turn("a")
    results = author.path.with_suffix("") / "tool-results"
    results.mkdir(parents=True)
    (results / "big.bin").write_bytes(b"\xff\x00output")
    (author.home / ".credentials.json").write_text("SECRET")
    (results / "link.txt").symlink_to(author.home / ".credentials.json")
    with author.path.open("a") as file:
        file.write('{"type":"api-request-blob","text":"SECRET"}\n')
    act(sync, author)
    assert not any(
        b"SECRET" in b"".join(context.store.read(k).entries) for k in context.store.list_all()
    )
    shutil.rmtree(author.home)
    act(restore, author)
    assert {one.name: one.read_bytes() for one in results.iterdir()} == {
        "big.bin": b"\xff\x00output"
    }


def test_a_codex_fork_brings_its_parent_and_a_revert_its_second_file(write):
    parent = write("codex").turn("a")
    fork = parent.fork().turn("b")
    revert = fork.path.with_name(f"rollout-2099-01-01T00-00-00-{fork.id}_second.jsonl")
    revert.write_bytes(fork.path.read_bytes())
    files = {path: path.read_bytes() for path in (parent.path, fork.path, revert)}
    act(sync, fork)
    shutil.rmtree(parent.home)
    act(restore, fork)
    assert {path: path.read_bytes() for path in files} == files
    assert {verdict(one) for one in rows().values()} == {("both", "synced")}


def test_a_stale_compressed_rollout_is_replaced_by_one_plain_file(write):
    author = write("codex").turn("a")
    stale = zstandard.compress(author.path.read_bytes())
    act(sync, author.turn("b"))
    whole = author.path.read_bytes()
    author.path.unlink()
    Path(f"{author.path}.zst").write_bytes(stale)
    act(restore, author)
    assert {one: one.read_bytes() for one in author.path.parent.iterdir()} == {author.path: whole}


def test_restoring_a_stale_copy_keeps_it_and_its_files_do_not_replace_newer_ones(
    write, each_harness
):
    author = write(each_harness).turn("a")
    shutil.copytree(author.home, stale := author.home.with_name("stale"))
    old = author.path.read_bytes()
    act(sync, author.turn("b"))
    files = session_files(author.home, each_harness, author.id)
    shutil.rmtree(author.home)
    stale.rename(author.home)

    assert act(sync, author).outcome == "unchanged"
    assert act(restore, author, dry_run=True).outcome == "planned"
    assert author.path.read_bytes() == old
    change = act(restore, author)

    assert session_files(author.home, each_harness, author.id) == files
    assert Path(f"{change.backup}/files{author.path}").read_bytes() == old


def test_a_session_keeps_its_project_key_when_it_moves(write, context):
    author = write("claude").turn("a")
    act(sync, author)
    moved = author.path.parent.rename(author.path.parent.with_name("pinned")) / author.path.name
    with moved.open("a") as file:
        file.write(json.dumps({"type": "user", "uuid": "new"}) + "\n")
    assert LiveMirror(context, ref_of(author), str(author.home)).finish()
    assert list(context.store.list_all()) == [claude_key(author)]
    assert context.store.read(claude_key(author)).entries == lines(moved)


def test_a_restore_from_inside_a_temporary_home_writes_to_one_that_lasts(write, monkeypatch):
    author = write("claude").turn("a")
    act(sync, author)
    shutil.rmtree(author.home)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{os.environ['TMPDIR']}/claude-resume-1")
    assert act(restore, author).path == str(author.path)


def test_a_live_session_is_not_restored_over(write):
    author = write("claude").turn("a")
    act(sync, author)
    with author.alive(), pytest.raises(Refused, match="live"):
        act(restore, author)


@pytest.mark.parametrize(
    "part",
    ["../../../../x", "subagents/../../../../../x", "/x", "files/../../../../../x", "files/"],
)
def test_a_subpath_cannot_leave_the_sessions_folder(write, context, home, each_harness, part):
    author = write(each_harness).turn("a")
    act(sync, author)
    files = session_files(author.home, each_harness, author.id)
    shutil.rmtree(author.home)
    project = next(iter(context.store.list_all())).project
    planted = {"type": wire.SNAPSHOT, "path": "../x", "text": "planted"}
    context.store.append(Key(project, author.id, part), [json.dumps(planted).encode()])

    change = act(restore, author)

    assert "Skipped" in change.warnings[0]
    written = {path for path in home.parent.rglob("*") if path.is_file()} - {home.parent / MARK}
    written = {path for path in written if ".local" not in path.parts}
    assert written == {author.home / path for path in files}


@pytest.mark.parametrize("path", ["config.toml", "../rollout.jsonl", "sessions/../../{name}"])
def test_a_stored_path_must_be_that_sessions(write, context, home, path):
    author = write("codex").turn("a")
    line = {
        "type": wire.LINE,
        "uuid": "0-0",
        "path": path.format(name=author.path.name),
        "text": "{}",
    }
    shutil.rmtree(author.home)
    context.store.append(Key("fleetui.codex", author.id), [json.dumps(line).encode()])
    with pytest.raises(Refused, match="belongs"):
        act(restore, author)
    assert sorted(os.listdir(home)) == [".local", "work"]


@pytest.mark.parametrize(("project", "id"), [("p", "../../x"), ("../..", None), ("/abs", None)])
def test_a_key_cannot_leave_the_home(write, context, home, project, id):
    author = write("claude").turn("a")
    context.store.append(Key(project, id or author.id), lines(author.path))
    shutil.rmtree(author.home)
    with pytest.raises(Refused, match="belongs"):
        act(restore, SessionRef("claude", id or author.id))
    assert sorted(os.listdir(home)) == [".local", "work"]
