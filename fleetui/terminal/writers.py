"""A fresh look at who has a session: a row may be minutes old, and its pid another's by now."""

from collections.abc import Mapping

from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.observe.discovery import HomeFinder
from fleetui.observe.live.processes import ProcessTable
from fleetui.observe.live.writers import Writer, Writers
from fleetui.state.context import Context


def writers_now(context: Context) -> dict[SessionRef, Writer]:
    (processes := ProcessTable()).refresh()
    writers = Writers(context.settings.path_map, processes)
    writers.refresh(HomeFinder(context, processes, remembers=False).find(), ())
    return writers.by_session


def certain_writer(writers: Mapping[SessionRef, Writer], ref: SessionRef) -> Writer | None:
    """Refuses if it is in doubt."""
    if (writer := writers.get(ref)) and writer.doubt:
        raise Refused(f"nothing was done, since {writer.doubt}")
    return writer


def front_of(writers: Mapping[SessionRef, Writer], pid: int | None) -> SessionRef | None:
    """The session that this process shows."""
    return next((ref for ref, it in writers.items() if it.pid == pid and not it.is_left), None)


def moved_on(pid: int | None, front: SessionRef | None) -> Refused:
    if front is None:
        return Refused(f"pid {pid} no longer shows this session")
    return Refused(f"pid {pid} has moved on to session {front.id}; use that one")
