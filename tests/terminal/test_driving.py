"""Each real CLI, started by fleetui and by hand, is taken through every state.

A step acts, and then says what the row shows and all that the model has been sent since the step
before. So a text that is lost, cut, glued or sent twice fails that step or the next.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from fleetui.model.dialogs import NO_DIALOG
from fleetui.model.errors import Refused
from tests.support.driving import DrivenAgent
from tests.support.lab.script import APPROVED_FILE
from tests.support.looking import rows
from tests.support.waiting import until

EVERY = ("claude", "codex", "grok")
LINES = "한글 é 'quoted' $(id)\n\n  indented\n- a list\n- of things\n- ends in C:\\"
A_REPAINT = 500
"""Bytes: more than an agent writes as it gives up its terminal."""
LONG = "\n".join(f"line {number} of a long paste" for number in range(600))


class Holding(str):
    """Stands for any text that holds this one."""


class Result(Holding):
    """Stands for a request that brings a tool's result, which holds this text."""


class Step(NamedTuple):
    name: str
    act: Callable[[DrivenAgent], object]
    state: str
    model_gets: tuple[str, ...] = ()
    harnesses: tuple[str, ...] = EVERY


def says(text):
    return lambda agent: agent.send(text)


def sends_exactly(name, text):
    return Step(name, says(text), "idle", (text,))


def leave_a_draft_then_send(agent):
    agent.command("send", "half a thought", "--no-enter")
    assert "half a thought" in agent.command("send", "a whole one")


def send_the_kept_draft(agent):
    if agent.harness == "codex":
        agent.press("up", "up")
    agent.sees(lambda view: view.box and view.box.text == "half a thought")
    agent.command("send", "")


def send_lines_past_tmux_modes(agent):
    if agent.tmux:
        agent.tmux("set-option", "-w", "synchronize-panes", "on")
        agent.refuses("synchronize-panes", "send", "to every pane")
        agent.tmux("set-option", "-w", "synchronize-panes", "off", ";", "copy-mode")
    agent.send(LINES)


def send_two_at_once(agent):
    with ThreadPoolExecutor() as pool:
        list(pool.map(agent.send, ["from one of two"] * 2))


def send_past_shell_mode(agent):
    agent.press("!")
    agent.sees(lambda view: view.box and view.box.is_shell)
    agent.send("touch nothing")


def interrupt(agent):
    agent.sees(lambda view: view.is_working or view.dialog)
    assert agent.command("interrupt") == "interrupted\n"


def interrupt_nothing(agent):
    assert not agent.operator.interrupt(agent.row)


def clear_the_box(agent):
    if agent.sees(lambda view: view.box).box.text:
        agent.press("ctrl+u")
    agent.sees(lambda view: view.box and not view.box.text)


def queue_then_release(agent):
    agent.send("while you work")
    agent.sees(lambda view: view.has_queue)
    agent.lab.model.release()


def try_words_at_an_approval(agent):
    agent.sees(lambda view: view.dialog)
    assert "approve" in agent.command("send", "No", code=3)
    agent.refuses("a dialog is open", "send", "1", expected=NO_DIALOG)
    agent.refuses("another dialog", "decide", "approve", "0badc0de")
    assert not (agent.folder / APPROVED_FILE).exists()


def deny(agent):
    assert f"touch {APPROVED_FILE}" in agent.command("deny")
    assert not (agent.folder / APPROVED_FILE).exists()


def approve(agent):
    dialog = agent.sees(lambda view: view.dialog).dialog
    assert f"touch {APPROVED_FILE}" in agent.command("approve", "--dialog", dialog.id)
    until((agent.folder / APPROVED_FILE).exists)


def ask_for_approval_over_a_draft(agent):
    agent.send("HANG, then APPROVE")
    agent.lab.shown("HANG, then APPROVE")
    agent.send("unfinished", submit=False)
    agent.lab.model.release()


def approve_past_the_draft(agent):
    before = len(agent.lab.requests())
    agent.operator.decide(agent.row, "approve", agent.sees(lambda view: view.dialog).dialog.id)
    until(lambda: len(agent.lab.requests()) > before)
    agent.lab.model.release()


def take_back_the_draft(agent):
    if agent.harness == "claude":
        agent.press("ctrl+s")
    agent.sees(lambda view: view.box and view.box.text == "unfinished")
    clear_the_box(agent)


def pick_by_number(agent):
    agent.sees(lambda view: view.dialog)
    agent.refuses("`send` answers it", "decide", "approve", None)
    assert "Redis" in agent.command("send", "2")


def answer_in_own_words(agent):
    agent.sees(lambda view: view.dialog)
    agent.send("1 of each, please")


def try_to_guess(agent):
    agent.sees(lambda view: view.dialog)
    agent.refuses("not an approval", "decide", "approve", None)
    agent.refuses("cannot answer", "send", "yes please")


def suspend(agent):
    written = agent.output_count()
    agent.press("ctrl+z")
    if agent.tmux:
        agent.becomes("waiting")
        agent.refuses("suspended", "send", "touch nothing")
        agent.tmux.enter("fg")
    else:
        until(lambda: agent.output_count() > written + A_REPAINT)


def clear(agent):
    left_behind = agent.row
    agent.send("/clear")
    until(lambda: "echo:" not in agent.screen.text, every=0.1)

    def is_the_new_one(row):
        return row.pid and row.id != left_behind.id and row.run == left_behind.run

    until(lambda: any(map(is_the_new_one, rows().values())), every=0.25)
    agent.becomes("idle")
    for method, *arguments in (("send", "stale"), ("decide", "approve", None), ("interrupt",)):
        with pytest.raises(Refused, match=f"moved on to session {agent.row.id}"):
            getattr(agent.operator, method)(left_behind, *arguments)
    agent.send("afresh")
    assert agent.lab.shown("afresh").prompts == ["afresh"]


def refuse_everything(agent):
    for method, *arguments in (("send", "hi"), ("decide", "approve", None), ("interrupt",)):
        agent.refuses("not running", method, *arguments)


STEPS = [
    sends_exactly("one character", "y"),
    sends_exactly("like a flag", "--version"),
    sends_exactly("like a shell command", "!important: touch nothing"),
    sends_exactly("like a heading", "# Goal"),
    sends_exactly("like a command", "/etc/hosts is wrong"),
    sends_exactly("like a mention", "@nobody should see @README"),
    Step("several lines", send_lines_past_tmux_modes, "idle", (LINES,)),
    Step("a long paste", says(LONG), "idle", (Holding(LONG),)),
    Step(
        "no such command",
        lambda agent: agent.refuses("no such command", "send", "/nosuch thing"),
        "idle",
        harnesses=("claude", "codex"),
    ),
    Step(
        "a word that would quit",
        lambda agent: agent.refuses("to exit", "send", "exit"),
        "idle",
        harnesses=("claude", "grok"),
    ),
    Step("two senders", send_two_at_once, "idle", ("from one of two",) * 2),
    Step("left in shell mode", send_past_shell_mode, "idle", ("touch nothing",)),
    Step("past a draft", leave_a_draft_then_send, "idle", ("a whole one",)),
    Step("the draft was kept", send_the_kept_draft, "idle", ("half a thought",)),
    # Working, and interrupted
    Step("working", says("HANG on"), "working", ("HANG on",)),
    Step("sent while it works", queue_then_release, "idle", (Holding("while you work"),)),
    Step("working again", says("HANG once"), "working", ("HANG once",)),
    Step("interrupted", interrupt, "idle"),
    Step("sent after that", says("HANG twice"), "working", ("HANG twice",)),
    Step("interrupted over a draft", interrupt, "idle"),
    sends_exactly("sent after both", "only this"),
    Step("nothing to interrupt", interrupt_nothing, "idle"),
    Step("tidied", clear_the_box, "idle"),
    # Approvals
    Step("asks for approval", says("APPROVE one"), "waiting", ("APPROVE one",)),
    Step("words do not answer it", try_words_at_an_approval, "waiting"),
    Step("denied", deny, "idle"),
    Step("asks again", says("APPROVE two"), "waiting", ("APPROVE two",)),
    Step("approved", approve, "idle", (Result(""),)),
    Step("that was for once", says("APPROVE three"), "waiting", ("APPROVE three",)),
    Step("interrupted at an approval", interrupt, "idle"),
    Step("asks over a draft", ask_for_approval_over_a_draft, "waiting", ("HANG, then APPROVE",)),
    Step("approved past the draft", approve_past_the_draft, "idle", (Result(""),)),
    Step("that draft was kept", take_back_the_draft, "idle"),
    # Questions, and other dialogs
    Step("Plan mode", lambda agent: agent.press("shift+tab"), "idle", harnesses=("codex",)),
    Step("asks a question", says("QUESTION one"), "waiting", ("QUESTION one",)),
    Step("answered by number", pick_by_number, "idle", (Result("Redis"),)),
    Step("asks another", says("QUESTION two"), "waiting", ("QUESTION two",)),
    Step("answered in words", answer_in_own_words, "idle", (Result("1 of each, please"),)),
    Step("offers its plan", says("PLAN it"), "waiting", ("PLAN it",), ("codex",)),
    Step("opens a menu", says("/model"), "waiting", harnesses=("claude",)),
    Step("that is not guessed at", try_to_guess, "waiting", harnesses=("claude", "codex")),
    Step(
        "but takes keys",
        lambda agent: agent.command("send", "down escape", "--keys"),
        "idle",
        harnesses=("claude", "codex"),
    ),
    # Failed, suspended, cleared, killed
    Step("failed", says("FAIL credit"), "failed", ("FAIL credit",)),
    sends_exactly("sent after a failure", "carry on"),
    Step("suspended", suspend, "idle", harnesses=("claude", "codex")),
    sends_exactly("sent after that", "still there?"),
    Step("cleared", clear, "idle", ("afresh",)),
    Step("working at the end", says("HANG at last"), "working", ("HANG at last",)),
    Step("killed", DrivenAgent.kill, "failed"),
    Step("out of reach", refuse_everything, "failed"),
]


def fits(wanted, request):
    if isinstance(wanted, Result):
        return any(wanted in result for result in request.tool_results)
    is_same = wanted in request.prompt if isinstance(wanted, Holding) else wanted == request.prompt
    return is_same and not request.tool_results


@pytest.mark.timeout(600)
@pytest.mark.parametrize("started", ["by fleetui", "by hand"])
def test_an_agent_is_driven_through_every_state(lab, harness, started, tmux):
    agent = DrivenAgent(lab, harness, tmux() if started == "by hand" else None)
    seen = len(lab.requests())
    for step in (step for step in STEPS if harness in step.harnesses):
        try:
            step.act(agent)
            until(lambda step=step, seen=seen: len(lab.requests()) >= seen + len(step.model_gets))
            agent.becomes(step.state)
            got = lab.requests()[seen:]
            assert len(got) == len(step.model_gets), got
            assert all(map(fits, step.model_gets, got)), got
            seen += len(got)
        except BaseException as error:
            screen = agent.screen
            error.add_note(f"At {step.name!r}, {agent.row.state}:\n{screen and screen.text}")
            raise
