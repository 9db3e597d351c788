"""Which session a run's harness has open now."""

import os
from contextlib import suppress

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.liveness import Claim
from fleetui.observe.processes import HomeProcesses, ProcessTable
from fleetui.state.runs import Run


class SessionFinder:
    def __init__(self, run: Run, pid: int) -> None:
        self._liveness = HARNESSES[run.harness].liveness
        self._home, self._pid, self._session = run.home, pid, run.session

    def claims(self) -> list[Claim]:
        table = ProcessTable()
        root = table.get(self._pid)
        view = HomeProcesses(table, [root] if root else [])
        found = []
        for claim in self._liveness.claims(self._home, view):
            with suppress(OSError):
                if claim.process and os.getsid(claim.process.pid) == self._pid:
                    found.append(claim)
        return found

    def current(self) -> str | None:
        ids = [claim.session_id for claim in self.claims()]
        if ids and self._session not in ids:
            self._session = ids[0]
        return self._session if ids else None
