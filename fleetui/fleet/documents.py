"""The documents that hosts publish, and their keys. Whatever is read back is checked first."""

import os
import re
from typing import TypeVar
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from fleetui.model.errors import UsageError
from fleetui.model.session import Session, State
from fleetui.model.update import StoreIncident
from fleetui.state.context import Context
from fleetui.state.records import Records

T = TypeVar("T")
FORMAT = 1
"""Raised when an older release would misread what this one publishes."""
BEAT_EVERY = 4.0
SILENT_AFTER = 15.0
STUCK_AFTER = 60.0
"""A watch that has not looked for this long speaks neither for its host nor for the fleet."""


class Heartbeat(Struct, kw_only=True, omit_defaults=True):
    """A host's heartbeat. It is written with each batch of the host's rows and events."""

    format: int
    version: str = ""
    origin: str = ""
    node: bool = False
    """A node has run here, so silence is an alarm. A dashboard may come and go."""
    events: int = 0
    """The position in the host's log up to which its events are published."""
    store_error: str | None = None
    incidents: tuple[StoreIncident, ...] = ()
    harnesses: dict[str, str] = {}
    """The version of each CLI that is installed."""


class LeaseClaim(Struct, kw_only=True, omit_defaults=True):
    """A session's lease. A released one is kept, so that an earlier holder learns of it."""

    host: str
    origin: str
    token: str
    released: bool = False


def key(*parts: str) -> str:
    """No key starts with another, unless it has all of that one's parts."""
    return "".join(quote(part, safe="", errors="surrogatepass") + "/" for part in parts)


def parts(key: str) -> list[str]:
    return [unquote(part) for part in key.split("/")[:-1]]


def decode(value: bytes, document: type[T]) -> T | None:
    """None for what is malformed, or gone."""
    try:
        return msgspec.json.decode(value, type=document)
    except (ValueError, RecursionError):
        return None


def published_state(row: Session) -> State:
    """0.1.0 would drop a row whose state it does not know, so `failure` alone says `failed`."""
    if row.state != "failed":
        return row.state
    return "idle" if row.pid else "stopped"


def decode_row(value: bytes) -> Session | None:
    if (row := decode(value, Session)) and row.failure:
        row.state = "failed"
    return row


def is_host_name(name: str) -> bool:
    """Names go to ssh, whose configuration may put them in a command, so they are kept plain."""
    return re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}", name) is not None


def own_name(context: Context) -> str:
    if not is_host_name(name := context.settings.host):
        raise UsageError(f"`host` is {name!r}; in a fleet, use only letters, digits and . _ -")
    return name


def own_origin(context: Context) -> str:
    """Identifies this state folder under this name: machines made from one image differ too."""
    known, name = Records(context.database, "fleet_identity", str), context.settings.host
    origin = known.get(name) or known.update(name, lambda was: was or os.urandom(8).hex())
    assert origin
    return origin
