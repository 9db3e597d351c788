"""Full repair through a user's adapter, which can only append. The real CLI is the judge."""

import asyncio
import json
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from claude_agent_sdk import get_subagent_messages_from_store, project_key_for_directory
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetui import guard
from fleetui.harnesses import mirroring
from fleetui.mirror import live_mirror
from fleetui.mirror.repair import repair, sync
from fleetui.mirror.restore import restore
from fleetui.model.errors import Refused
from fleetui.state.context import Context
from fleetui.stores import adapter
from fleetui.stores.amendments import amending, as_amended, to_repeat
from fleetui.stores.backend import StoreError
from fleetui.stores.jsonb import EXACT
from fleetui.stores.keys import key_to_sdk
from tests.mirror.test_live_mirror import follow
from tests.mirror.test_repair import branched  # noqa: F401
from tests.stores.adapters import Folder, ListedFolder
from tests.stores.test_own_stores import NODE
from tests.support.command import fleetui, fleetui_json
from tests.support.lab import model, script
from tests.support.looking import event_kinds, row, rows
from tests.support.mirroring import act, claude_key, lines, session_files, uuids, verdict

on_claude = pytest.mark.parametrize("harness", ["claude"])
PYTHON = "python:tests.stores.adapters:ListedFolder"
ROWS = st.one_of(
    st.builds(lambda name: {"uuid": name}, st.sampled_from("abcdef")),
    st.builds(lambda name: {"type": name}, st.sampled_from("xy")),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(ROWS | st.none()), st.lists(ROWS, unique_by=str), st.integers(1, 9))
def test_an_amendment_gives_what_is_wanted_and_keeps_a_write_that_it_crosses(held, wanted, landed):
    added, new = amending(held, wanted), {"uuid": "new"}
    assert as_amended([*held, *added]) == wanted
    crossed = [*held, new, *added]
    assert [entry for entry in as_amended(crossed) if entry != new] == wanted
    assert new in as_amended(crossed) and not to_repeat([*crossed, *to_repeat(crossed)])
    cut_short = [*held, *added[:landed]]
    assert all(entry in wanted for entry in as_amended(cut_short))
    assert as_amended([*cut_short, *amending(cut_short, wanted)]) == wanted


@pytest.fixture
def folder(home, monkeypatch):
    (path := home / "store").mkdir()
    monkeypatch.setenv("STORE_FOLDER", str(path))
    monkeypatch.setenv("FLEETUI_STORE", PYTHON)
    monkeypatch.setenv("FLEETUI_GRACE", "0")
    return path


@pytest.mark.parametrize("each_harness", ["codex", "grok"])
def test_a_repair_that_is_cut_short_is_finished_and_restores_the_same_bytes(
    write, each_harness, folder, monkeypatch
):
    async def dies_half_way(store, key, entries):
        await append(store, key, entries[:2])
        raise ConnectionError

    author, append = write(each_harness).turn("a").turn("b").turn("c"), Folder.append
    act(sync, author)
    before = session_files(author.home, each_harness, author.id)
    whole = lines(file := folder / f"fleetui.{each_harness}+{author.id}")
    file.write_bytes(damaged := b"\n".join([*whole[:2], b'"torn"', *whole[5:], b""]))
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(Folder, "append", dies_half_way)
        act(repair, author)
    change = act(repair, author)
    assert change.outcome == "done" and change.backup and file.read_bytes().startswith(damaged)
    assert verdict(row(author)) == ("both", "synced")
    assert act(repair, author).outcome == "unchanged"
    shutil.rmtree(author.home)
    assert act(restore, author).outcome == "done"
    assert session_files(author.home, each_harness, author.id) == before


@pytest.mark.parametrize("operation", [repair, restore])
@pytest.mark.parametrize("keep", ["local", "store"])
def test_a_branch_is_chosen_for_good(folder, branched, write, each_harness, operation, keep):  # noqa: F811
    [fork] = act(operation, branched, keep).forks
    assert {rows()[each].mirror for each in (branched.id, fork)} == {"synced"}
    assert act(operation, branched, keep).forks == []
    assert act(repair, branched).outcome == "unchanged"
    said = fleetui("log", branched.id, "--view", "resume").stdout
    assert ("the local branch" in said, "the stored branch" in said) == (
        keep == "local",
        keep == "store",
    )
    write(each_harness, id=branched.id).turn("more")
    assert act(sync, branched).outcome == "done"


def claude_file(folder, author):
    return folder / "+".join(claude_key(author)[:2])


@pytest.fixture
def appends(monkeypatch):
    """Batches are small. Gives the size of each; a callable put first is called after the next."""

    async def counted(store, key, entries):
        await append(store, key, entries)
        if sizes and callable(sizes[0]):
            sizes.pop(0)(store.file(key))
        sizes.append(len(json.dumps(entries)))

    sizes, append = [], Folder.append
    monkeypatch.setattr(Folder, "append", counted)
    monkeypatch.setattr(mirroring, "_RUN_BYTES", 10_000)
    monkeypatch.setattr(adapter, "PAGE_BYTES", 10_000)
    return sizes


def with_long_turns(author):
    for number in range(12):
        author.turn(f"{number} " + "x" * 3_000)
    return author


def with_a_long_hole(author, folder):
    act(sync, with_long_turns(author))
    [file] = folder.glob(f"*+{author.id}")
    whole = lines(file)
    file.write_bytes(b"\n".join([*whole[:4], *whole[-4:], b""]))
    return author


def test_a_long_hole_is_sent_in_batches_and_can_be_cut_short(write, each_harness, folder, appends):
    author = with_a_long_hole(write(each_harness), folder)
    appends[:] = [Mock(side_effect=ConnectionError)]
    with pytest.raises(StoreError):
        act(repair, author)
    assert act(repair, author).outcome == "done"
    assert len(appends) > 1 and max(appends) < 20_000
    assert row(author).mirror == "synced" and not row(author).forgets


def test_a_stream_deleted_during_an_amendment_stays_deleted(write, folder, appends):
    author = with_a_long_hole(write("codex"), folder)
    appends[:] = [Path.unlink]
    with pytest.raises(Refused, match="just been removed"):
        act(repair, author)
    assert not [*folder.glob(f"*+{author.id}")]


def test_a_stream_deleted_during_a_sync_stays_deleted(write, folder, appends):
    act(sync, author := write("claude").turn("a"))
    appends[:] = [Path.unlink]
    with pytest.raises(Refused, match="just been removed"):
        act(sync, with_long_turns(author))
    assert not claude_file(folder, author).exists()


def test_an_adapter_that_cannot_list_is_left_no_headless_stream(write, appends, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", "python:tests.stores.adapters:in_home")
    appends[:] = [Path.unlink]
    act(sync, author := with_long_turns(write("claude")))
    stored = Context.load().store.read(claude_key(author)).entries
    assert uuids(stored) == uuids(lines(author.path))


def test_live_mirroring_compares_again_only_after_another_writer(write, folder, monkeypatch):
    act(sync, author := write("claude").turn("a"))
    monkeypatch.setattr(live_mirror, "read_stored", compared := Mock(wraps=live_mirror.read_stored))
    follower, file = follow(author), claude_file(folder, author)
    monkeypatch.setattr(adapter, "_SETTLED_AFTER", 1e9)
    assert follower.flush()
    monkeypatch.setattr(adapter, "_SETTLED_AFTER", -1)
    for prompt in "bcde":
        author.turn(prompt)
        assert follower.flush()
    assert compared.call_count == 1 and uuids(lines(file)) == uuids(lines(author.path))
    file.write_bytes(b"\n".join([*lines(file)[:3], b""]))
    author.turn("f")
    assert follower.flush()
    assert compared.call_count == 2 and uuids(lines(file)) == uuids(lines(author.path))


@pytest.mark.parametrize("damage", [b"null", json.dumps(EXACT).encode(), b"7"])
def test_a_damaged_row_is_hidden_by_live_mirroring_and_by_guard(write, folder, damage):
    act(sync, author := write("claude").turn("a"))
    with claude_file(folder, author).open("ab") as file:
        file.write(damage + b"\n")
    assert follow(author.turn("b")).finish()
    assert damage not in Context.load().store.read(claude_key(author)).entries
    assert row(author).mirror == "synced"
    loaded = asyncio.run(guard(ListedFolder()).load(key_to_sdk(claude_key(author))))
    assert [entry["uuid"] for entry in loaded if "uuid" in entry] == uuids(lines(author.path))


def test_live_mirroring_joins_over_a_hole_once(write, folder):
    follower = follow(author := with_a_long_hole(write("claude"), folder))
    for prompt in "abc":
        author.turn(prompt)
        assert follower.flush()
    assert event_kinds().count("mirror.repaired") == 1
    assert row(author).mirror == "synced" and not row(author).forgets


class Service:
    """On the real SDK, with its sessions in the folder. Its own disk is the operator's."""

    def __init__(self, lab, folder, url):
        self.lab, self.store, self.cwd = lab, ListedFolder(folder), lab.repo()
        self.env = lab.env | {"STORE_FOLDER": str(folder), "FLEETUI_STORE": url}
        self.env |= {"FLEETUI_GRACE": "0", "PYTHONPATH": str(Path(__file__).parents[2])}
        self.id = None

    @property
    def file(self):
        return self.store.path / f"{project_key_for_directory(self.cwd)}+{self.id}"

    def ask(self, *prompts, **options):
        self.id = self.lab.sdk_turns(self.cwd, prompts, self.store, resume=self.id, **options).id
        return self.lab.shown(prompts[-1]).prompts

    def mirror(self, *arguments):
        done = fleetui("mirror", *arguments, self.id, "--yes", env=self.env)
        assert done.returncode == 0, done.stdout + done.stderr

    @property
    def row(self):
        return fleetui_json("show", self.id, env=self.env)

    @property
    def verdict(self):
        found = self.row
        return found["mirror"], found["forgets"]


@on_claude
@pytest.mark.parametrize(
    ("url", "damage"), [(PYTHON, b'"{\\"type\\":"'), (NODE, b"null")], ids=["python", "node"]
)
def test_a_damaged_rows_turn_is_recalled_again(lab, harness, folder, url, damage):
    service = Service(lab, folder, url)
    service.ask("apple", "banana", "cherry")
    stored = [damage if b"echo: banana" in line else line for line in lines(service.file)]
    service.file.write_bytes(b"\n".join([*stored, b""]))
    assert service.verdict[0] == "dropped"
    service.mirror("repair")
    assert service.verdict == ("synced", 0)
    assert service.ask("damson") == ["apple", "banana", "cherry", "damson"]
    assert "echo: banana" in json.dumps(lab.shown("damson").body)


@on_claude
@pytest.mark.parametrize(
    ("url", "keep", "shown"),
    [
        (PYTHON, "local", ["apple", "by hand"]),
        (NODE, "store", ["apple", "served"]),
        (PYTHON, "both", ["apple", "served", "by hand"]),
    ],
    ids=["local", "store", "both"],
)
def test_the_service_goes_on_from_the_chosen_branch(lab, harness, folder, url, keep, shown):
    service = Service(lab, folder, url)
    service.ask("apple")
    service.ask("served")
    lab.turn("claude", service.cwd, "by hand", resume=service.id)
    assert service.row["authority"] == "diverged"
    service.mirror("repair", "--keep", keep)
    assert service.verdict == ("synced", 0)
    lab.turn("claude", service.cwd, "aside", resume=service.id, fork=True)
    assert lab.shown("aside").prompts == [*shown, "aside"]
    assert service.ask("next") == [*shown, "next"]
    assert service.verdict == ("synced", 0)


@on_claude
def test_the_shorter_copy_can_be_chosen(lab, harness, folder):
    service = Service(lab, folder, PYTHON)
    service.ask("apple")
    service.ask("served")
    service.mirror("restore", "--from", "local")
    assert service.verdict == ("synced", 0)
    assert service.ask("next") == ["apple", "next"]


@on_claude
def test_a_turn_that_the_service_stores_during_a_choice_is_recalled(lab, harness, folder):
    service = Service(lab, folder, PYTHON)
    service.ask("apple")
    service.ask("served")
    lab.turn("claude", service.cwd, "by hand", resume=service.id)
    before = service.file.read_bytes()
    service.ask("meanwhile")
    (folder.parent / "lands first").write_bytes(service.file.read_bytes()[len(before) :])
    service.file.write_bytes(before)
    service.env["FLEETUI_STORE"] = "python:tests.stores.adapters:Overtaken"
    service.mirror("repair", "--keep", "local")
    assert not (folder.parent / "lands first").exists()
    assert service.verdict == ("synced", 0)
    assert service.ask("next") == ["apple", "by hand", "meanwhile", "next"]


@on_claude
@pytest.mark.parametrize("url", [PYTHON, NODE], ids=["python", "node"])
def test_a_subagent_with_a_hole_goes_on_with_all_of_its_work(
    lab, harness, folder, url, monkeypatch
):
    def reply_to(request, cli):
        if request.says("AGAIN") and not request.tool_results:
            message = {"to": agent, "summary": "go on", "message": "Now the tests"}
            return script.Call("SendMessage", message)
        return script.reply_to(request, cli)

    monkeypatch.setattr(model, "reply_to", reply_to)
    monkeypatch.setattr(script, "SUBAGENT_PROMPT", "List the modules TOOL")
    service = Service(lab, folder, url)
    service.ask("SUBAGENT")
    [file] = folder.glob("*+subagents+*")
    agent, whole = re.search(r"agent-(\w+)$", file.name)[1], lines(file)
    file.write_bytes(b"\n".join([*(line for line in whole if b"lab-tool-ran" not in line), b""]))
    assert service.verdict[0] == "dropped"
    service.mirror("repair")
    assert service.verdict == ("synced", 0)
    listed = get_subagent_messages_from_store(service.store, service.id, agent, str(service.cwd))
    assert [message.type for message in asyncio.run(listed)] == ["user", "assistant"] * 2
    if url == NODE:  # As through an adapter that keeps only the first entry with a `uuid`.
        file.write_bytes(b"\n".join([*dict.fromkeys(lines(file)), b""]))
    service.ask("AGAIN", allowed_tools=["SendMessage"])
    [*_, sent] = (
        json.dumps(r.body["messages"]) for r in lab.requests() if "List the" in r.prompts[0]
    )
    assert "Now the tests" in sent and "lab-tool-ran" in sent and "echo: List the modules" in sent
