"""Why an action is not possible, as far as a session's row can tell.

A key asks `why_not` before it acts, and an operator calls `require` as it acts, so the two give one
reason. What a row cannot tell is left to the action's own dry run, which a key shows as its
preview. A launch has no obstacle here: the checks of its plan are its only judge.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from fleetui.model import reasons
from fleetui.model.errors import Refused
from fleetui.model.session import Session
from fleetui.model.update import Host
from fleetui.state.context import Context

CopyAction = Literal["repair", "sync", "restore"]
SessionAction = Literal[
    CopyAction,
    "settle",
    "attach",
    "send",
    "approve",
    "deny",
    "interrupt",
    "stop",
    "at_reset",
    "continue",
    "ack",
    "snooze",
]


class Obstacle(NamedTuple):
    """What stands in an action's way."""

    reason: str
    is_final: bool = True
    """If not, a key spares a person the wait, and a command goes and sees for itself.

    That is for when there is nothing to do, which to a script is success, and for an outage, which
    may have ended since the row was made.
    """


_STORE_DOWN = Obstacle("the store does not answer", is_final=False)
_ALL_STORED = Obstacle("the store already has all of it", is_final=False)


def why_not(action: SessionAction, session: Session, *, in_bulk: bool = False) -> str | None:
    """`in_bulk` also passes over what the command does only to a session that is named."""
    if in_bulk and action == "sync" and session.mirror == "synced":
        return _ALL_STORED.reason
    if in_bulk and action == "repair" and session.mirror == "off" and not session.at_risk:
        return "it is not mirrored, so there is nothing to repair"
    return obstacle.reason if (obstacle := _OBSTACLES[action](session)) else None


def require(
    context: Context, action: SessionAction, session: Session, audited_as: str | None
) -> None:
    """Raise `Refused` if the action is not possible. Only a dry run is not audited."""
    if not ((obstacle := _OBSTACLES[action](session)) and obstacle.is_final):
        return
    if audited_as is None:
        raise Refused(obstacle.reason)
    with context.action(audited_as, session.ref):
        raise Refused(obstacle.reason)


def why_read_only(context: Context) -> str | None:
    try:
        context.require_writable()
    except Refused as refusal:
        return str(refusal)
    return None


def why_not_move(session: Session, to: str) -> str | None:
    return (
        f"it is already on {to}; `fleetui resume` starts it there" if to == session.host else None
    )


def move_destinations(session: Session, hosts: Sequence[Host]) -> list[Host]:
    """The hosts worth offering. Raises `Refused` if there is none."""
    able = [host for host in hosts if host.status != "silent"]
    if others := [host for host in able if not why_not_move(session, host.name)]:
        return others
    raise Refused("no other host is up")


def _has_no_agent(session: Session) -> bool:
    """A run that has not been seen to end may have a process that cannot be seen from here."""
    has_open_run = session.run and session.exit_code is None and not session.crashed
    return not (session.pid or has_open_run)


def _out_of_reach(session: Session) -> Obstacle | None:
    if session.writer_host and session.state in ("working", "idle") and not session.pid:
        return Obstacle(f"a service on {session.writer_host} runs it, out of fleetui's reach")
    return None


def _stop(session: Session) -> Obstacle | None:
    if session.crashed or session.cut_off or not _has_no_agent(session):
        return None
    if obstacle := _out_of_reach(session):
        return obstacle
    if session.state == "unknown":
        why = f" ({session.state_detail})" if session.state_detail else ""
        return Obstacle(reasons.NO_CERTAIN_WRITER + why)
    return Obstacle("it is not running", is_final=False)


def _terminal(session: Session) -> Obstacle | None:
    if session.pid and not (session.run or session.tmux_pane):
        return Obstacle(reasons.started_by_hand(session))
    if _has_no_agent(session):
        return _out_of_reach(session) or Obstacle(reasons.NOT_UNDER_FLEETUI)
    return None


def _typing(session: Session) -> Obstacle | None:
    return None if session.in_background else _terminal(session)


def _at_reset(session: Session) -> Obstacle | None:
    if session.resets_at:
        return None
    if session.state == "limited":
        return Obstacle("its harness did not say when the limit lifts")
    return Obstacle("it is not at a rate or usage limit")


def _continue(session: Session) -> Obstacle | None:
    return None if session.cwd else Obstacle("its folder is not known")


def _sync(session: Session) -> Obstacle | None:
    """Even a `synced` session may lack bookkeeping, or a file that a resume needs."""
    if session.mirror == "sole":
        return Obstacle("there is no local copy to fill the store from", is_final=False)
    return _STORE_DOWN if session.mirror == "unreachable" else None


def _repair(session: Session) -> Obstacle | None:
    return _ALL_STORED if session.mirror == "synced" else _sync(session)


def _restore(session: Session) -> Obstacle | None:
    if session.pid:
        return Obstacle(reasons.is_live(f"process {session.pid} is writing it"))
    if session.mirror == "unreachable":
        return _STORE_DOWN
    is_whole = session.authority in ("local", "both") and not session.missing_locally
    if is_whole and session.home and not (session.temporary or session.rescued):
        return Obstacle("the store has nothing that the local copy lacks", is_final=False)
    return None


def _settle(session: Session) -> Obstacle | None:
    if session.authority == "diverged":
        return None
    return Obstacle("its copies have not diverged", is_final=False)


def _silence(session: Session) -> Obstacle | None:
    from fleetui.alerts.incidents import session_alerts

    return None if any(session_alerts(session)) else Obstacle(reasons.NO_ALERT)


def _acknowledge(session: Session) -> Obstacle | None:
    return None if session.abandoned else _silence(session)


_OBSTACLES: dict[SessionAction, Callable[[Session], Obstacle | None]] = {
    "attach": _terminal,
    "send": _typing,
    "approve": _typing,
    "deny": _typing,
    "interrupt": _typing,
    "stop": _stop,
    "at_reset": _at_reset,
    "continue": _continue,
    "sync": _sync,
    "repair": _repair,
    "restore": _restore,
    "settle": _settle,
    "ack": _acknowledge,
    "snooze": _silence,
}
