"""Acknowledging and snoozing: which alerts that silences, and whether it accepts a loss."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from fleetui.actions.obstacles import require
from fleetui.actions.operators import Operators
from fleetui.alerts import silencing
from fleetui.alerts.incidents import fleet_alerts, session_alerts
from fleetui.fleet import guards
from fleetui.fleet.urls import open_server
from fleetui.model.session import Session
from fleetui.model.update import Alert, Health
from fleetui.state.context import Context
from fleetui.state.incidents import ENDED_BY_ACK, StoreIncidents


class Acknowledged(NamedTuple):
    """What an acknowledgement did."""

    alerts: Sequence[Alert]
    losses: int = 0
    dismissed: str | None = None
    """The host of a dead service whose claim on the session was given up."""


def open_alerts(sessions: Iterable[Session] = (), health: Health | None = None) -> list[Alert]:
    """Those of these sessions, and with `health` those about no session.

    One that is too young to have sounded counts, so that it can be silenced before it does.
    """
    of_sessions = (alert for session in sessions for alert in session_alerts(session))
    return [*(fleet_alerts(health) if health else ()), *of_sessions]


def acknowledge_session(operators: Operators, session: Session) -> Acknowledged:
    """Accept its loss, if it has one, and silence its other alerts."""
    require(operators.context, "ack", session, audited_as="ack")
    alerts, losses = open_alerts([session]), 0
    if session.losses and not session.acknowledged:
        operators.of_loss(session).accept_loss(session)
        # That ends the alert about it. Silenced, it would not sound for a further loss.
        alerts, losses = [alert for alert in alerts if alert.kind != session.mirror], session.losses
    if session.abandoned:
        _dismiss(operators.context, session)
        alerts = [alert for alert in alerts if not (session.backlog and alert.kind == "dropped")]
    if alerts:
        acknowledge(operators, alerts)
    return Acknowledged(alerts, losses, session.writer_host if session.abandoned else None)


def _dismiss(context: Context, session: Session) -> None:
    with (
        context.action("ack", session.ref) as audit,
        closing(open_server(context.settings.fleet or "")) as server,
    ):
        guards.dismiss(server, session.ref)
        audit.result = f"gave up on {session.writer_host}"


def acknowledge(operators: Operators, alerts: Sequence[Alert]) -> Acknowledged:
    """They stay quiet until they clear, on every host. `store.lost` and `repair.flood` end."""
    context = operators.context
    ending = [kind for kind in ENDED_BY_ACK for alert in alerts if alert.kind == kind]
    # Another host ends its own when it sees it silenced. With none, that would outlast it.
    to_silence = [alert for alert in alerts if alert.kind not in ending or alert.host]
    if to_silence or not ending:
        silencing.acknowledge(context, to_silence)
    if ending:
        with context.action(f"ack {' '.join(ending)}"):
            for kind in ending:
                StoreIncidents(context).close(kind)
    return Acknowledged(alerts)


def snooze(operators: Operators, alerts: Sequence[Alert], seconds: float) -> Acknowledged:
    """They sound again after this time, if they are still open."""
    silencing.snooze(operators.context, alerts, seconds)
    return Acknowledged(alerts)
