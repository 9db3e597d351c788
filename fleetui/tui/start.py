"""Opening the dashboard."""

import sys

from fleetui import log
from fleetui.engine.view import watch
from fleetui.state.context import Context
from fleetui.tui.update_queue import UpdateQueue


def run_dashboard(context: Context, label: str = "", *, verbose: bool = False) -> int:
    """Blocks until the user quits, and returns the exit code.

    `label` is shown in the header. With `verbose`, each line that is logged is a notification.
    """
    sys.setswitchinterval(0.001)  # A key must not wait long for a busy search or engine.
    updates = UpdateQueue()
    if verbose:
        log.listeners.append(updates.put_log_line)
    engine = watch(context, updates.put, rows_first=True)
    try:
        # Textual takes a while to import, and the engine reads the sessions meanwhile.
        from fleetui.actions.operators import Operators
        from fleetui.tui.app import Dashboard

        app = Dashboard(updates, Operators(context, engine), label)
        engine.finished.add_done_callback(lambda _: app.call_later(app.exit))
        app.run()
    finally:
        engine.stop()
    engine.finished.result()
    return app.return_code or 0
