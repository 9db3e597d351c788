"""Taking a host that is gone for good out of the fleet."""

from collections.abc import Iterable
from contextlib import closing
from urllib.parse import unquote

import msgspec

from fleetui.fleet.documents import SILENT_AFTER, LeaseClaim, decode, key
from fleetui.fleet.server import GONE, NEW, FleetServer, Put, Topic
from fleetui.fleet.urls import open_server
from fleetui.model.errors import Refused, UsageError
from fleetui.model.session import Session
from fleetui.model.text import count, one_line
from fleetui.state.context import Context

_TOPICS: tuple[Topic, ...] = ("hosts", "sessions", "trails")


def what_it_holds(host: str, sessions: Iterable[Session]) -> str | None:
    """What a person should know before retiring it."""
    if not (rows := [row for row in sessions if row.host == host]):
        return None
    unstored = sum(row.mirror not in ("synced", "sole") for row in rows)
    return f"It has {count(len(rows), 'session')}, of which {unstored:,} not wholly in the store."


def retire(context: Context, host: str) -> None:
    """Its rows go and its leases are freed. Its events stay. If it does return, it joins again."""
    if not context.settings.fleet:
        raise UsageError("no `fleet` is set, so there are no hosts to retire")
    name, host = one_line(host), unquote(host)  # A malformed name is listed escaped.
    with (
        context.action(f"hosts retire {name}") as audit,
        closing(open_server(context.settings.fleet)) as server,
    ):
        audit.result = f"dropped {count(withdraw(server, host, must_be_silent=True), 'row')}"


def withdraw(server: FleetServer, host: str, *, must_be_silent: bool) -> int:
    """Take a host's heartbeat and rows off the server. Returns how many rows it had."""
    name = one_line(host)
    page = server.find([(topic, key(host)) for topic in _TOPICS])
    held = [record for record in page.records if record.value]
    beat = next((record for record in page.records if record[:2] == ("hosts", key(host))), None)
    if not held:
        raise Refused(f"the fleet has no host called {name!r}; see `fleetui hosts`")
    is_up = must_be_silent and beat and beat.value and page.now - beat.at <= SILENT_AFTER
    puts = [Put("hosts", key(host), GONE)]
    puts += (Put(record.topic, record.key, GONE) for record in held)
    if is_up or server.write(puts, expect=beat.revision if beat else NEW) is None:
        raise Refused(f"{name} is still sending heartbeats; stop its node first")
    _free_leases(server, host)
    return sum(record.topic == "sessions" for record in held)


def _free_leases(server: FleetServer, host: str) -> None:
    page = server.find([("leases", "")])
    for record in page.records:
        claim = decode(record.value, LeaseClaim)
        is_idle = page.now - record.at > SILENT_AFTER
        if claim and claim.host == host and is_idle and not claim.released:
            claim.released = True
            server.write([Put("leases", record.key, msgspec.json.encode(claim))], record.revision)
