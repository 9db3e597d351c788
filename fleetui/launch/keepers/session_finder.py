"""Which session a run's harness has open now, by the harness's own claims."""

from collections.abc import Iterator
from contextlib import suppress

import psutil

from fleetui.harnesses import HARNESSES
from fleetui.observe.live.processes import HomeProcesses, ProcessTable, SystemProcess, find_process
from fleetui.state.runs import Run


class SessionFinder:
    """Only the run's own processes count, so runs that start together are never confused."""

    def __init__(self, run: Run, pid: int) -> None:
        self._liveness = HARNESSES[run.harness].liveness
        self._home, self._pid, self._session = run.home, pid, run.session
        self._writer: tuple[SystemProcess, str] | None = None
        """The process that was found to have the session, and its home."""

    def current(self) -> str | None:
        """None while no session is open. The answer then stays with the process that opens one."""
        for process, home in [self._writer] if self._writer else self._candidates():
            if claimed := self._claimed_by(process, home):
                self._writer = process, home
                front = self._liveness.foreground(home, process) if len(claimed) > 1 else None
                if front in claimed:
                    self._session = front
                elif self._session not in claimed:
                    self._session = min(claimed)
                return self._session
        return None

    def _candidates(self) -> Iterator[tuple[SystemProcess, str]]:
        """The harness may be behind a wrapper or a service, which may give it another home."""
        if root := find_process(self._pid):
            yield root, self._home
        with suppress(psutil.Error):
            for child in psutil.Process(self._pid).children(recursive=True):
                if process := find_process(child.pid):
                    yield process, process.home or self._home

    def _claimed_by(self, process: SystemProcess, home: str) -> set[str]:
        process.forget_open_files()
        claims = self._liveness.claims(home, HomeProcesses(ProcessTable(), [process]))
        own = (claim for claim in claims if claim.process and claim.process.pid == process.pid)
        return {claim.session_id for claim in own if not claim.loading}
