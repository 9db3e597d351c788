"""Opening the dashboard."""

import sys

from fleetui.engine.view import watch
from fleetui.state.context import Context
from fleetui.tui.feed import Feed


def run_dashboard(context: Context, label: str = "") -> int:
    """Blocks until the user quits. `label` is shown in the header. Returns the exit code."""
    sys.setswitchinterval(0.001)  # A key must not wait long for a busy search or engine.
    feed = Feed()
    engine = watch(context, feed.put)
    try:
        # Textual takes a while to import, and the engine reads the sessions meanwhile.
        from fleetui.actions.by_host import Operators
        from fleetui.tui.app import Dashboard

        app = Dashboard(feed, Operators(context, engine), label)
        engine.finished.add_done_callback(lambda _: app.call_later(app.exit))
        app.run()
    finally:
        engine.stop()
    engine.finished.result()
    return app.return_code or 0
