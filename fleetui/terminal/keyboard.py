"""One sender's turn at an agent's terminal, whether a keeper or tmux has it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.screens import AgentView, InputHabits
from fleetui.model import reasons
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session
from fleetui.observe.live.processes import SystemProcess, find_process
from fleetui.state.context import Context
from fleetui.state.locks import Lock, take_lock
from fleetui.state.runs import Run, Runs
from fleetui.terminal.connection import Target, connect, no_keeper, ref_of, run_of
from fleetui.terminal.keys import key_bytes
from fleetui.terminal.protocol import ScreenState
from fleetui.terminal.views import view_of
from fleetui.terminal.writers import certain_writer, front_of, moved_on, writers_now

PATIENCE = 15.0
"""Seconds that an agent is given to show what was typed. Only a failure takes that long."""
_POLL = 0.03
_AFTER_ESCAPE = 0.15
_LONGEST_TURN = 60.0


class AgentEnded(FleetuiError):
    """The agent exited while it was being typed to."""

    def __init__(self) -> None:
        super().__init__("the agent has ended")


class TerminalLine(Protocol):
    """The way to a terminal."""

    def screen_state(self) -> ScreenState | None:
        """None once the terminal has gone."""

    def type(self, keys: bytes) -> None: ...

    def paste(self, text: bytes) -> None: ...


class Keyboard:
    """Types in a terminal, and reads what its screen then means."""

    def __init__(
        self, line: TerminalLine, harness: str, process: SystemProcess | None, run: Run | None
    ) -> None:
        self.harness = HARNESSES[harness]
        self.may_be_a_service = bool(run and (not run.launch or run.launch.by_service))
        """If so, it may not draw the harness's screens."""
        self._line, self._process = line, process
        self.state = self._read()
        """As of the last look."""

    @property
    def habits(self) -> InputHabits:
        return self.harness.screens.HABITS

    def _read(self) -> ScreenState:
        """In tmux, an agent that has left its screen behind has also left a shell to type in."""
        state, process = self._line.screen_state(), self._process
        if state is None or (process and not process.is_alive()):
            raise AgentEnded
        if process and process.is_suspended():
            raise Refused(f"it is {reasons.SUSPENDED}")
        return state

    def look(self) -> AgentView:
        self.state = self._read()
        return view_of(self.harness.name, self.state.screen)

    def wait(
        self, wanted: Callable[[AgentView], object], steady: float = 0, patience: float = 0
    ) -> AgentView | None:
        """The view, once it has been as wanted for `steady` seconds. None if it never is."""
        deadline, since = time.monotonic() + (patience or PATIENCE), None
        while True:
            asked_at = time.monotonic()
            if wanted(view := self.look()):
                since = since or time.monotonic()
                if not steady or asked_at >= since + steady:
                    return view
            elif asked_at > deadline:
                return None
            else:
                since = None
            time.sleep(_POLL)

    def type(self, keys: bytes) -> None:
        self._line.type(keys)

    def paste(self, text: str) -> None:
        self._line.paste(text.encode(errors="replace"))

    def press(self, *names: str, gap: float = 0) -> None:
        for key in [key_bytes(name, self.state.application_arrows) for name in names]:
            self.type(key)
            # Escape and a letter together would be Alt and that letter.
            time.sleep(max(gap, _AFTER_ESCAPE) if key == b"\x1b" else gap)


@contextmanager
def keyboard_of(context: Context, target: Target, command: str) -> Iterator[Keyboard]:
    """Senders on this host take turns, so that no two texts meet in the input box."""
    run = run_of(context, target)
    with context.action(command, ref_of(target, run)), ExitStack() as stack:
        line: TerminalLine | None = None
        if run and (connection := connect(context, run)):
            line, harness, terminal = stack.enter_context(connection), run.harness, run.id
        elif run is None and isinstance(target, Session):
            from fleetui.terminal.tmux import find_pane

            line, harness, terminal = find_pane(target), target.harness, target.tty or ""
            terminal = target.id if target.in_background else terminal
        is_unwatched = line is None and isinstance(target, Session) and target.in_background
        if line is None and not is_unwatched:
            raise no_keeper(target, run)
        stack.enter_context(_take_turn(context, terminal))
        # Only now: the sender before this one may have typed `/clear`.
        process = _agent_showing(context, target, run)
        if line is None:
            from fleetui.terminal.viewer import viewer_of

            assert isinstance(target, Session)
            line = stack.enter_context(viewer_of(context, target))
        yield Keyboard(line, harness, process, run)


def _agent_showing(context: Context, target: Target, run: Run | None) -> SystemProcess | None:
    """Refuses if the terminal has gone on to another session than the one that was meant."""
    if run:
        front = (Runs(context.database).get(run.id) or run).ref
        if isinstance(target, Session) and front not in (None, target.ref):
            raise moved_on(run.pid, front)
        return find_process(run.pid, run.pid_started)
    assert isinstance(target, Session)
    writers = writers_now(context)
    writer = certain_writer(writers, target.ref)
    if writer is None or writer.is_left or writer.pid != target.pid:
        raise moved_on(target.pid, front_of(writers, target.pid))
    if (process := find_process(writer.pid, writer.started)) is None:
        raise AgentEnded
    return process


def _take_turn(context: Context, terminal: str) -> Lock:
    deadline = time.monotonic() + _LONGEST_TURN
    while not (lock := take_lock(context, ("typing", terminal))):
        if time.monotonic() > deadline:
            raise Refused(f"another fleetui has been typing to it for {_LONGEST_TURN:.0f} s")
        time.sleep(_POLL)
    return lock
