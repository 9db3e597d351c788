"""Moving a session to another host: stop, flush, verify, and resume there."""

import time
from collections.abc import Sequence

from fleetui.actions.local import LocalOperator
from fleetui.actions.operator import Operator
from fleetui.actions.remote import RemoteOperator
from fleetui.actions.remote_calls import own_rows
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.plan import LaunchRefused, Plan, Request
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.state.context import Context

_SETTLED_BY_MOVING = ("lease", "authority")
_HANDOVER_WITHIN = 20.0


def move(
    context: Context,
    session: Session,
    to: str,
    cwd: str | None = None,
    *,
    trust: bool = False,
    extra: Sequence[str] = (),
) -> Plan:
    """Nothing is stopped until the other host has shown that it can take the session."""
    with context.action(f"move --to {one_line(to)}", session.ref):
        if to == session.host:
            raise Refused(f"it is already on {to}; `fleetui resume` starts it there")
        source, target = _operator(context, session.host), _operator(context, to)
        request = Request(
            action="resume",
            session=session.id,
            harness=session.harness,
            cwd=cwd,
            ticket=session.ticket,
            trust=trust,
            extra=tuple(extra),
        )
        _flush(source, session, must_finish=False)
        plan = target.plan(request)
        if any(check.name not in _SETTLED_BY_MOVING for check in plan.failures):
            plan.checks = [c for c in plan.checks if c.ok or c.name not in _SETTLED_BY_MOVING]
            raise LaunchRefused(plan)
        if (current := _row(context, session.host, session)).pid:
            source.stop(current)
        try:
            _flush(source, session, must_finish=True)
            _verify(context, session, to)
        except FleetuiError as error:
            raise FleetuiError(f"{error}; it is stopped, and still on {session.host}") from error
        # The first host's node needs a moment to publish that it has let go.
        deadline = time.monotonic() + _HANDOVER_WITHIN
        while not target.plan(request).ok and time.monotonic() < deadline:
            time.sleep(0.5)
        return target.start(request)


def _flush(source: Operator, session: Session, *, must_finish: bool) -> None:
    change = source.mend("sync", session, None, False)
    if change.outcome == "refused" or (must_finish and change.outcome not in ("done", "unchanged")):
        raise Refused(f"the store cannot be brought up to date: {change.reason}")


def _verify(context: Context, session: Session, to: str) -> None:
    """Each host reads the store back for itself."""
    left, arrived = _row(context, session.host, session), _row(context, to, session)
    if left.missing_in_store or left.mirror in ("off", "unreachable"):
        raise FleetuiError(f"the store does not hold all of it: its mirror is {left.mirror}")
    if arrived.store_entries != left.store_entries:
        raise FleetuiError(f"{to} does not see the same stored copy: do the two share a `store`?")


def _operator(context: Context, host: str) -> Operator:
    is_here = host == context.settings.host
    return LocalOperator(context) if is_here else RemoteOperator(context, host)


def _row(context: Context, host: str, session: Session) -> Session:
    if host == context.settings.host:
        return own_rows(context, [session.ref])[0]
    return RemoteOperator(context, host).row(session.ref)
