"""Why an action cannot be done to a session, as far as its row can tell. None if it can.

Launches have no obstacles here: the spawner's checks are their only judge.
"""

from fleetui.model.session import Session

_NOT_RUNNING = "it is not running"
_STORE_DOWN = "the store does not answer"


def none(session: Session) -> str | None:
    return None


def stop(session: Session) -> str | None:
    return None if session.pid else _NOT_RUNNING


def send(session: Session) -> str | None:
    if session.pid and not session.run:
        return "fleetui did not start it, so it cannot type into its terminal"
    return stop(session)


def attach(session: Session) -> str | None:
    if session.pid and not (session.run or session.tmux_pane):
        return "fleetui did not start it, and it is not in tmux"
    return stop(session)


def at_reset(session: Session) -> str | None:
    if session.state != "limited":
        return "it is not at a rate or usage limit"
    return None if session.resets_at else "its harness did not say when the limit lifts"


def folder(session: Session) -> str | None:
    return None if session.cwd else "its folder is not known"


def sync(session: Session) -> str | None:
    if session.mirror == "unreachable":
        return _STORE_DOWN
    if session.mirror == "sole":
        return "there is no local copy to fill the store from"
    return "the store already has all of it" if session.mirror == "synced" else None


def repair(session: Session) -> str | None:
    if session.mirror == "off" and not session.at_risk:
        return "it is not mirrored, so there is nothing to repair"
    return sync(session)


def restore(session: Session) -> str | None:
    if session.mirror == "unreachable":
        return _STORE_DOWN
    is_wanted = session.authority == "store" or session.temporary
    return None if is_wanted else "the store has nothing that the local copy lacks"


def settle(session: Session) -> str | None:
    return None if session.authority == "diverged" else "its copies have not diverged"


def acknowledge(session: Session) -> str | None:
    return None if session.needs_person or session.crashed else "it raises no alarm"
