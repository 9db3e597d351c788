"""What `log`, `show` and the Copies pane say when a session's copies or its chain are irregular."""

import json
import shutil
from contextlib import closing

import pytest

from fleetui.actions.copy_map import copy_map, identities_of
from fleetui.harnesses.claude import mirroring, recall
from fleetui.mirror.repair import repair
from fleetui.model import labels
from fleetui.model.filters import Filter
from fleetui.sessions.table import SessionTable
from fleetui.stores.backend import Key
from fleetui.transcripts.message_stream import MessageStream
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.recap import recap
from tests.support.command import fleetui
from tests.support.mirroring import act, claude_key, lines, ref_of
from tests.support.reading import read, said, transcripts_of


class Service:
    """Each request is a run of its own, which loads the store's copy into this host's home."""

    def __init__(self, context, write):
        self.context, self._write = context, write
        self.author = write("claude", sdk=True)
        self.id, self.key, self.path = self.author.id, claude_key(self.author), self.author.path
        self._stored, self._kept = [], {}

    def request(self, prompt, *, stored=True, answered=True, subagent=False):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(b"".join(line + b"\n" for line in self._stored))
        run = self._write("claude", id=self.id, sdk=True)
        run.stamper = self.author.stamper
        run.prompt(prompt)
        if subagent:
            with run.subagent("Look") as helper:
                helper.reply("Looked.")
        if answered:
            run.reply(prompt.upper())
        batch = lines(self.path)[len(self._stored) :]
        if stored:
            self.deliver(batch)
        else:
            self._kept[prompt] = self.path.read_bytes()
        self.path.unlink()
        return batch

    def deliver(self, batch):
        self._stored += batch
        self.context.store.append(self.key, batch)

    def leave_the_copy_of(self, prompt):
        self.path.write_bytes(self._kept[prompt])

    def look(self):
        table = SessionTable(self.context).refresh()
        with closing(table):
            ref = ref_of(self.author)
            return table.sessions[ref], copy_map(self.context, identities_of(ref, table), True)


@pytest.fixture
def service(context, write):
    service = Service(context, write)
    service.author.stamper.now, service.author.stamper.step = 1_700_000_000, 10
    service.request("a")
    return service


def prompts(messages):
    return [(message.text, message.remark) for message in messages if message.kind == "prompt"]


def drop_b(service, **options):
    batch = service.request("b", stored=False, **options)
    service.request("c")
    service.request("d")
    return batch


def test_a_dropped_turn_is_shown_in_its_place_and_marked_until_it_is_rejoined(context, service):
    drop_b(service)
    service.leave_the_copy_of("b")
    remark = "a resume would forget this; from a local copy"
    assert prompts(read(context, service.id)) == [("a", ""), ("b", remark), ("c", ""), ("d", "")]
    assert said(read(context, service.id, "resume")) == [*"aAcCdD"]
    assert said(recap(context, transcripts_of(context, service.id)).recent) == [*"aAbBcCdD"]
    printed = [line[9:] for line in fleetui("log", service.id).stdout.splitlines()]
    assert printed[3:7] == [f"┏ {remark}", "┃ prompt     b", "┃ reply      B", "prompt     c"]
    assert "prompt     b" not in fleetui("log", service.id, "--from=store").stdout
    row, found = service.look()
    assert (labels.true_copy(row), said(found.forgotten)) == ("neither", ["b", "B"])
    assert Filter.parse(["authority:neither"]).matches(row)

    assert act(repair, service.author).rejoined
    for view in ("all", "resume"):
        assert prompts(read(context, service.id, view)) == [(turn, "") for turn in "abcd"]


def test_pages_either_way_are_alike_across_copies(context, service):
    drop_b(service)
    service.leave_the_copy_of("b")
    whole = read(context, service.id)
    with transcripts_of(context, service.id).open(context) as transcript:
        backwards, stop = [], transcript.end
        while stop:
            page = transcript.before(stop, 1)
            backwards, stop = page.messages + backwards, page.start
        assert backwards == whole
        assert [transcript.after(message.at, 1).messages[0] for message in whole] == whole


def test_a_dropped_turn_brings_its_subagent(context, service):
    service.request("b", stored=False, subagent=True)
    for prompt in "cdef":
        service.request(prompt)
    service.leave_the_copy_of("b")
    assert "┃ │ reply      Looked." in fleetui("log", service.id).stdout


def test_turns_off_the_chain_are_named_with_no_local_copy(context, service):
    service.deliver(drop_b(service))
    row, found = service.look()
    assert (labels.true_copy(row), said(found.forgotten)) == ("neither", [*"cCdD"])
    assert [(copy.holes, copy.off_chain) for copy in found.copies] == [([], [(2, 6)])]
    shown = fleetui("show", service.id).stdout
    assert "forgets     2 turns" in shown
    quoted = shown.partition("A resume would forget:\n")[2].splitlines()
    assert [line.split()[-1] for line in quoted] == [*"cCdD"]
    assert [message.text for message in read(context, service.id) if message.forgotten] == [*"cCdD"]


def test_an_abandoned_request_is_in_the_log_and_is_no_hole(context, service):
    drop_b(service, answered=False)
    service.leave_the_copy_of("b")
    assert prompts(read(context, service.id))[:3] == [
        ("a", ""),
        ("b", "abandoned; from a local copy"),
        ("c", ""),
    ]
    row, found = service.look()
    assert (row.alarm, found.copies[-1].holes, found.only["local"]) == (None, [], [])


def test_a_session_split_over_two_keys_is_read_as_one(context, service):
    service.request("b")
    moved = service.request("c", stored=False)
    context.store.append(Key("-worktree", service.id), moved)
    whole = read(context, service.id)
    assert said(whole) == [*"aAbBcC"]
    assert [message.from_copy for message in whole[-2:]] == ["other_key"] * 2
    resumed = fleetui("log", service.id, "--view=resume", "--json")
    assert [json.loads(line)["text"] for line in resumed.stdout.splitlines()] == [*"aAbB"]
    assert f"a resume from {service.key.project}" in resumed.stderr


def test_what_a_join_appended_again_is_shown_once(context, service):
    dropped = drop_b(service)
    held = [*map(mirroring.parse, context.store.read(service.key).entries)]
    local = [*held[:2], *map(mirroring.parse, dropped)]
    wanted = recall.rejoin([*local, *held[2:]], [held], [local])
    service.deliver([entry.text for entry in recall.as_appends(held, wanted)])
    assert sorted(said(read(context, service.id))) == sorted("aAbBcCdD")
    assert said(read(context, service.id, "resume")) == [*"aAbBcCdD"]
    assert service.look()[1].length == 8


@pytest.mark.parametrize("view", ["all", "resume"])
def test_a_batch_that_a_local_file_has_twice_is_shown_once(context, write, view):
    author = write("claude", sdk=True).turn("a", "A").turn("b", "B")
    with author.path.open("ab") as file:
        file.write(b"\n".join(lines(author.path)[2:]) + b"\n")
    assert said(read(context, author.id, view)) == [*"aAbB"]


def test_following_tells_each_turn_once_even_one_that_is_found_late(context, service):
    drop_b(service)
    later = service.request("e", stored=False)
    with closing(OpenConversation(context, transcripts_of(context, service.id))) as conversation:
        stream = MessageStream(conversation)

        def news():
            return [nested.message for nested in stream.news(transcripts_of(context, service.id))]

        assert said(news()) == [*"aAcCdD"]
        service.leave_the_copy_of("b")
        assert said(news()) == [*"bB"]
        service.deliver(later)
        assert [message.text for message in news()] == [*"eE"]


def test_a_copy_that_goes_away_while_it_is_opened_is_said_to_be_missing(context, service):
    drop_b(service)
    service.leave_the_copy_of("b")
    transcripts = transcripts_of(context, service.id)
    shutil.rmtree(service.path.parent)
    with transcripts.open(context) as transcript:
        assert said(transcript.messages()) == [*"aAcCdD"]
        assert transcript.notes == ["Another copy holds more of it, but cannot be read."]


def test_following_the_resume_view_walks_the_chain_only_when_it_branches(
    context, service, monkeypatch
):
    late, walks, hidden = drop_b(service), [], recall.hidden
    monkeypatch.setattr(recall, "hidden", lambda ledger: walks.append(ledger) or hidden(ledger))
    transcripts = transcripts_of(context, service.id)
    with closing(OpenConversation(context, transcripts, "resume")) as conversation:
        conversation.transcript()
        service.request("e")
        assert conversation.catch_up(transcripts_of(context, service.id))
        assert (said(conversation.transcript().messages()), len(walks)) == ([*"aAcCdDeE"], 1)
        service.deliver(late)
        assert not conversation.catch_up(transcripts_of(context, service.id))
        assert said(conversation.transcript().messages()) == [*"aAbB"]
