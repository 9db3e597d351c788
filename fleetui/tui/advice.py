"""What to tell a person about a session, and which actions to offer first."""

from typing import NamedTuple

from fleetui.model import labels
from fleetui.model.dialogs import KIND_WAITED_FOR, DialogKind
from fleetui.model.failures import REMEDIES
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.tui.styling import ACCENT, ERROR, MUTED, WARNING, sentence

_ANSWERS: dict[DialogKind | None, tuple[str, ...]] = {
    "approval": ("approve", "deny", "pass_keys"),
    "question": ("reply", "pass_keys"),
    "other": ("pass_keys",),
    None: ("reply", "approve", "deny", "pass_keys"),
}


class Advice(NamedTuple):
    """A sentence about a session, with the actions and the pane that go with it."""

    text: str
    tone: str
    actions: tuple[str, ...]
    """The likeliest first."""
    pane: str
    """The pane that shows most about it."""


def advise(session: Session) -> Advice:
    # An outage is said once, in the header. It must not hide that an agent is waiting.
    if session.is_in_danger:
        return Advice(_about_the_alarm(session), ERROR, _remedies(session), "Copies")
    if session.lost_by_store:
        return Advice(
            " ".join(session.evidence[:2]), ERROR, ("sync",) if session.home else (), "Copies"
        )
    if advice := _about_the_agent(session):
        return advice
    live = session.pid is not None
    actions = ("attach", "reply", "stop", "switch") if live else ("resume", "fork", "switch")
    if session.mirror == "behind":
        return Advice(_evidence(session), WARNING, ("sync", *actions), "Copies")
    if session.alarm:
        last_known = " ".join(session.evidence[-1:])
        return Advice(last_known, ERROR, actions, "Terminal" if live else "Copies")
    if session.problems:
        pane = "Terminal" if live else "Copies" if session.problems[1:] else "Transcript"
        return Advice(session.problems[0], WARNING, actions, pane)
    if quota := session.runaways.get("quota"):
        return Advice(sentence(quota), WARNING, ("interrupt", *actions), "Terminal")
    if session.unread:
        text = f"Finished, and not looked at yet. {session.title or ''}"
        return Advice(text, ACCENT, ("zoom", *actions), "Terminal")
    detail = f": {session.state_detail}" if session.state_detail else ""
    # With nothing to say of its copies, there is room for the title that its row may cut short.
    is_plain = session.mirror == "off" or session.authority == "both"
    about = (session.title or "") if is_plain else _evidence(session)
    text = f"{session.state.capitalize()}{detail}. {about}"
    return Advice(text, MUTED, (*actions, "restore"), "Terminal" if live else "Transcript")


def _evidence(session: Session) -> str:
    return session.evidence[0] if session.evidence else ""


def _about_the_alarm(session: Session) -> str:
    if session.mirror == "unreachable" and not session.at_risk:
        return "A write failed, and the store does not answer."
    if session.backlog or not (turns := labels.would_forget(session)):
        return _evidence(session)
    if session.mirror == "lost":
        cause = "Some entries are in no copy."
    elif session.missing_in_store or session.losses or session.failed_writes:
        cause = "The store lacks a batch."
    else:
        cause = f"{'It is' if turns == 1 else 'They are'} stored, but off the chain."
    return f"A resume would forget {count(turns, 'turn')}. {cause}"


def _remedies(session: Session) -> tuple[str, ...]:
    if session.authority == "diverged":
        return ("settle",)
    if session.losses or session.abandoned:
        return ("acknowledge", "repair", "resume")
    if session.backlog and session.authority == "unknown":
        return ("snooze",)  # Its service is still trying, and no other host has the batch.
    return ("repair", "attach" if session.pid else "resume", "snooze")


def _after_a_failure(session: Session) -> tuple[str, ...]:
    if session.pid:
        return ("retry", "reply", "attach", "switch", "stop")
    return ("retry", "recover" if session.cut_off else "resume", "stop")


def _about_the_agent(session: Session) -> Advice | None:
    detail = f": {session.state_detail}" if session.state_detail else ""
    pane = "Terminal" if session.pid or session.run else "Transcript"
    if session.state == "waiting":
        answers = _ANSWERS[KIND_WAITED_FOR.get(session.state_detail)]
        return Advice(f"Waiting for you{detail}.", WARNING, (*answers, "attach"), pane)
    if session.state == "failed":
        text = f"Failed{detail}. {REMEDIES.get(session.failure, '')}"
        return Advice(text, ERROR, _after_a_failure(session), pane)
    if kind := session.runaway:
        first = ("interrupt",) if session.state == "working" else ()
        actions = (*first, "acknowledge", "stop", "reply")
        return Advice(sentence(session.runaways[kind]), WARNING, actions, "Transcript")
    if session.state == "stalled":
        return Advice(f"Stalled{detail}.", WARNING, ("restart", "attach", "stop"), pane)
    if session.state == "limited":
        until = f" until {labels.clock(session.resets_at)}" if session.resets_at else ""
        text = f"Rate or usage limit{until}."
        return Advice(text, WARNING, ("switch", "at_reset", "attach"), pane)
    if session.abandoned:
        return Advice(f"Abandoned{detail}.", WARNING, ("acknowledge", "resume", "fork"), pane)
    if session.cut_off:
        text = "Its run was cut off, by a crash or a reboot."
        if not session.crashed:
            text = "It was last seen running in a tmux that has since ended."
        return Advice(text, WARNING, ("recover", "resume", "acknowledge", "stop"), pane)
    if session.crashed:
        code = session.exit_code
        text = f"Its last run exited with code {code}." if code else "Its agent was killed."
        return Advice(text, WARNING, ("resume", "switch", "acknowledge"), pane)
    return None
