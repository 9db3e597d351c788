"""Noticing writes to the files that agents hold open, where the system reports none."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from fleetui import system
from fleetui.observe.cursor import FileVersion, version_of
from fleetui.observe.live.processes import ProcessTable
from fleetui.worker import Worker

_EVERY = 0.4


class OpenFileWatch:
    """Asks the agents, or else `writers`, what they have open. On Linux it does nothing."""

    def __init__(
        self, on_paths: Callable[[set[str]], None], writers: Iterable[int] | None = None
    ) -> None:
        self._on_paths, self._writers = on_paths, writers
        self._processes = ProcessTable()
        self._folders: tuple[str, ...] = ()
        self._versions: dict[str, FileVersion] = {}
        self._worker = Worker("watching open files", self._look)

    def aim(self, folders: Iterable[str]) -> None:
        self._folders = tuple(f"{folder}/" for folder in folders)
        if self._folders and not (system.reports_open_files() or self._worker.is_running):
            self._worker.start()

    def close(self) -> None:
        self._worker.stop()
        self._worker.join()

    def _look(self) -> float:
        before, self._versions = self._versions, {}
        for pid in self._writers or self._agents():
            # It has ended or is another user's, or the file has gone. RuntimeError is psutil's
            # word for a failed call on macOS.
            with suppress(psutil.Error, OSError, RuntimeError):
                for file in psutil.Process(pid).open_files():
                    if file.path.startswith(self._folders):
                        self._versions[file.path] = version_of(os.stat(file.path))
        if changed := {path for path, _ in self._versions.items() - before.items()}:
            self._on_paths(changed)
        return _EVERY

    def _agents(self) -> list[int]:
        self._processes.refresh(only=())
        return [agent.pid for agent in self._processes.agents]
