"""`log --view resume` against what the real CLI sends the model, message for message."""

import json
from itertools import groupby

import pytest

from fleetui.harnesses.claude import recall
from fleetui.harnesses.claude.layout import project_key
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from tests.recall.test_loader_contract import Judge, OneStream, at_minute
from tests.support.lab import claude, script
from tests.support.reading import read

pytestmark = pytest.mark.parametrize("harness", ["claude"])
_recorded = {}


def with_a_second_call(request, reply, stream=claude.stream):
    """The model asks for two tools in one reply."""
    events = stream(request, reply)
    if isinstance(reply, script.Call):
        second = stream(request, script.Call("Bash", {"command": "pwd"}))[1:4]
        events[4:4] = [event | {"index": 1} for event in second]
    return events


def record(lab, cwd):
    """B and C both follow A, and D follows C. K compacts after D. F follows B, and G follows F."""
    made, session = {}, None
    for name, after, prompt in (
        ("A", "", "a"),
        ("B", "A", "b TOOL"),
        ("C", "A", "c TOOL"),
        ("D", "AC", "d"),
        ("K", "ACD", "/compact"),
        ("E", "ACDK", "e"),
        ("F", "AB", "f"),
        ("G", "ABF", "g"),
    ):
        store = OneStream(entry for earlier in after for entry in made[earlier])
        session = lab.sdk_turns(cwd, [prompt], store, resume=session).id
        made[name] = at_minute([entry for batch in store.batches for entry in batch], len(made))
    return {"session": session, "made": made}


@pytest.fixture
def judge(lab, harness, monkeypatch):
    cwd = lab.repo()
    if not _recorded:
        with monkeypatch.context() as patch:
            patch.setattr(claude, "stream", with_a_second_call)
            _recorded.update(record(lab, cwd))
    return Judge(lab, cwd, **_recorded)


def sent(judge, entries):
    store = OneStream(json.loads(entry.text) for entry in entries)
    judge.lab.sdk_turns(judge.cwd, ["probe"], store, resume=judge.session)
    found = []
    for message in judge.lab.requests()[-1].body["messages"]:
        content = message["content"]
        for block in [{"text": content}] if isinstance(content, str) else content:
            if block.get("type") == "tool_use":
                found.append(("call", block["id"]))
            elif block.get("type") == "tool_result":
                found.append(("result", block["tool_use_id"]))
            elif script.SUMMARY in block["text"]:
                found.append(("compaction", None))
            elif message["role"] != "system" and not block["text"].startswith("<"):
                kind = "prompt" if message["role"] == "user" else "reply"
                found.append((kind, block["text"].strip()))
    return found[:-1]


def viewed(judge, entries, home):
    context = Context.load({"store": f"sqlite://{home}/viewed.db"})
    for path in home.glob(f".claude/projects/*/{judge.session}.jsonl"):
        path.unlink()
    key = Key(project_key(str(judge.cwd)), judge.session)
    context.store.append(key, [entry.text for entry in entries])
    return [
        (message.kind, message.call or (None if message.kind == "compaction" else message.text))
        for message in read(context, judge.session, "resume")
        if message.kind != "notice"
    ]


def with_calls_first(messages):
    """A tool's result may be written before the next call of the same reply, and is sent after."""
    runs = groupby(messages, lambda message: message[0] in ("call", "result"))
    return [
        message for _, run in runs for message in sorted(run, key=lambda said: said[0] == "result")
    ]


@pytest.mark.parametrize(
    ("batches", "join"),
    [
        ("ACDB", None),
        ("AFBG", None),  # A child before its parent.
        ("ACDKE", None),
        ("ACDB", "rewritten"),
        ("ACDB", "appended"),
        ("ACDKEB", "rewritten"),
        ("ACDKEB", "appended"),
    ],
)
def test_the_view_is_what_the_model_is_sent(judge, home, batches, join):
    entries = judge.entries(batches)
    if join:
        rewritten = judge.mended(entries)
        appended = entries + recall.as_appends(entries, rewritten)
        entries = rewritten if join == "rewritten" else appended
    assert with_calls_first(viewed(judge, entries, home)) == sent(judge, entries)
