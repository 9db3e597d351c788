"""The process table. A process is asked costly questions only once it looks like an agent."""

import os
import pwd
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

import psutil

from fleetui import system
from fleetui.harnesses import HARNESSES
from fleetui.observe.live.containers import files_open_for_writing, reach, root_of

T = TypeVar("T")
_MAY_STILL_EXEC = 3
"""Seconds for which a new process is looked at again: a wrapper may turn into an agent."""


class SystemProcess:
    """One process, which is a pid and a start time: pids are reused."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = psutil.Process(pid)
        self.argv: Sequence[str] = self._ask(self._process.cmdline) or ()
        self._variables: dict[str, str] | None = None
        self._home: str | None = None
        self._ports: frozenset[int] = frozenset()

    def _ask(self, question: Callable[[], T]) -> T | None:
        try:
            return question()
        except (psutil.Error, OSError, RuntimeError):  # The last when a call fails on macOS.
            return None

    @cached_property
    def started(self) -> float:
        return self._ask(self._process.create_time) or 0

    @cached_property
    def harness(self) -> str | None:
        agents = (
            name for name, harness in HARNESSES.items() if harness.liveness.is_agent(self.argv)
        )
        return next(agents, None) if self.argv else None

    @cached_property
    def uid(self) -> int | None:
        uids = self._ask(self._process.uids)
        return uids.effective if uids else None

    @property
    def variables(self) -> dict[str, str] | None:
        """Those that say where its home is, or None if its environment cannot be read.

        The rest holds its keys, and is not kept.
        """
        # One that is in the middle of an exec has none for a moment, so a failure is not kept.
        if self._variables is None and (environment := self._ask(self._process.environ)):
            own = [HARNESSES[self.harness].layout.HOME_VARIABLE] if self.harness else []
            names = ("HOME", "TMPDIR", *own)
            self._variables = {name: environment[name] for name in names if environment.get(name)}
        return self._variables

    @cached_property
    def _root(self) -> str:
        return (system.has_containers() and self._ask(lambda: root_of(self._process))) or ""

    @property
    def home(self) -> str | None:
        """Its harness's home, by a path that leads there from here."""
        if self._home is None and self.harness and (variables := self.variables) is not None:
            layout = HARNESSES[self.harness].layout
            user_home = variables.get("HOME") or self.account_home
            named = variables.get(layout.HOME_VARIABLE) or f"{user_home}/{layout.HOME_FOLDER}"
            if not os.path.isabs(named):
                named = os.path.join(self.cwd or "/", named)
            self._home = reach(self._root, named)
        return self._home

    @property
    def account_home(self) -> str:
        """The home folder that the system has for its user."""
        with suppress(KeyError):
            return pwd.getpwuid(self.uid).pw_dir if self.uid is not None else "/"
        return "/"

    def environment(self) -> dict[str, str]:
        """It holds keys, so it is read afresh and never kept."""
        return self._ask(self._process.environ) or {}

    @cached_property
    def is_interactive(self) -> bool:
        """A headless child has its parent's `$TMUX_PANE`, and on macOS its terminal too."""
        # A helper is given a session only as the viewer that shows it, such as `claude attach`.
        return bool(self.harness and HARNESSES[self.harness].liveness.role(self.argv) != "headless")

    @cached_property
    def tmux_pane(self) -> str | None:
        """Only our own agents' panes can be attached to."""
        is_ours = self.tty and self.uid == os.geteuid()
        return self.environment().get("TMUX_PANE") if is_ours and self.is_interactive else None

    @cached_property
    def program(self) -> str | None:
        return self._ask(self._process.exe)

    @property
    def listening_ports(self) -> frozenset[int]:
        if not self._ports:  # One that is starting has none yet.
            sockets = self._ask(partial(self._process.net_connections, "tcp")) or ()
            listening = (it.laddr for it in sockets if it.status == psutil.CONN_LISTEN)
            self._ports = frozenset(address.port for address in listening if address)
        return self._ports

    def ancestors(self) -> "Iterator[SystemProcess]":
        process = self
        while process.parent and (parent := find_process(process.parent)):
            yield (process := parent)

    @cached_property
    def start_ticks(self) -> int:
        """Not from `started`: the boot time in that moves whenever the clock is set."""
        ticks = system.start_ticks(self.pid)
        return -1 if ticks is None else ticks

    @cached_property
    def cwd(self) -> str | None:
        return self._ask(self._process.cwd)

    @cached_property
    def tty(self) -> str | None:
        return system.terminal_of(self.pid, self.started)

    @cached_property
    def parent(self) -> int | None:
        return self._ask(self._process.ppid)

    @cached_property
    def open_files(self) -> Sequence[str]:
        if self._root:
            return self._ask(lambda: files_open_for_writing(self.pid, self._root)) or ()
        files = self._ask(self._process.open_files) or ()
        return [file.path for file in files if getattr(file, "mode", "w") != "r"]

    def forget_open_files(self) -> None:
        self.__dict__.pop("open_files", None)

    def has_changed_program(self) -> bool:
        return (self._ask(self._process.cmdline) or self.argv) != self.argv

    def started_at(self, when: float | None) -> bool:
        # A start time is counted from boot, which moves a little when the clock is set.
        return when is None or abs(self.started - when) < 2

    def is_suspended(self) -> bool:
        return self._ask(self._process.status) == psutil.STATUS_STOPPED

    def is_alive(self) -> bool:
        status = self._ask(self._process.status)
        return status not in (None, psutil.STATUS_ZOMBIE) and self._process.is_running()


def find_process(pid: int | None, started: float | None = None) -> SystemProcess | None:
    """The live process with this pid and, if one is given, this start time."""
    with suppress(psutil.Error, OSError, ValueError, OverflowError):  # Gone, or not a pid.
        process = SystemProcess(pid) if pid else None
        if process and process.started_at(started) and process.is_alive():
            return process
    return None


class ProcessTable:
    """This host's processes, and which of them are agents."""

    def __init__(self) -> None:
        self._known: dict[int, SystemProcess] = {}
        self._seen_alive: set[SystemProcess] = set()
        self._locks: dict[int, int] | None = None
        self.agents: list[SystemProcess] = []
        self._last_pid: str | None = None
        self._last_start = 0.0

    def refresh(self, only: Container[str] | None = None) -> bool:
        """Follow processes that began or ended, and say whether an agent is among them.

        With `only`, those that are still listed are taken to be alive, and only the agents of
        these harnesses to have opened or closed a file.
        """
        self._locks = None
        if only is None:
            self._seen_alive.clear()
        for agent in self.agents:
            if only is None or agent.harness in only:
                agent.forget_open_files()
        now, known = time.time(), {}
        for pid in psutil.pids():
            process = self._known.get(pid)
            if process is None or (not process.harness and now - process.started < _MAY_STILL_EXEC):
                try:
                    process = SystemProcess(pid)
                except (psutil.Error, OSError):
                    continue
            known[pid] = process
        before, self._known = self.agents, known
        self.agents = [process for process in known.values() if process.harness]
        return self.agents != before

    def may_have_grown(self) -> bool:
        """Whether any process has started lately. It costs far less than a `refresh`."""
        before, self._last_pid = self._last_pid, system.last_pid()
        if self._last_pid is None or self._last_pid != before:
            self._last_start = time.monotonic()
        return time.monotonic() < self._last_start + _MAY_STILL_EXEC

    def review_programs(self) -> None:
        """Have `refresh` look again at any that may have turned into an agent late.

        A container's entrypoint may work for a minute before it execs the CLI.
        """
        self._known = {
            pid: process
            for pid, process in self._known.items()
            if process.harness or not process.has_changed_program()
        }

    def has(self, process: SystemProcess) -> bool:
        return self._known.get(process.pid) is process

    def get(self, pid: int) -> SystemProcess | None:
        process = self._known.get(pid)
        if process in self._seen_alive:
            return process
        if process is None or not process.is_alive():
            self._known.pop(pid, None)
            process = find_process(pid)
        if process:
            self._known[pid] = process
            self._seen_alive.add(process)
        return process

    def lock_holder(self, path: str) -> SystemProcess | None:
        if self._locks is None:
            self._locks = system.lock_holders()
        if self._locks is None:
            return next((process for process in self.agents if path in process.open_files), None)
        with suppress(OSError, KeyError):  # There is no such file, or nobody has locked it.
            return self.get(self._locks[os.stat(path).st_ino])
        return None


class HomeProcesses:
    """The process table as one harness's `liveness` facet sees it for one home."""

    def __init__(self, table: ProcessTable, agents: Sequence[SystemProcess]) -> None:
        self.agents = agents
        self.get = table.get
        self.lock_holder = table.lock_holder

    def in_namespace(self, namespace: str) -> bool:
        return namespace == system.pid_namespace()
