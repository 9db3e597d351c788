"""Reasons for a refusal that are given twice: from the row, and again at the moment of acting."""

from fleetui.model.session import Session

NO_ALERT = "there is no open alert for that"
NOT_UNDER_FLEETUI = "it is not running under fleetui; `fleetui resume` starts it"
SUSPENDED = "suspended, until `fg` in its terminal"
NO_CERTAIN_WRITER = "no process is known for certain to have this session"


def started_by_hand(session: Session) -> str:
    where = f"its terminal, {session.tty}, is not in tmux" if session.tty else "it has no terminal"
    return f"fleetui did not start this agent (pid {session.pid}), and {where}"


def is_live(writer: str) -> str:
    return f"this session is live: {writer}; stop it first"
