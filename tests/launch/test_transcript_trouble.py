"""What a transcript says of where and whether a session can go on."""

import os

import pytest

from fleetui import launch
from fleetui.harnesses.authoring import EntryStamper
from fleetui.model.plan import Request
from tests.support.entries import START, ClaudeEntries, CodexEntries, append
from tests.support.lab import CLIS
from tests.support.looking import row, rows
from tests.support.reading import read, transcripts_of

CAUSES = {
    "401": "login",
    "500": "overload",
    "529": "overload",
    "credit": "credit",
    "400": "refused",
}


def planned(action, session=None, **options):
    return launch.plan(Request(action=action, session=session, **options))


def warnings(session):
    checks = planned("resume", session.id).checks
    return " ".join(check.detail for check in checks if check.name == "transcript")


def test_continue_goes_by_the_last_turn_and_not_the_file(write, each_harness):
    older, later = (
        write(each_harness, stamper=EntryStamper(now=START + delay)).turn("Go") for delay in (0, 60)
    )
    os.utime(older.path)
    assert planned("continue", cwd=later.cwd).id == later.id


def test_a_session_that_has_moved_goes_on_where_it_last_went(home):
    session = ClaudeEntries().user("Go").reply()
    for name in ("billing", "ledger"):
        (home / name).mkdir()
        append(session.path, {"type": "relocated", "relocatedCwd": str(home / name)})

    assert planned("resume", session.id).cwd == str(home / "ledger")
    assert planned("continue", cwd=home / "ledger").id == session.id
    assert planned("continue", cwd=session.cwd).id is None


def test_continue_finds_a_known_session_that_has_since_moved_here_by_a_link(home):
    session = ClaudeEntries().user("Go").reply()
    (ledger := home / "ledger").mkdir()
    (home / "link").symlink_to(ledger)
    assert planned("continue", cwd=ledger).id is None
    append(session.path, {"type": "relocated", "relocatedCwd": str(home / "link")})
    assert planned("continue", cwd=ledger).id == session.id


def test_failed_turns_are_on_the_row_and_in_the_plan_until_one_succeeds():
    session = ClaudeEntries().user("Go").reply()
    for _ in range(3):
        refusal = "API Error: 400 a tool_use has no tool_result"
        session.user("Again").reply(refusal, model="<synthetic>", isApiErrorMessage=True)

    said = "Its last 3 turns failed: the API refuses the request."
    assert (row(session).problems, warnings(session)) == ((said,), said)
    assert session.facts().failure == "refused"
    session.user("Again").reply()
    assert (row(session).problems, warnings(session), session.facts().failure) == ((), "", None)


def test_a_limit_is_no_failure(write, each_harness):
    author = write(each_harness).turn("One")
    author.prompt("Two")
    author.limit(START)
    assert row(author).problems == ()


def test_the_cause_of_a_real_failure(lab, harness, context):
    repo, causes = lab.repo(), CAUSES | ({"quota": "credit"} if harness == "codex" else {})
    for word in causes:
        arguments = CLIS[harness].headless(f"FAIL {word}", None, False)
        lab.run(harness, repo, *arguments, env={"GROK_TURN_TRANSIENT_RETRY": "0"})

    found = {}
    for session in rows().values():
        facts = transcripts_of(context, session.id).copy().facts
        found[facts.first_prompt.removeprefix("FAIL ")] = facts.failure
        assert session.problems[0].startswith("Its last turn failed: ")
        assert "error" in [message.kind for message in read(context, session.id)]
        assert facts.unknown is None
    assert found == causes


def test_a_line_behind_nul_bytes_may_be_forgotten():
    session = ClaudeEntries().user("One").reply()
    assert warnings(session) == ""
    with session.path.open("ab") as file:
        file.write(bytes(64))
    assert "may forget a turn" in warnings(session.user("Two").reply())


def test_a_cut_line_is_marked_once_nothing_is_writing(write, each_harness, context):
    author = write(each_harness).turn("One")
    with author.alive():
        with author.path.open("ab") as file:
            file.write(b'{"type":"us')
        assert row(author).problems == ()

    (problem,) = row(author).problems
    assert "cut short" in problem and "damaged line" in warnings(author)
    with transcripts_of(context, author.id).open(context) as transcript:
        assert "cut short" in transcript.notes[0]


@pytest.mark.parametrize("harness", ["codex"])
def test_the_first_format_of_codex_is_refused_as_codex_refuses_it(lab, harness):
    session = CodexEntries().in_the_first_format("Go")
    (refusal,) = [
        check for check in planned("resume", session.id).failures if check.name == "session"
    ]
    assert "no longer opens" in refusal.detail
    assert lab.run(
        harness, lab.repo(), *CLIS[harness].headless("More", session.id, False)
    ).returncode
    assert not lab.requests()
