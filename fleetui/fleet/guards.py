"""What each service's `guard` says that it is writing, and what it has yet to deliver.

A process has one record, and only while it has something to say. It is no host: it has no
heartbeat of its own, and its silence matters only for the sessions in that record.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from fleetui.fleet.documents import SILENT_AFTER, decode
from fleetui.fleet.server import FleetServer, Put, Record, RecordPage
from fleetui.harnesses import HARNESSES
from fleetui.model.session import SessionRef
from fleetui.model.text import one_line

FORMAT = 1
_DAY = 86_400
_KEPT_FOR, _KEPT_WITH_ANSWERS_FOR = _DAY, 30 * _DAY
_MOST_KEPT = 1_000


class GuardedSession(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One session as a `guard` has it. It holds no conversation text."""

    harness: str
    id: str
    is_open: bool = False
    """An agent has it open."""
    in_turn: bool = False
    after: str | None = None
    """The entry that the open turn, or else the backlog, goes on from."""
    backlog: int = 0
    """Entries that the store has not taken."""
    answers: tuple[str, ...] = ()
    """The last entry of each answered turn among those."""
    was_stored: bool = False
    """The backlog goes on from earlier entries."""
    error: str | None = None

    @property
    def ref(self) -> SessionRef:
        return SessionRef(self.harness, self.id)


class GuardRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that one process has to say."""

    format: int
    host: str
    pid: int
    sessions: tuple[GuardedSession, ...] = ()
    ended_at: float | None = None
    """Set once it is known to say no more."""
    fell_silent: bool = False
    """A reader set `ended_at`. Otherwise the process did, as it exited."""


class GuardClaim(NamedTuple):
    """A session in a record, as a reader sees it."""

    session: GuardedSession
    host: str
    pid: int
    record_key: str
    silent_since: float | None
    """None while its process is heard from."""
    has_exited: bool = False
    """Its process said that it was ending."""


class Guards:
    """The records as last read."""

    def __init__(self) -> None:
        self.claims: dict[SessionRef, dict[str, GuardClaim]] = {}
        """For each session, by the key of their record."""
        self.silent: set[str] = set()
        self._records: dict[str, tuple[GuardRecord, float]] = {}

    def take(self, page: RecordPage, listening_since: float = 0) -> set[SessionRef]:
        """Returns the sessions whose claims have changed.

        One that was heard before `listening_since` is given time from then to be heard again.
        """
        touched = set[SessionRef]()
        for record in page.records:
            if record.topic == "guards":
                touched |= self._take_record(record, page.now)
        for name in self._records.keys() - self.silent:
            document, at = self._records[name]
            if page.now - max(at, listening_since) > SILENT_AFTER:
                touched |= self._replace(name, document, at, is_silent=True)
        return touched

    def claims_on(self, ref: SessionRef) -> list[GuardClaim]:
        return list(self.claims.get(ref, {}).values())

    def sessions_in(self, name: str) -> list[SessionRef]:
        held = self._records.get(name)
        return [session.ref for session in held[0].sessions] if held else []

    def _take_record(self, record: Record, now: float) -> set[SessionRef]:
        document = _document(record)
        is_silent = document is not None and _is_silent(document, record.at, now)
        held = self._records.get(record.key)
        if held and held[0] == document and not (is_silent or record.key in self.silent):
            self._records[record.key] = (held[0], record.at)
            return set()
        return self._replace(record.key, document, record.at, is_silent)

    def _replace(
        self, name: str, document: GuardRecord | None, at: float, is_silent: bool
    ) -> set[SessionRef]:
        touched = set(self.sessions_in(name))
        for ref in touched:
            del self.claims[ref][name]
            if not self.claims[ref]:
                del self.claims[ref]
        self._records.pop(name, None)
        self.silent.discard(name)
        if document is None:
            return touched
        self._records[name] = (document, at)
        if is_silent:
            self.silent.add(name)
        since = (document.ended_at or at) if is_silent else None
        host = one_line(document.host, 253)
        has_exited = document.ended_at is not None and not document.fell_silent
        for session in document.sessions:
            claim = GuardClaim(session, host, document.pid, name, since, has_exited)
            self.claims.setdefault(session.ref, {})[name] = claim
        return touched.union(self.sessions_in(name))


def read_all(server: FleetServer) -> RecordPage:
    return server.find([("guards", "")])


def erase(server: FleetServer, names: Iterable[str]) -> None:
    if puts := [Put("guards", name, None) for name in names]:
        server.write(puts)


def dismiss(server: FleetServer, ref: SessionRef) -> None:
    """Take a session out of the record of each process that has died."""
    page = read_all(server)
    for record in page.records:
        if not ((document := _document(record)) and _is_silent(document, record.at, page.now)):
            continue
        left = tuple(session for session in document.sessions if session.ref != ref)
        if left != document.sessions:
            rest = msgspec.structs.replace(document, sessions=left)
            if document.ended_at is None:
                rest = msgspec.structs.replace(rest, ended_at=record.at, fell_silent=True)
            server.write([Put("guards", record.key, msgspec.json.encode(rest) if left else None)])


def sweep(server: FleetServer) -> None:
    """Erase old records, for a fleet with no dashboard or node to erase those that are settled."""
    page, old, without_answers = read_all(server), [], []
    for record in page.records:
        document, silent_for = _document(record), page.now - record.at
        has_answers = document is None or any(session.answers for session in document.sessions)
        if silent_for > (_KEPT_WITH_ANSWERS_FOR if has_answers else _KEPT_FOR):
            old.append(record.key)
        elif silent_for > SILENT_AFTER and not has_answers:
            without_answers.append(record.key)
    erase(server, old + without_answers[:-_MOST_KEPT])


def _is_silent(document: GuardRecord, at: float, now: float) -> bool:
    return document.ended_at is not None or now - at > SILENT_AFTER


def _document(record: Record) -> GuardRecord | None:
    """None for one that is gone, malformed or too new."""
    document = decode(record.value, GuardRecord)
    if document is None or document.format > FORMAT:
        return None
    can_be_named = (
        session.harness in HARNESSES and session.id[:1] not in ("", "-")
        for session in document.sessions
    )
    return document if all(can_be_named) else None
