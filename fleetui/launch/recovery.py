"""Starting many sessions, as after a crash or a reboot."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from fleetui.launch.starting import attempt
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import Plan, Request
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.runs import settle_runs

AT_ONCE = 3


def interrupted(table: SessionTable) -> list[Request]:
    """A restart for each run that a crash or a reboot ended, unless its session has gone on."""
    settle_runs(table.context)
    return [
        Request(action="restart", session=row.id, harness=row.harness)
        for row in table.sessions.in_memory()
        if row.cut_off
    ]


def start_all(
    requests: Iterable[Request], context: Context | None = None, at_once: int = AT_ONCE
) -> Iterator[Plan]:
    """Each one's plan as it is started or refused. One's failure does not hold up the rest."""
    context = context or Context.load()
    context.require_writable()
    pool = ThreadPoolExecutor(at_once, "launch")
    try:
        for done in as_completed([pool.submit(_outcome, request, context) for request in requests]):
            yield done.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _outcome(request: Request, context: Context) -> Plan:
    try:
        return attempt(request, context)
    except FleetuiError as error:
        return Plan(ok=False, action=request.action, harness=request.harness, error=str(error))
