"""Which sessions have a live writer, from the harnesses' registries, runs and the process table."""

import os
import re
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import is_in_a_container
from fleetui.harnesses.layout import UUID
from fleetui.harnesses.liveness import DaemonHold, WriterClaim
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home, identity_of
from fleetui.observe.live.panes import PaneWatch
from fleetui.observe.live.processes import HomeProcesses, ProcessTable, SystemProcess
from fleetui.observe.paths import on_host
from fleetui.state.runs import Run

_SETTLING = 5
WriterStatus = Literal["working", "waiting", "idle", "starting", "unregistered"]
"""The last two have no claim on the session: they have yet to open it, or may have."""


class Writer(Struct, frozen=True):
    """A process that has a session open, or may have."""

    pid: int | None
    """Under a daemon, that of the terminal that shows the session, if one does."""
    started: float | None = None
    status: WriterStatus | None = None
    waiting_for: str | None = None
    doubt: str | None = None
    """Why it is not certain that this process is alive, or has this session."""
    cwd: str | None = None
    tty: str | None = None
    tmux_pane: str | None = None
    home: str | None = None
    """This and the rest are from its claim."""
    writing_since: float | None = None
    """When the process that writes it started, which a daemon did before its terminal."""
    daemon: DaemonHold | None = None
    is_left: bool = False
    is_exclusive: bool = False
    arguments: tuple[str, ...] | None = None


class Suspect(Struct, frozen=True):
    """An agent whose session is not known for sure. It may be writing any that is newer."""

    harness: str
    home: str | None
    cwd: str | None
    pid: int
    started: float
    takes_latest: bool = False
    """It was told to continue the latest session of its folder."""
    claimed: SessionRef | None = None
    claimed_at: float = 0


class Writers:
    """Matches agents' processes to the sessions that they have open."""

    def __init__(self, path_map: dict[str, str], process_table: ProcessTable | None = None) -> None:
        self.process_table = process_table or ProcessTable()
        self.by_session: dict[SessionRef, Writer] = {}
        self.suspects: list[Suspect] = []
        self.processes: list[SystemProcess] = []
        """The processes behind `by_session`."""
        self.home_of: dict[SystemProcess, str | None] = {}
        """For each agent of a user whose homes are read, its home, if that can be told."""
        self._path_map = path_map
        self._panes = PaneWatch()
        self._once_seen: dict[SessionRef, float] = {}
        """The date of the last claim on each session whose process could be seen."""

    def may_have_changed(self) -> bool:
        """Whether an agent has begun, ended or been held up, or is too new to have settled."""
        came_or_went = self.process_table.refresh(only=()) | self._panes.look()
        settling = any(
            time.time() - process.started < _SETTLING for process in self.process_table.agents
        )
        return came_or_went or settling or not all(map(self.process_table.has, self.processes))

    def refresh(self, homes: list[Home], runs: Iterable[Run]) -> set[SessionRef]:
        """Match processes to sessions again, and return the sessions whose writer differs."""
        before, self.by_session = self.by_session, {}
        self.suspects, self.processes = [], []
        homes = [home for home in homes if home.kind != "rescued"]
        watched = {home.path for home in homes}
        self.home_of = self._homes_of_agents(homes, watched)
        for home in homes:
            self._take_claims(home, watched)
        for run in runs:
            self._take_run(run)
        accounted = {pid for process in self.processes for pid in (process.pid, process.parent)}
        for process, its in self.home_of.items():
            if process.pid in accounted or its not in (None, *watched):
                continue
            is_a_helper = HARNESSES[process.harness or ""].liveness.role(process.argv) == "helper"
            if not is_a_helper and process.is_alive():
                self._take_unclaimed(process, its)
        self._take_panes()
        after = self.by_session
        return {ref for ref in before.keys() | after.keys() if before.get(ref) != after.get(ref)}

    def _take_panes(self) -> None:
        in_tmux = {
            ref: process
            for ref, writer in self.by_session.items()
            if writer.pid and writer.tmux_pane and not writer.is_left
            if (process := self.process_table.get(writer.pid))
        }
        self._panes.follow((process, ref.harness) for ref, process in in_tmux.items())
        for ref, process in in_tmux.items():
            if cause := self._panes.waiting_for.get(process.pid):
                held_up = replace(self.by_session[ref], status="waiting", waiting_for=cause)
                self.by_session[ref] = held_up

    def _homes_of_agents(
        self, homes: list[Home], watched: set[str]
    ) -> dict[SystemProcess, str | None]:
        """Other users' agents on a shared machine cannot be writing these homes' sessions."""
        users = {os.geteuid(), *(home.owner for home in homes if home.owner is not None)}
        if any(home.kind == "extra" and home.owner is None for home in homes):
            users.add(0)  # A container that runs as root may write to any folder that it is given.
        found = {
            process: process.home and on_host(process.home, self._path_map)
            for process in self.process_table.agents
            if process.uid in users
        }
        for process, its in found.items():
            # A volume is one folder under several paths.
            if its and its not in watched and is_in_a_container(its) and (same := identity_of(its)):
                found[process] = next((path for path in watched if identity_of(path) == same), its)
        return found

    def _take_claims(self, home: Home, watched: set[str]) -> None:
        # A container's process may know this home by a path that means nothing here.
        agents = [
            process
            for process in self.process_table.agents
            if process.harness == home.harness
            and ((its := self.home_of.get(process)) == home.path or its not in watched)
        ]
        view = HomeProcesses(self.process_table, agents)
        liveness = HARNESSES[home.harness].liveness
        for claim in liveness.in_detail(home.path, list(liveness.claims(home.path, view)), view):
            ref = SessionRef(home.harness, claim.session_id)
            if process := self.process_table.get(claim.process.pid) if claim.process else None:
                self._take_claim(ref, claim, process, home)
            elif claim.since is None or self._once_seen.get(ref) != claim.since:
                doubt = "its process is in another pid namespace, and cannot be seen from here"
                self.by_session.setdefault(ref, Writer(None, doubt=doubt))

    def _take_claim(
        self, ref: SessionRef, claim: WriterClaim, process: SystemProcess, home: Home
    ) -> None:
        if claim.is_left and ref in self.by_session:  # Another process has resumed it.
            return
        terminal = self.process_table.get(claim.terminal.pid) if claim.terminal else None
        self.processes.append(process)
        self._add(ref, terminal or process, claim.status, claim.waiting_for)
        writer, has_terminal = self.by_session[ref], terminal or not claim.daemon
        has_a_pane = has_terminal and (terminal or process).is_interactive
        self.by_session[ref] = replace(
            writer,
            doubt=claim.doubt,
            cwd=writer.cwd if has_terminal else None,
            tty=writer.tty if has_terminal else None,
            tmux_pane=claim.tmux_pane or writer.tmux_pane if has_a_pane else None,
            writing_since=process.started,
            home=home.path,
            daemon=claim.daemon,
            is_left=claim.is_left,
            is_exclusive=claim.is_exclusive,
            arguments=claim.arguments,
        )
        if claim.since is not None:
            self._once_seen[ref] = claim.since
            self.suspects.append(self._suspect(process, home.path, ref, claim.since))

    def _take_run(self, run: Run) -> None:
        process = self.process_table.get(run.pid) if run.pid and run.ended_at is None else None
        if process is None or not process.started_at(run.pid_started) or not (ref := run.row_ref):
            return
        claimed = self.by_session.get(ref)
        if run.attention:
            self._add(ref, process, "waiting", run.attention)
        elif claimed is None or (claimed.is_left and not run.opened):
            self._add(ref, process, None if run.opened else "starting")

    def _take_unclaimed(self, process: SystemProcess, home: str | None) -> None:
        assert process.harness is not None
        liveness = HARNESSES[process.harness].liveness
        # An id counts as a whole argument or a file's name, not within a prompt.
        pattern = rf"(?:--[\w-]+=|/.*/)?({UUID})(?:\.jsonl)?"
        named = [found[1] for word in process.argv if (found := re.fullmatch(pattern, word))]
        if named and home and liveness.FORK_FLAGS.isdisjoint(process.argv):
            ref = SessionRef(process.harness, named[0])
            if ref not in self.by_session and process.tty:
                from fleetui.observe.live.launches import asks_for_trust

                is_unsure = liveness.MAY_GO_UNREGISTERED and not asks_for_trust(process, home)
                self._add(ref, process, "unregistered" if is_unsure else "starting")
            elif ref not in self.by_session:
                self._add(ref, process)
        self.suspects.append(self._suspect(process, home))

    def _suspect(
        self,
        process: SystemProcess,
        home: str | None,
        claimed: SessionRef | None = None,
        at: float = 0,
    ) -> Suspect:
        harness = claimed.harness if claimed else process.harness or ""
        flags = HARNESSES[harness].liveness.CONTINUE_FLAGS
        takes_latest = claimed is None and not flags.isdisjoint(process.argv)
        cwd = self._cwd_of(process)
        return Suspect(harness, home, cwd, process.pid, process.started, takes_latest, claimed, at)

    def _cwd_of(self, process: SystemProcess) -> str | None:
        return on_host(process.cwd, self._path_map) if process.cwd else None

    def _add(
        self,
        ref: SessionRef,
        process: SystemProcess,
        status: WriterStatus | None = None,
        waiting_for: str | None = None,
    ) -> None:
        self.processes.append(process)
        self.by_session[ref] = Writer(
            process.pid,
            process.started,
            status,
            waiting_for,
            cwd=self._cwd_of(process),
            tty=process.tty,
            tmux_pane=process.tmux_pane,
        )
