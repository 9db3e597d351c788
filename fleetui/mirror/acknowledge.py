"""Accepting a loss, so that it stops being an alarm."""

from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.sessions.table import Survey


def acknowledge_loss(survey: Survey, ref: SessionRef) -> None:
    with survey.context.action("ack", ref):
        session = survey.sessions[ref]
        if not session.losses:
            raise Refused(f"nothing of this session is lost: its mirror is {session.mirror}")
        with survey.memory.note_table.editing(ref) as note:
            note.acknowledged = session.losses
