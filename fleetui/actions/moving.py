"""Moving a session to another host: stop, flush, verify, and resume there."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from fleetui.actions.obstacles import why_not_move
from fleetui.actions.operators import Operator, Operators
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
        if reason := why_not_move(session, to):
            raise Refused(reason)
        operators = Operators(
            context
        )  # With no engine, so that each step sees the last one's work.
        source, target = operators.of_agent(session), operators.on(to)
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
        # The other host may see only an open turn. This one can ask the host that is writing it.
        current = source.row(session.ref)
        doubts = ((check.name, check.option) == ("writer", "take_over") for check in plan.failures)
        if any(doubts) and current.state != "unknown" and target.row(session.ref).writer_unseen:
            plan = target.plan(request := replace(request, take_over=True))
        if any(check.name not in _SETTLED_BY_MOVING for check in plan.failures):
            plan.checks = [
                check for check in plan.checks if check.ok or check.name not in _SETTLED_BY_MOVING
            ]
            raise LaunchRefused(plan)
        if current.pid:
            source.stop(current)
        try:
            _flush(source, session, must_finish=True)
            _verify(source.row(session.ref), target.row(session.ref), to)
        except FleetuiError as error:
            raise FleetuiError(f"{error}; it is stopped, and still on {session.host}") from error
        # The first host's node needs a moment to publish that it has let go.
        deadline = time.monotonic() + _HANDOVER_WITHIN
        while not target.plan(request).ok and time.monotonic() < deadline:
            time.sleep(0.5)
        return target.start(request)


def _flush(source: Operator, session: Session, *, must_finish: bool) -> None:
    change = source.change_copies("sync", session, None, False)
    if change.outcome == "refused" or (must_finish and change.outcome not in ("done", "unchanged")):
        raise Refused(f"the store cannot be brought up to date: {change.reason}")


def _verify(left: Session, arrived: Session, to: str) -> None:
    """The rows are the two hosts' own, so each has read the store back for itself."""
    if left.missing_in_store or left.mirror in ("off", "unreachable"):
        raise FleetuiError(f"the store does not hold all of it: its mirror is {left.mirror}")
    if arrived.store_entries != left.store_entries:
        raise FleetuiError(f"{to} does not see the same stored copy: do the two share a `store`?")
