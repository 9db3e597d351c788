"""One writer in the whole fleet. With no `fleet` set, all of this does nothing.

A lease never lapses by itself. A person may take it from a holder that has been silent for
`SILENT_AFTER`, and a holder writes to the store only for a shorter time after each renewal.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import RLock
from typing import NamedTuple

import msgspec

from fleetui import log
from fleetui.fleet.documents import (
    SILENT_AFTER,
    Heartbeat,
    LeaseClaim,
    decode,
    key,
    own_name,
    own_origin,
    parts,
)
from fleetui.fleet.server import NEW, FleetDown, FleetServer, Put, Record, RecordPage
from fleetui.fleet.urls import open_server
from fleetui.model.errors import Refused
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import age, one_line
from fleetui.state.context import Context
from fleetui.worker import UNTIL_WOKEN, Backoff, Worker

RENEW_EVERY = 5.0
_WRITE_WITHIN = 7.0
_PUBLISHING_LAG = 2.0


class LeaseHolder(NamedTuple):
    """Another host that is writing a session, or was when it was last heard from."""

    host: str
    silent: bool
    """Nothing shows that it is still writing, or that it has stopped: it can be taken over."""
    detail: str


class LeaseHeld(Refused):
    """A lease cannot be had, because another host is writing the session."""

    def __init__(self, holder: LeaseHolder) -> None:
        self.holder = holder
        fix = "if you are sure that it has stopped, use --take-over"
        super().__init__(f"{holder.detail}; {fix if holder.silent else 'stop it there first'}")


def holder(context: Context, ref: SessionRef) -> LeaseHolder | None:
    """The other host that is writing a session, with a lease or without. Raises `FleetDown`."""
    if not context.settings.fleet:
        return None
    with closing(open_server(context.settings.fleet)) as server:
        return _inquire(context, server, ref)[0]


class Lease:
    """The right to write one session, in the whole fleet.

    Any process on this host that knows the `token` can renew it or release it.
    """

    def __init__(self, context: Context, ref: SessionRef, token: str) -> None:
        self.taken_by: str | None = None
        """The host that took it over. That is final."""
        self._context = context
        self._ref = ref
        self._token = token
        self._lock = RLock()
        self._began = time.monotonic()
        self._renewed: tuple[float, float] | None = None

    def acquire(self, *, take_over: bool = False) -> None:
        """Call it holding the session's local lock. Raises `LeaseHeld` or `FleetDown`."""
        if not self._context.settings.fleet:
            return
        with self._lock, self._connect() as server:
            while True:
                other, revision = _inquire(self._context, server, self._ref)
                if other and not (take_over and other.silent):
                    raise LeaseHeld(other)
                if self._write(server, revision):
                    break
        if other:
            self._context.events.record("lease.seized", self._ref, f"taken over: {other.detail}")

    def renew(self) -> bool:
        """False if it has been taken. One that nobody holds is acquired. Raises `FleetDown`."""
        return self._update(released=False)

    def may_write(self) -> bool:
        """Ask before each write to the store. False for good once taken, and during an outage."""
        if self.taken_by is None and self._renewed:
            # One clock stands still while the machine sleeps, and the other can be set.
            steady, wall = self._renewed
            if max(time.monotonic() - steady, time.time() - wall) < _WRITE_WITHIN:
                return True
        try:
            return self.renew()
        except FleetDown as error:
            log.failure("renewing a lease", error)
            return False

    def release(self) -> None:
        """In an outage it stays held, until this host's node shows that the run has ended."""
        with log.tolerating("releasing a lease", FleetDown):
            self._update(released=True)

    @contextmanager
    def kept(self) -> Iterator["Lease"]:
        """Renew it in the background, through outages, and release it at the end."""

        def renew() -> float:
            return RENEW_EVERY if self.renew() else UNTIL_WOKEN

        renewer = Worker("renewing a lease", renew, backoff=Backoff(RENEW_EVERY, RENEW_EVERY))
        if self._context.settings.fleet:
            renewer.start(after=RENEW_EVERY)
        try:
            with renewer:
                yield self
        finally:
            self.release()

    def _connect(self) -> "closing[FleetServer]":
        """For one use: a lasting connection for every run would exhaust a Postgres."""
        return closing(open_server(self._context.settings.fleet or ""))

    def _update(self, released: bool) -> bool:
        if not self._context.settings.fleet:
            return True
        with self._lock, self._connect() as server:
            while self.taken_by is None:
                own_age = time.monotonic() - self._began
                page = server.find([("leases", key(*self._ref))])
                record, claim = _lease_in(page)
                if record and claim and self._lost_to(claim, page.now - record.at < own_age):
                    self.taken_by = one_line(claim.host)
                    said = f"{self.taken_by} has the session now: new turns here stay local"
                    once = f"lease.lost:{self._token}:{self._ref.id}"
                    self._context.events.record("lease.lost", self._ref, said, once=once)
                elif self._write(server, record.revision if record else NEW, released):
                    return True
        return False

    def _lost_to(self, claim: LeaseClaim, is_later: bool) -> bool:
        """Whether another's claim ends this lease. A finished one does only if it came later."""
        if claim.token == self._token:
            return False
        is_over = claim.released or claim.origin == own_origin(self._context)
        return is_later or not is_over

    def _write(self, server: FleetServer, revision: int, released: bool = False) -> bool:
        context, asked = self._context, (time.monotonic(), time.time())
        claim = LeaseClaim(
            host=own_name(context), origin=own_origin(context), token=self._token, released=released
        )
        put = Put("leases", key(*self._ref), msgspec.json.encode(claim))
        if server.write([put], expect=revision) is None:
            return False
        self._renewed = None if released else asked
        return True


def _lease_in(page: RecordPage) -> tuple[Record | None, LeaseClaim | None]:
    record = next((record for record in page.records if record.topic == "leases"), None)
    return record, record and decode(record.value, LeaseClaim)


def _inquire(
    context: Context, server: FleetServer, ref: SessionRef
) -> tuple[LeaseHolder | None, int]:
    """Who else is writing, and the revision of the lease that this answer rests on."""
    page = server.find([("leases", key(*ref)), ("hosts", "")])
    lease, claim = _lease_in(page)
    revision = lease.revision if lease else NEW
    beats = {
        record.key: record for record in page.records if record.topic == "hosts" and record.value
    }
    heard = {name for name, beat in beats.items() if page.now - beat.at <= SILENT_AFTER}
    if lease and claim and not claim.released and claim.origin != own_origin(context):
        host, quiet = one_line(claim.host), page.now - lease.at
        if quiet <= SILENT_AFTER:
            return LeaseHolder(host, False, f"{host} is running this session"), revision
        beat = decode(beats[key(claim.host)].value, Heartbeat) if key(claim.host) in heard else None
        if not (beat and beat.origin == claim.origin):
            said = f"{host} was running this session, and has been silent for {age(quiet)}"
            return LeaseHolder(host, True, said), revision
        lease = None  # Its keeper is silent but its node is not, so its row decides.

    others = beats.keys() - {key(context.settings.host)}
    for record in server.find([("sessions", host + key(*ref)) for host in others]).records:
        host = parts(record.key)[0]
        is_heard = key(host) in heard
        # A row older than the last lease is out of date if that lease was its host's, or seized.
        is_older = lease and record.at < lease.at + _PUBLISHING_LAG
        if is_older and claim and (claim.host == host or not is_heard):
            continue
        if other := _writer_in(decode(record.value, Session), one_line(host), is_heard):
            return other, revision
    return None, revision


def _writer_in(row: Session | None, host: str, is_heard: bool) -> LeaseHolder | None:
    if row is None or row.writer_unseen or not (row.pid or row.state == "unknown"):
        return None
    if row.pid and is_heard:
        return LeaseHolder(host, False, f"{host} is running this session")
    said = "cannot see whether it still is" if is_heard else "is silent"
    return LeaseHolder(host, True, f"{host} was running this session, and {said}")
