"""What each kind of entry means, in the forms that editors and earlier versions write."""

import json
from contextlib import closing

import pytest

from fleetui.sessions.table import SessionTable
from fleetui.transcripts.message_stream import MessageStream
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.recap import recap
from fleetui.transcripts.search import Search
from tests.support.command import fleetui
from tests.support.entries import START, ClaudeEntries, CodexEntries, GrokEntries, append
from tests.support.looking import row, rows
from tests.support.reading import read, said, transcripts_of

TASK = "Rotate the keys"
COMMAND = "<command-name>/{}</command-name>\n<command-args>{}</command-args>"


def text(words):
    return {"type": "text", "text": words}


def found(context, word):
    table = SessionTable(context).refresh()
    with closing(table), closing(Search(context, lambda question: question(table))) as texts:
        texts.catch_up()
        return [
            texts.match(hit, [word]).kind for hit in texts.rank([word], table.sessions.values())
        ]


def logged(context, session):
    """Each message's depth, kind and first line, as `log` prints them."""
    with closing(OpenConversation(context, transcripts_of(context, session.id))) as opened:
        return [
            (len(within), message.kind, message.title or message.text)
            for message, within in MessageStream(opened).news()
        ]


def handed_over(context, session):
    record = recap(context, transcripts_of(context, session.id))
    return record.goal, [message.text for message in record.recent]


@pytest.mark.parametrize(
    ("content", "typed"),
    [
        ("<command-message>ops</command-message>\n" + COMMAND.format("ops", TASK), f"/ops {TASK}"),
        ("<command-message>keys</command-message><command-name>/keys</command-name>", "/keys"),
        (COMMAND.format("goal", TASK), f"/goal {TASK}"),
        (f"<ide_selection>a < b</ide_selection>\n<ide_opened_file>x</ide_opened_file>{TASK}", TASK),
        ([text("<ide_opened_file>x</ide_opened_file>"), text(TASK)], TASK),
        (f"<system-reminder>a</system-reminder>{TASK}\n<system-reminder>b</system-reminder>", TASK),
        (f'<teammate-message teammate_id="lead">\n{TASK}\n</teammate-message>', TASK),
        ("<div> keys, as in <system-reminder>x</system-reminder>", None),
    ],
)
def test_a_claude_prompt_inside_a_wrapper(context, content, typed):
    session = ClaudeEntries().user(COMMAND.format("model", "opus")).user(content)
    session.user("What the command expands to", isMeta=True).reply()
    typed = typed or content

    assert row(session).title == session.facts().first_prompt == typed
    assert handed_over(context, session) == (typed, [typed, "Done."])
    assert found(context, "keys") == ["prompt"]
    assert logged(context, session)[0] == (0, "notice", "/model opus")


def test_what_is_typed_or_answered_outside_a_claude_prompt(context):
    session = ClaudeEntries().user([{"type": "image", "source": {}}])
    session.call("ExitPlanMode", plan="Use the okapi")
    session.result("The user doesn't want to proceed. To tell you how, the user said:\nNo, a yak")
    session.call("AskUserQuestion")
    session.result('User has answered your questions: "Which?"="Ibis". You can now continue.')
    session.call("Read").result("text", text("And hurry"))
    session.add("attachment", attachment={"type": "queued_command", "prompt": "<b> is wrong"})
    session.add("system", subtype="model_fallback", content="Switched to Haiku")
    session.user("<bash-input>make lemur</bash-input>")
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "vat"}}
    session.reply([search, {"type": "web_search_tool_result", "tool_use_id": "s", "content": "x"}])

    messages = read(context, session.id)
    typed = [
        "[image]",
        "Use the okapi",
        "No, a yak",
        '"Which?"="Ibis"',
        "And hurry",
        "<b> is wrong",
    ]
    assert said(messages) == typed
    assert [message.headline for message in messages[-4:]] == [
        *("Switched to Haiku", "make lemur", "web_search vat", "x")
    ]
    assert (found(context, "okapi"), found(context, "lemur")) == (["reply"], ["command"])
    assert session.facts().unknown is None


def test_an_old_summary_is_the_title_only_of_its_own_session():
    session = ClaudeEntries().user(TASK).reply()
    append(session.path, {"type": "summary", "summary": "Another's", "leafUuid": "elsewhere"})
    assert row(session).title == TASK
    append(session.path, {"type": "summary", "summary": "Key rotation", "leafUuid": session.last})
    assert row(session).title == "Key rotation"


def test_an_entry_written_before_its_parent_is_resumed_after_it(context):
    session = ClaudeEntries().user(TASK).call("Read").result("text").reply()
    first, call, result, last = session.path.read_bytes().splitlines(keepends=True)
    session.path.write_bytes(first + result + call + last)

    kinds = [message.kind for message in read(context, session.id, "resume")]
    assert kinds == ["prompt", "call", "result", "reply"]
    assert handed_over(context, session) == (TASK, [TASK, "Done."])


NESTED = [
    (0, "prompt", TASK),
    (0, "subagent", "Find them"),
    (1, "prompt", "Find them"),
    (1, "reply", "Two"),
    (0, "result", "Found"),
    (0, "reply", "Done."),
]


@pytest.mark.parametrize("layout", ["inline", "flat", "flat, without its task"])
def test_claude_subagents_in_older_layouts(context, layout):
    session = ClaudeEntries().user(TASK).call("Task", prompt="Find them")
    name = None if layout == "inline" else "agent-0a1b2c"
    helper = ClaudeEntries(session.id, name, session.now, isSidechain=True)
    if has_task := "without" not in layout:
        helper.user("Find them")
    helper.reply("Two", model="claude-haiku-4-5")
    assert (session.facts().turn, session.facts().model) == ("open", "claude-opus-4-6")
    session.result("Found").reply()

    assert logged(context, session) == [one for one in NESTED if has_task or one != NESTED[2]]
    assert handed_over(context, session) == (TASK, [TASK, "Done."])
    assert [one.tokens.input for one in rows().values()] == [120]


def test_a_subagent_that_no_call_started_is_logged_last(context):
    session = ClaudeEntries().user(TASK).reply()
    ClaudeEntries(session.id, "agent-1", isSidechain=True).user("Warmup").reply("Ready")
    skill = ClaudeEntries(session.id, f"{session.id}/subagents/agent-2", isSidechain=True)
    skill.user("Find them").reply("Two")
    assert logged(context, session)[2:] == NESTED[1:4]


def test_a_codex_prompt_after_an_editors_context(context):
    wrapped = (
        f"# Context from my IDE setup:\n\n## Open tabs:\n- a\n\n## My request for Codex:\n{TASK}"
    )
    session = CodexEntries().turn(wrapped)
    assert row(session).title == TASK
    assert handed_over(context, session) == (TASK, [TASK, "Done."])


def test_what_codex_says_and_does_that_is_not_plain_text(context):
    session = CodexEntries().event("thread_goal_updated", goal={"objective": TASK, "tokensUsed": 0})
    session.event("thread_goal_updated", goal={"objective": TASK, "tokensUsed": 9})
    session.event("item_completed", item={"type": "Plan", "text": "Use the okapi"})
    session.item("web_search_call", action={"type": "search", "query": "key sizes"})
    session.item("local_shell_call", action={"type": "exec", "command": ["ls", "a b"]})
    session.item("function_call", name="shell", arguments='{"command":["bash","-lc","make yak"]}')
    script = r'await tools.apply_patch("*** Begin Patch\n*** Add File: ibis.py\n+1\n")'
    session.item("custom_tool_call", name="exec", input=script)
    escape = "<command>\ngit fsck\n</command>\n<result>\nExit code: 1\nOutput:\nbad\n</result>"
    wrapped = f"<user_shell_command>\n{escape}\n</user_shell_command>"
    session.item("message", role="user", content=[text(wrapped)])
    session.item("function_call_output", output='{"answers":{"q":{"answers":["The blue one"]}}}')

    assert [(kind, title) for _, kind, title in logged(context, session)][:-1] == [
        ("prompt", f"/goal {TASK}"),
        ("reply", "Use the okapi"),
        ("call", "key sizes"),
        ("call", "ls 'a b'"),
        ("call", "make yak"),
        ("call", script),
        ("notice", "!git fsck"),
        ("result", "bad"),
        ("prompt", "The blue one"),
    ]
    kinds = [found(context, word) for word in ("okapi", "yak", "fsck")]
    assert kinds == [["reply"], ["command"], ["command"]]
    assert "Use the okapi" in handed_over(context, session)[1]
    assert recap(context, transcripts_of(context, session.id)).files == ["ibis.py"]
    assert (row(session).title, session.facts().unknown) == (f"/goal {TASK}", None)


def test_what_is_said_in_a_codex_voice_session(context):
    spoken = {"voice_transcript": {"role": "user", "text": TASK}}
    session = CodexEntries().line("realtime_item", type="realtime_session_started")
    session.line("realtime_item", type="frame", channels=spoken)
    session.line("realtime_item", type="transcript_segment", role="assistant", text="On it")
    session.line("realtime_item", type="session_input_saved", reason="chunk", input=TASK)
    session.line("realtime_item", type="hologram")
    assert [(kind, title) for _, kind, title in logged(context, session)] == [
        ("prompt", TASK),
        ("reply", "On it"),
        ("unknown", "realtime_item/hologram"),
    ]
    assert (row(session).title, row(session).empty) == (TASK, False)


def test_a_codex_subagent_that_names_its_parent_only_in_its_source(context):
    session = CodexEntries().event("user_message", message=TASK)
    session.item("function_call", name="spawn_agent", arguments='{"message":"Find them"}')
    source = {"subagent": {"thread_spawn": {"parent_thread_id": session.id}}}
    CodexEntries(START + 5, source=source).turn("Find them")
    review = CodexEntries(source={"subagent": "review"}).turn("Review")

    assert rows().keys() == {session.id, review.id}
    assert logged(context, session) == [*NESTED[:3], (1, "reply", "Done.")]


def test_the_first_format_of_codex_is_read(context):
    session = CodexEntries().in_the_first_format(TASK)
    assert (row(session).title, row(session).cwd) == (TASK, str(session.cwd))
    assert logged(context, session) == [
        (0, "prompt", TASK),
        (0, "call", "ls"),
        (0, "reply", "Done."),
    ]
    assert session.facts().is_obsolete and session.facts().unknown is None


def test_a_grok_prompt_is_what_was_typed(context):
    session = GrokEntries()
    session.update("user_message_chunk", content=text("Wake"), _meta={"hideFromScrollback": True})
    session.update("user_message_chunk", content=text("<system-reminder>Done</system-reminder>"))
    skill = text("The whole skill") | {"_meta": {"displayText": f"/ops {TASK}"}}
    session.update("user_message_chunk", content=skill)
    bare = {"update": {"sessionUpdate": "agent_message_chunk", "content": text("Done.")}}
    append(session.path, bare)

    assert row(session).title == f"/ops {TASK}"
    assert said(read(context, session.id)) == [f"/ops {TASK}", "Done."]


def test_an_unknown_kind_is_shown_and_counted(context):
    claude = ClaudeEntries().user(TASK).add("hologram", says="boo").reply([{"type": "song"}])
    codex = CodexEntries().turn(TASK).event("item_completed", item={"type": "Hologram"})
    codex.line("hologram", says="boo")
    grok = GrokEntries().update("user_message_chunk", content=text(TASK))
    grok.update("hologram", says="boo")
    expected = {
        claude: ["hologram", "assistant/song"],
        codex: ["event_msg/item_completed/Hologram", "hologram"],
        grok: ["hologram"],
    }
    for session, kinds in expected.items():
        unknown = [message for message in read(context, session.id) if message.kind == "unknown"]
        assert [message.title for message in unknown] == kinds == list(session.facts().unknown)
        assert any("boo" in message.text and json.loads(message.text) for message in unknown)

    findings = " ".join(fleetui("doctor", env={"PATH": "/nowhere"}).stdout.split())
    assert "2 entries in 1 session: hologram (1), assistant/song (1)" in findings
    assert findings.count("Unknown kinds") == 3
