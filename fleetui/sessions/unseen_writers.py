"""Whether a writer that is no process of this host's stands in the way of a resume or a removal."""

import os
from contextlib import closing, suppress
from typing import NamedTuple

from fleetui.fleet.documents import key
from fleetui.fleet.guards import GuardClaim, Guards, read_all
from fleetui.fleet.peers import Peers
from fleetui.fleet.server import FleetDown, FleetServer
from fleetui.fleet.urls import open_server
from fleetui.harnesses.reading import Ledger
from fleetui.model.session import Session
from fleetui.observe.indexing.store_reader import key_of, read_sdk_transcript
from fleetui.observe.live.processes import find_process
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError
from fleetui.verdicts.across_hosts import has_the_writers_copy
from fleetui.verdicts.copies import Copies, fullest
from fleetui.verdicts.guarded import describe, outstanding

_LAST_FLUSH_WITHIN = 10.0


class UnseenWriter(NamedTuple):
    """Why a session may be in mid-turn somewhere else."""

    detail: str
    is_certain: bool = False
    """If not, a person may take the session over."""


def unseen_writer(context: Context, row: Session, copies: Copies) -> UnseenWriter | None:
    """For this host's own row. Whoever has a lease or a node is left to `leases.holder`."""
    is_open = row.writer_unseen and row.state == "unknown"
    if context.settings.fleet:
        with suppress(FleetDown), closing(open_server(context.settings.fleet)) as server:
            if service := _service_writing(context, server, copies):
                return service
            is_open = is_open and not _fleet_saw_the_writer(context, server, row)
    return UnseenWriter(row.state_detail or "") if is_open else None


def _service_writing(context: Context, server: FleetServer, copies: Copies) -> UnseenWriter | None:
    (guards := Guards()).take(read_all(server))
    claims = [claim for claim in guards.claims_on(copies.ref) if _is_anothers(context, claim)]
    for claim in claims:
        if claim.session.is_open and not claim.silent_since:
            return UnseenWriter(describe(claim), is_certain=True)
    left = outstanding(claims, _read_stored(context, copies)) if claims else ()
    doubts = (claim for claim in left if claim.silent_since or claim.session.answers)
    return next((UnseenWriter(describe(claim)) for claim in doubts), None)


def _is_anothers(context: Context, claim: GuardClaim) -> bool:
    """On this host, an ended process is seen to have ended, and its spool is within reach."""
    is_here = claim.host == context.settings.host
    return not is_here or (claim.pid != os.getpid() and find_process(claim.pid) is not None)


def _read_stored(context: Context, copies: Copies) -> Ledger | None:
    if not ((stored := fullest(copies.stored)) and stored.main):
        return None
    with suppress(StoreError):
        return read_sdk_transcript(context.store, key_of(stored.main)).added
    return Ledger()


def _fleet_saw_the_writer(context: Context, server: FleetServer, row: Session) -> bool:
    """A lease was held until the store's last write, or a host has the copy that it came from."""
    page = server.find([("leases", key(*row.ref)), ("hosts", "")])
    leases = (record for record in page.records if record.topic == "leases")
    if any(lease.at + _LAST_FLUSH_WITHIN >= (row.updated_at or 0) for lease in leases):
        return True
    peers = Peers(context.settings.host)
    peers.take(page._replace(records=[found for found in page.records if found.topic == "hosts"]))
    peers.take(server.find([("sessions", key(host, *row.ref)) for host in peers.heard]))
    return any(has_the_writers_copy(other, row) for other in peers.rows_of(row.ref))
