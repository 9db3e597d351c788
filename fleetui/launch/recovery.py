"""Starting many sessions, as after a crash or a reboot."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from fleetui.launch.starting import attempt
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import Plan, Request
from fleetui.model.session import Session
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.runs import interrupted_runs

AT_ONCE = 3


def interrupted(table: SessionTable) -> list[Request]:
    """A restart for each run that a crash or a reboot ended, unless its session has gone on."""
    requests = []
    for run in interrupted_runs(table.context):
        session = table.sessions.get(run.ref) if run.ref else None
        has_work = session and _has_work(table, session)
        if session and has_work and not (session.pid or is_handed_on(table, session)):
            requests.append(Request(action="restart", session=session.id, harness=session.harness))
    return requests


def _has_work(table: SessionTable, session: Session) -> bool:
    """A damaged transcript counts, so that its restart is refused aloud and not passed over."""
    if (fullest := table.copies(session.ref).fullest) is None:
        return False
    is_damaged = any(source.facts.damaged or source.facts.error for source in fullest.sources)
    return fullest.facts.has_conversation or is_damaged


def is_handed_on(table: SessionTable, session: Session) -> bool:
    """Its work was switched to another harness, and has not come back."""
    runs = table.state.latest_run
    successor = runs.get(session.switched_to) if session.switched_to else None
    own = runs.get(session.ref)
    return bool(successor and not (own and own.started_at > successor.started_at))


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
