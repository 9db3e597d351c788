"""Making sure of a launch: check, take the locks and the lease, and check again."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn

from msgspec.structs import replace

from fleetui.fleet.leases import Lease, LeaseHeld
from fleetui.fleet.server import FleetDown
from fleetui.launch.checks import writer_checks
from fleetui.launch.draft import Draft, Ids
from fleetui.launch.planning import consider
from fleetui.launch.resolution.resolving import look_afresh
from fleetui.launch.workspace.sites import slug
from fleetui.model.plan import Check, LaunchRefused, Plan, Request
from fleetui.model.session import SessionRef
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.locks import Lock, lock_session, take_lock


class Reservation:
    """A plan that has passed its checks. After `secure`, nothing else can launch its session."""

    plan: Plan
    draft: Draft

    def __init__(
        self, request: Request, table: SessionTable, held: ExitStack, *, lent: bool
    ) -> None:
        self.context = table.context
        self.lock: Lock | None = None
        self.lease: Lease | None = None
        self._request, self._table, self._held, self._lent = request, table, held, lent
        self._ids = Ids.new()
        self._locked: set[SessionRef] = set()
        self._check()
        # Later checks must be of the same session, though a newer one may have come meanwhile.
        look = self.draft.look
        if found := look.outgoing or look.history:
            self._request = replace(look.request, session=found.ref.id, harness=found.ref.harness)

    def secure(self) -> None:
        """Lock, then check again. The run of an outgoing session must have been stopped."""
        look, ref = self.draft.look, self.plan.ref
        if look.ticket_name:
            detail = "Another launch on this ticket is under way."
            busy = Check("ticket", False, detail, "Wait for that to end.")
            self._keep(take_lock(self.context, ("ticket", slug(look.ticket_name))), busy)
        for found in self.draft.exclusive:
            if found.ref != ref:
                self._lock(found.ref)
        if ref:
            self.lock = self._lock(ref)
        self.check_again()
        if ref and self.context.settings.fleet:
            self._take_lease(ref)

    def check_again(self) -> None:
        look = self.draft.look
        refs = [found.ref for found in (look.history, look.outgoing) if found]
        self._table.refresh(only=None if look.request.id else refs)
        self._check()

    def _check(self) -> None:
        look = look_afresh(self._request, self._table)
        look.locked = self._locked
        self.plan, draft = consider(look, self._ids, lent=self._lent)
        if draft is None or not self.plan.ok:
            self._refuse()
        self.draft = draft

    def _lock(self, ref: SessionRef) -> Lock:
        lock = self._keep(lock_session(self.context, ref), writer_checks.taken(ref))
        self._locked.add(ref)
        return lock

    def _keep(self, lock: Lock | None, otherwise: Check) -> Lock:
        return self._held.enter_context(lock) if lock else self._refuse(otherwise)

    def _take_lease(self, ref: SessionRef) -> None:
        lease = Lease(self.context, ref, self._ids.run)
        try:
            lease.acquire(take_over=self._request.take_over)
        except LeaseHeld as error:
            self._refuse(writer_checks.held_by(error.holder, take_over=False))
        except FleetDown as error:
            # Nobody else can be writing to an id that was made up just now.
            if not (self._request.no_lease or ref.id == self._ids.session):
                self._refuse(writer_checks.fleet_is_down(error, overridden=False))
        self.lease = lease

    def _refuse(self, late: Check | None = None) -> NoReturn:
        plan = self.plan
        if late:
            plan.ok = False
            plan.checks = [*(check for check in plan.checks if check.name != late.name), late]
        said = " ".join(f"{check.name}: {check.detail}" for check in plan.failures)
        is_new = plan.action in ("new", "fork", "switch")
        self.context.events.record("run.refused", plan.source if is_new else plan.ref, said)
        raise LaunchRefused(plan)


@contextmanager
def claim(request: Request, context: Context, *, lent: bool = False) -> Iterator[Reservation]:
    """The locks last to the end of the block, unless a keeper has taken them over."""
    with ExitStack() as held, closing(SessionTable(context)) as table:
        yield Reservation(request, table.refresh(), held, lent=lent)


def command_of(request: Request) -> str:
    """The request for the audit trail. Extra arguments can hold a system prompt or a key."""
    words = [request.action, *([request.session] if request.session else [])]
    for name in request.__struct_fields__:
        value = getattr(request, name)
        if value and name not in ("action", "session", "prompt", "extra"):
            flag = "--from" if name == "side" else f"--{name.replace('_', '-')}"
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
