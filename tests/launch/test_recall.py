"""A launch gives the model every turn, however the store got them, and leaves the store joined."""

import json
import shutil
from contextlib import closing

import pytest

from fleetui.harnesses.claude.entries import JOIN
from fleetui.mirror.rescue import Rescue
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.urls import open_backend
from fleetui.terminal.client import send
from tests.recall.test_loader_contract import OneStream, at_minute
from tests.support.command import fleetui
from tests.support.launching import launched, until_ready
from tests.support.looking import rows
from tests.support.plain_stores import plain_call
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("harness", ["claude"])
TURNS = ["alpha", "bravo", "charlie"]


class Damaged:
    """A service's three turns, in a store from which a resume would forget one."""

    def __init__(self, lab, url, fault):
        self.lab, self.url, self.cwd, self.id = lab, url, lab.repo(), None
        first = self.run("alpha", [], 0)
        [path] = (lab.home / ".claude/projects").glob(f"*/{self.id}.jsonl")
        path.write_text("".join(json.dumps(entry, separators=",:") + "\n" for entry in first))
        self.keys = [Key(path.parent.name, self.id)]
        second = self.run("bravo", first, 1)
        loaded = first + second if fault == "split" else first
        third = self.run("charlie", loaded, 1.001 if fault == "raced" else 2)
        stored = {
            "late": first + third + second,
            "raced": first + second + third,
            "split": first,
            "rescued": first + third,
        }
        plain_call(url, "append", key_to_sdk(self.keys[0]), stored[fault])
        if fault == "split":
            self.keys.append(Key(f"{path.parent.name}-worktree", self.id))
            plain_call(url, "append", key_to_sdk(self.keys[1]), second + third)
        if fault == "rescued":
            self.rescue(path, first + second)
        self.first_copy = path

    def run(self, prompt, loaded, minute):
        store = OneStream(loaded)
        self.id = self.lab.sdk_turns(self.cwd, [prompt], store, resume=self.id).id
        return at_minute([entry for batch in store.batches for entry in batch], minute)

    def rescue(self, path, entries):
        temporary = self.lab.root / "tmp/claude-resume-x"
        (copy := temporary / "projects" / path.parent.name / path.name).parent.mkdir(parents=True)
        copy.write_text("".join(json.dumps(entry, separators=",:") + "\n" for entry in entries))
        with closing(Rescue(Context.load(), Home("claude", str(temporary), "temporary"))) as rescue:
            rescue.hold()
            shutil.rmtree(temporary)

    def joins(self):
        pages = map(open_backend(self.url).read, self.keys)
        return [b"".join(page.entries).count(JOIN.encode()) for page in pages]

    def recalled(self, key):
        """What the service's next request shows the model, under an example adapter."""
        store = OneStream(plain_call(self.url, "load", key_to_sdk(key)))
        self.lab.sdk_turns(self.cwd, ["probe"], store, resume=self.id)
        return self.lab.requests()[-1].prompts[:-1]


@pytest.fixture
def damaged(request, lab, monkeypatch):
    def make(fault, kind="redis"):
        monkeypatch.setenv("FLEETUI_STORE", url := request.getfixturevalue(f"{kind}_url"))
        session = Damaged(lab, url, fault)
        assert rows()[session.id].forgets
        return session

    return make


@pytest.mark.parametrize(
    ("action", "fault", "kind"),
    [
        *(("resume", fault, "redis") for fault in ("late", "raced", "split", "rescued")),
        *(("continue", fault, "s3") for fault in ("late", "raced", "split", "rescued")),
    ],
)
def test_going_on_shows_every_turn_and_leaves_the_store_joined(
    lab, harness, damaged, action, fault, kind
):
    session = damaged(fault, kind)
    if action == "continue":  # As on a host that did not run the first turn.
        session.first_copy.unlink()
    named = [session.id] if action == "resume" else []
    run = launched(action, *named, "--prompt", "delta", cwd=session.cwd)["run"]
    assert lab.shown("delta").prompts == [*TURNS, "delta"]
    until_ready(run, shows="echo: delta")
    until(lambda: rows()[session.id].mirror == "synced", what="the keeper to join the store")
    joins = session.joins()
    send(Context.load(), run, "foxtrot")
    until_ready(run, shows="echo: foxtrot")
    assert fleetui("stop", session.id).returncode == 0
    until(lambda: rows()[session.id].mirror == "synced", what="the last flush")
    assert (rows()[session.id].forgets, session.joins()) == (0, joins)
    for key in session.keys:
        assert session.recalled(key) == [*TURNS, "delta", "foxtrot"]


@pytest.mark.parametrize("fault", ["late", "raced", "split", "rescued"])
def test_a_fork_and_a_handoff_have_every_turn(lab, harness, damaged, fault):
    session = damaged(fault)
    before = session.first_copy.read_bytes()
    launched("fork", session.id, "--prompt", "delta")
    assert lab.shown("delta").prompts == [*TURNS, "delta"]
    session.first_copy.write_bytes(before)
    launched("switch", session.id, "--to", "codex")
    handoff = lab.shown("Handoff from", "codex").prompt
    turns = [line for line in handoff.splitlines() if line.startswith("User: ")]
    assert turns == [f"User: {turn}" for turn in TURNS]


def test_a_race_in_the_lasting_copy_itself_is_rejoined(lab, harness, damaged):
    session = damaged("raced")
    stored = open_backend(session.url).read(session.keys[0]).entries
    session.first_copy.write_bytes(b"".join(line + b"\n" for line in stored))
    launched("resume", session.id, "--prompt", "delta")
    assert lab.shown("delta").prompts == [*TURNS, "delta"]


def test_a_join_that_only_the_store_has_is_written_out(lab, harness, damaged):
    session = damaged("raced")
    stored = open_backend(session.url).read(session.keys[0]).entries
    session.first_copy.write_bytes(b"".join(line + b"\n" for line in stored))
    assert fleetui("mirror", "repair", session.id, "--yes").returncode == 0
    launched("resume", session.id, "--prompt", "delta")
    assert lab.shown("delta").prompts == [*TURNS, "delta"]
