"""Whether the store takes writes: the `store.read_only` incident."""

from fleetui.model.text import one_line, redact
from fleetui.state.context import Context
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.facts import server_facts


def review_writes(context: Context, *, must_be_primary: bool) -> None:
    """Ask the server, and open or close the incident. Raises `StoreError` with no answer.

    A replica is trouble only with `must_be_primary`, or once somebody has found it to be.
    """
    incidents = StoreIncidents(context)
    refusal = server_facts(context.store).write_refusal()
    if refusal is None:
        incidents.close("store.read_only")
    elif not refusal.is_replica or (must_be_primary and not context.settings.read_only):
        cause = one_line(redact(refusal.cause))
        incidents.open(
            "store.read_only", f"the {context.store.label} store refuses writes: {cause}"
        )
