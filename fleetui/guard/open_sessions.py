"""Which sessions a service has open, from its agents' processes, its batches and its spool.

By default the SDK appends nothing until a turn has ended, and a load may be only for reading. So
it is the agent's own process, a child of the service, that shows a turn to be under way.
"""

import os
import time
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fleetui.fleet.guards import GuardedSession
from fleetui.guard.history import first_link, last_uuid, parent_of
from fleetui.guard.recent import Recent
from fleetui.guard.spool import Spool, StreamBacklog, waiting
from fleetui.guard.streams import read_entries, ref_of
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.liveness import WriterClaim
from fleetui.model.session import SessionRef
from fleetui.model.text import redact
from fleetui.observe.live.processes import HomeProcesses, ProcessTable, SystemProcess
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry

_OPEN_WITHOUT_AN_AGENT_FOR = 600
"""With a transport of its own the agent is no child, and nothing says that a turn was given up."""


class _Progress(Struct):
    """How far a session has come, by what was loaded and appended."""

    after: str | None = None
    closed_at: float = 0


class OpenSessions:
    """It belongs to one thread."""

    def __init__(self) -> None:
        self._processes = ProcessTable()
        self._is_child: dict[SystemProcess, bool] = {}
        self._progress = Recent[SessionRef, _Progress]()
        self._open_turns: dict[SessionRef, float] = {}
        """Those whose last batch left a turn open, and when it came."""
        self._with_agents: Collection[SessionRef] = ()
        self._backlogs: dict[tuple[str, int, float], GuardedSession] = {}

    def loaded(self, stream: Key, entries: Sequence[SdkEntry]) -> None:
        progress = self._progress.get(ref := ref_of(stream), _Progress())
        self._progress[ref] = replace(progress, after=last_uuid(entries))

    def appended(self, stream: Key, entries: Sequence[SdkEntry], at: float) -> None:
        reading = read_entries(ref := ref_of(stream), entries)
        if ends := reading.added.turn_ends:
            self._progress[ref] = _Progress(reading.added.ids[ends[-1][0] - 1], at)
        if reading.facts.turn == "open":
            self._open_turns[ref] = at
        elif reading.facts.turn:
            self._open_turns.pop(ref, None)

    def now(self, spools: Collection[Spool]) -> tuple[GuardedSession, ...]:
        refused = (queued for queued in _waiting(spools) if queued.error is not None)
        sessions = self._with_backlogs(list(refused))
        for ref, in_turn in self._open().items():
            session = sessions.get(ref) or GuardedSession(harness=ref.harness, id=ref.id)
            after = self._progress.get(ref, _Progress()).after if in_turn else session.after
            sessions[ref] = replace(session, is_open=True, in_turn=in_turn, after=after)
        return tuple(sessions[ref] for ref in sorted(sessions))

    def left_behind(self, spools: Collection[Spool]) -> tuple[GuardedSession, ...]:
        """At a clean exit, which has given up its open turns on purpose."""
        overdue = [queued for queued in _waiting(spools) if queued.is_overdue]
        return tuple(self._with_backlogs(overdue).values())

    def _open(self) -> dict[SessionRef, bool]:
        """Each session that is open, and whether a turn is."""
        agents, now = dict(self._agents()), time.time()
        self._open_turns = {
            ref: at
            for ref, at in self._open_turns.items()
            if ref in agents
            or not (ref in self._with_agents or now > at + _OPEN_WITHOUT_AN_AGENT_FOR)
        }
        self._with_agents = agents.keys()
        found = dict.fromkeys(self._open_turns, True)
        for ref, claim in agents.items():
            # An agent says that it is idle a moment after its turn's last batch.
            is_current = (claim.since or now) > self._progress.get(ref, _Progress()).closed_at
            found[ref] = claim.status != "idle" and (is_current or ref in self._open_turns)
        return found

    def _agents(self) -> Iterator[tuple[SessionRef, WriterClaim]]:
        table, known = self._processes, self._is_child
        table.refresh()
        self._is_child = {
            agent: known[agent] if agent in known else self._descends(agent)
            for agent in table.agents
        }
        children = [agent for agent, is_child in self._is_child.items() if is_child]
        view = HomeProcesses(table, children)
        for harness, home in {(agent.harness, agent.home) for agent in children}:
            if harness and home and HARNESSES[harness].layout.STORE_PROJECT is None:
                for claim in HARNESSES[harness].liveness.claims(home, view):
                    if claim.process in children:
                        yield SessionRef(harness, claim.session_id), claim

    def _descends(self, agent: SystemProcess) -> bool:
        process: SystemProcess | None = agent
        while process and process.parent and process.parent != os.getpid():
            process = self._processes.get(process.parent)
        return bool(process and process.parent)

    def _with_backlogs(self, backlog: list[StreamBacklog]) -> dict[SessionRef, GuardedSession]:
        """A queue is read again only when it has changed. Subagents' go with their turns."""
        known, self._backlogs, sessions = self._backlogs, {}, {}
        for queued in backlog:
            version = (queued.queue.folder, queued.entries, queued.last)
            session = self._backlogs[version] = known.get(version) or _describe(queued)
            sessions[session.ref] = replace(session, error=queued.error and redact(queued.error))
        return sessions


def _waiting(spools: Collection[Spool]) -> list[StreamBacklog]:
    queues = [queue for spool in spools for queue in spool.queues()]
    return [queued for queued in waiting(queues) if not queued.key.subpath]


def _describe(queued: StreamBacklog) -> GuardedSession:
    ref, queue = ref_of(queued.key), queued.queue
    batches = filter(None, map(queue.read, queue.batches()))
    entries = [entry for batch in batches for entry in batch.entries]
    ledger, first = read_entries(ref, entries).added, first_link(entries)
    after = parent_of(first) if first else None
    answers = {event.name: event.position for event in ledger.chain if event.kind == "answer"}
    return GuardedSession(
        harness=ref.harness,
        id=ref.id,
        after=after,
        backlog=len(ledger.ids),
        answers=tuple(ledger.ids[position] for position in answers.values()),
        was_stored=after is not None,
    )
