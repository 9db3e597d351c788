"""Accepting a loss, so that it stops being an alarm."""

from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.sessions.table import SessionTable


def acknowledge_loss(table: SessionTable, ref: SessionRef) -> None:
    with table.context.action("ack", ref):
        session = table.sessions[ref]
        if not session.losses:
            raise Refused(f"nothing of this session is lost: its mirror is {session.mirror}")
        table.state.mirror_records.accept_loss(ref, session.losses)
