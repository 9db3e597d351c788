"""Keeping track of the agents that people start themselves, so that they can be recovered."""

import os
import time
from collections.abc import Mapping

import psutil
from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import is_in_a_container
from fleetui.model.session import SessionRef
from fleetui.observe.live.processes import SystemProcess, find_process
from fleetui.observe.live.shells import is_at_a_prompt
from fleetui.observe.live.writers import Writer
from fleetui.state.database import Database
from fleetui.state.runs import KEPT_FOR, LaunchRecords
from fleetui.state.sightings import ProcessId, Sighting, SightingEnd, Sightings

_SHUTDOWN_TAKES = 5.0
"""A shutdown may end an agent this long before its tmux."""
_KEEPER = "fleetui.launch"


class HandStarted:
    """Records each such agent when it is first seen, and how it ended when it is missed."""

    def __init__(self, database: Database) -> None:
        self._database, self._sightings = database, Sightings(database)
        self._seen: set[tuple[SessionRef, int | None, float | None]] = set()
        self._missed_at: dict[SessionRef, float] = {}

    def take(
        self, writers: Mapping[SessionRef, Writer], known: Mapping[SessionRef, Sighting]
    ) -> bool:
        """Returns whether any record has changed."""
        present = {
            (ref, it.pid, it.started): it
            for ref, it in writers.items()
            if it.home and not it.is_left
        }
        has_changed, now = False, time.monotonic()
        for (ref, _, _), writer in ((key, present[key]) for key in present.keys() - self._seen):
            has_changed |= self._record(ref, writer)
        missed_at = self._missed_at | {ref: now for ref, _, _ in self._seen - present.keys()}
        self._seen = set(present)
        self._missed_at = {ref: at for ref, at in missed_at.items() if now < at + _SHUTDOWN_TAKES}
        here = {ref for ref, _, _ in present}
        for ref, sighting in known.items():
            if sighting.ended_at is None and ref not in here and ref.harness in HARNESSES:
                has_changed |= self._settle(sighting, writers.get(ref))
            elif sighting.ended_at and sighting.ended_at < time.time() - KEPT_FOR:
                has_changed |= self._replace(sighting, None)
        return has_changed

    def _record(self, ref: SessionRef, writer: Writer) -> bool:
        process, harness = find_process(writer.pid, writer.started), HARNESSES[ref.harness]
        if not (process and writer.home and harness.can_launch and is_a_persons(process, writer)):
            return False
        if (before := self._sightings.of(ref)) and _is_same(process, before.agent):
            return False
        line, tmux = [process], process.environment().get("TMUX", "").split(",")[-2:-1]
        for ancestor in process.ancestors():
            if any(word.startswith(_KEEPER) for word in ancestor.argv):
                return False
            line.append(ancestor)
            if [str(ancestor.pid)] == tmux:
                break
        is_in_tmux = [str(line[-1].pid)] == tmux and len(line) > 1
        sighting = Sighting(
            ref=ref,
            agent=_identity(process),
            home=writer.home,
            tmux=_identity(line[-1]) if is_in_tmux else None,
            pane=_identity(line[-2]) if is_in_tmux else None,
            ends_its_pane=is_in_tmux and not any(is_at_a_prompt(it.argv) for it in line[1:-1]),
            is_in_background=not writer.tty,
        )
        from fleetui.observe.live.launches import launch_of

        launch = launch_of(harness, process, writer.home, writer)
        with self._database.transaction():
            self._sightings.keep(ref, sighting)
            # A daemon's own command line says nothing of how a session was launched.
            if writer.tty or writer.arguments is not None:
                LaunchRecords(self._database).put("/".join(ref), launch)
        return True

    def _settle(self, sighting: Sighting, writer: Writer | None) -> bool:
        """`writer` is whatever still has its session open, though nobody is in it."""
        if find_process(*sighting.agent):
            # With no writer, this look may only be older than the record.
            return writer is not None and self._replace(sighting, None)
        ending = None if sighting.stopping or writer else _ending_of(sighting)
        may_be_a_shutdown = ending in (None, "killed_or_closed") and sighting.ref in self._missed_at
        if may_be_a_shutdown and not sighting.stopping:
            return False
        ended = ending and replace(sighting, ending=ending, ended_at=time.time())
        return self._replace(sighting, ended or None)

    def _replace(self, before: Sighting, after: Sighting | None) -> bool:
        with self._database.transaction():
            if self._sightings.of(before.ref) == before:
                self._sightings.keep(before.ref, after)
        return True


def is_a_persons(process: SystemProcess, writer: Writer) -> bool:
    """Not a service's or a script's, nor one that cannot be started again from here."""
    if process.uid != os.geteuid() or not writer.home or is_in_a_container(writer.home):
        return False
    if writer.daemon:
        return True
    role = process.harness and HARNESSES[process.harness].liveness.role(process.argv)
    return role == "interactive" and bool(writer.tty)


def _ending_of(sighting: Sighting) -> SightingEnd | None:
    """None if all the signs are that a person ended it."""
    (harness, session_id), agent = sighting.ref, sighting.agent
    was_killed = HARNESSES[harness].liveness.left_a_trace(sighting.home, session_id, agent.pid)
    has_rebooted = agent.started < psutil.boot_time()
    # A server ends with its last pane, so there its end may only follow from the agent's.
    says_something = has_rebooted or not sighting.ends_its_pane
    if sighting.tmux and says_something and not find_process(*sighting.tmux):
        return "interrupted" if was_killed else "vanished"
    if not was_killed:
        return None
    if has_rebooted or sighting.is_in_background:
        return "interrupted"
    if sighting.pane and find_process(*sighting.pane):
        return "crashed"
    # Closing a terminal kills some agents before they can tidy up.
    return "killed_or_closed" if sighting.ends_its_pane else None


def _identity(process: SystemProcess) -> ProcessId:
    return ProcessId(process.pid, process.started)


def _is_same(process: SystemProcess, known: ProcessId) -> bool:
    return process.pid == known.pid and process.started_at(known.started)
