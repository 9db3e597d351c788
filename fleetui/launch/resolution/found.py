"""A session that a launch is about, and the copy of it that a harness would open."""

from collections.abc import Iterator

from msgspec import Struct

from fleetui.mirror.placing import is_a_services
from fleetui.mirror.target import ActionTarget
from fleetui.model.plan import Request
from fleetui.model.session import Session, SessionRef
from fleetui.observe.live.by_hand import is_a_persons
from fleetui.observe.live.processes import find_process
from fleetui.observe.live.writers import Writer
from fleetui.sessions.table import SessionTable
from fleetui.state.runs import Run
from fleetui.stores.keys import is_set_apart
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.verdicts.copies import Copies, Copy, fullest


class FoundSession(Struct, kw_only=True):
    """A session's row, writer and copies, as they were when the request was resolved."""

    session: Session
    writer: Writer | None
    run: Run | None
    """The latest, live or ended."""
    fullest: Copy | None
    copy: Copy | None
    """The best of those in a home that lasts."""
    rivals: list[Copy]
    """Other lasting copies, with entries that `copy` lacks."""
    is_overtaken: bool
    """A temporary or rescued copy has entries that `copy` lacks."""
    target: ActionTarget
    transcripts: SessionTranscripts

    @property
    def ref(self) -> SessionRef:
        return self.session.ref

    @property
    def is_run_by_hand(self) -> bool:
        """Whether its writer is an agent that a person started, which fleetui can replace."""
        writer = self.writer
        if not (writer and self.session.pid) or writer.doubt:
            return False
        process = find_process(writer.pid, writer.started)
        can_end_alone = writer.daemon or not writer.is_left
        return bool(process and can_end_alone and is_a_persons(process, writer))

    @property
    def is_only_lingering(self) -> bool:
        """Nobody is in it and nothing is under way, but a process has yet to close it."""
        return bool(self.writer and self.writer.is_left and not self.session.pid)

    @property
    def is_slow_to_stop(self) -> bool:
        hold, copy = self.writer and self.writer.daemon, self.fullest
        has_failed = copy and (copy.facts.failure or copy.facts.turn == "limited")
        return bool(hold and hold.lingers_after_failure and has_failed)

    @property
    def ancestors(self) -> Iterator[ActionTarget]:
        """The sessions in whose files a fork's history starts."""
        target = self.target
        while target.parent:
            yield (target := target.parent)

    @property
    def is_set_apart(self) -> bool:
        """Whether the store has it only where no service looks."""
        return is_only_set_apart(self.target.copies)

    @property
    def is_a_services(self) -> bool:
        return belongs_to_a_service(self.target.copies)

    @property
    def needs_rejoining(self) -> bool:
        """Whether its copy in a lasting home may hold turns that it would not show the model."""
        copies = self.target.copies
        joins = (copy.main.facts.joins for copy in (*copies.local, *copies.stored) if copy.main)
        own_joins = self.copy.main.facts.joins if self.copy and self.copy.main else 0
        lacks_only_a_tail = self.session.mirror in ("pending", "behind")  # The store does.
        forgets = bool(self.session.forgets) and not lacks_only_a_tail
        return forgets or max(joins, default=0) > own_joins

    @property
    def home(self) -> str | None:
        return self.copy.home.path if self.copy and self.copy.home else None


def is_only_set_apart(copies: Copies) -> bool:
    return bool(copies.stored) and all(is_set_apart(copy.project) for copy in copies.stored)


def belongs_to_a_service(copies: Copies) -> bool:
    """Whether an SDK has written to it, and would find it again."""
    mains = (copy.main for copy in (*copies.local, *copies.stored))
    has_written = any(main and is_a_services(copies.ref, main.facts) for main in mains)
    return has_written and not is_only_set_apart(copies)


def find(table: SessionTable, session: Session, request: Request) -> FoundSession:
    ref = session.ref
    copies, run = table.copies(ref), table.state.latest_run.get(ref)
    lasting = [copy for copy in copies.local if copy.home and copy.home.is_usable]
    fleeting = [copy for copy in copies.local if copy.home and not copy.home.is_usable]
    if request.home:
        lasting = [copy for copy in lasting if copy.home and copy.home.path == request.home]
    if len(lasting) > 1:
        lasting = [copy for copy in lasting if copy.facts.cwd == request.cwd] or lasting
    best = fullest(lasting, preferred_home=run.home if run else None)
    others = [copy for copy in lasting if copy is not best]
    return FoundSession(
        session=session,
        writer=table.writer(ref),
        run=run,
        fullest=copies.fullest,
        copy=best,
        rivals=[copy for copy in others if best and copy.adds_to(best, table.ledger)],
        is_overtaken=any(best and copy.adds_to(best, table.ledger) for copy in fleeting),
        target=ActionTarget.of(table, ref),
        transcripts=SessionTranscripts.of(table, ref),
    )
