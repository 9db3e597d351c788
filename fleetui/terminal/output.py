"""How much an agent has written to its terminal."""

import os

from fleetui.model.session import Session
from fleetui.state.context import Context


def output_count(context: Context, session: Session) -> int | None:
    """A number that grows with the terminal's output; None for an agent with no terminal."""
    try:
        return int(os.stat(session.tty).st_mtime) if session.tty else None
    except OSError:
        return None
