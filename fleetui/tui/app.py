"""The Textual application: its theme, its keys, and the one place where actions are run."""

import asyncio
import os
import signal
import traceback
from collections.abc import Awaitable, Sequence
from importlib import import_module
from inspect import isawaitable
from pathlib import Path
from typing import TypeVar

from rich.text import Text
from textual import events
from textual.app import App
from textual.notifications import SeverityLevel
from textual.screen import Screen

from fleetui.actions.operators import Operators
from fleetui.model.errors import FAILURES, Refused, UsageError, explain
from fleetui.model.text import one_line, printable, redact
from fleetui.model.update import Alert
from fleetui.observe.folder_watch import FolderWatch
from fleetui.tui.actions import IN_TRANSCRIPT, label
from fleetui.tui.board import Board
from fleetui.tui.styling import sentence
from fleetui.tui.themes import load_theme, theme_files, user_folder
from fleetui.tui.update_queue import UpdateQueue

T = TypeVar("T")


class Dashboard(App[None], inherit_bindings=False):
    """Turns keys into actions, and shows dialogs and notifications over the `Board`."""

    CSS_PATH = "app.tcss"
    TITLE = "fleetui"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, updates: UpdateQueue, operators: Operators, label: str = "") -> None:
        super().__init__(ansi_color=bool(os.environ.get("NO_COLOR")) or None)
        self.animation_level = "none"
        self.ansi_theme_light = self.ansi_theme_dark  # Only agents' screens use the palette.
        self.board = Board(updates, operators, label)
        self.opening: Awaitable[None] | None = None
        """What the last key opened. The next key waits for it, so that typing ahead is safe."""
        self._asking = asyncio.Lock()
        self.register_theme(theme := load_theme(operators.context.settings.theme))
        self.theme = theme.name
        self._theme_watch = FolderWatch(self._on_theme_saved, recursive=False)

    def get_default_screen(self) -> Board:
        return self.board

    def on_mount(self) -> None:
        self.call_after_refresh(self._watch_theme_file)
        if not self.is_headless:
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, self.exit)

    def on_unmount(self) -> None:
        self._theme_watch.close()

    def _fatal_error(self) -> None:
        """Replaces Textual's private report, which shows local variables and so passwords."""
        self.panic(Text(redact(printable(traceback.format_exc()))))

    def use_theme(self, name: str) -> None:
        """A bad theme is reported, and the last good one stays."""
        try:
            theme = load_theme(name)
        except UsageError as error:
            self.tell(str(error), "Theme not loaded", "error")
            return
        if theme != self.current_theme:
            self.register_theme(theme)
            self.theme = name
            self.mutate_reactive(App.theme)
        self._watch_theme_file()

    def _on_theme_saved(self, paths: set[str]) -> None:
        self.call_later(lambda: self.use_theme(self.theme))

    def _watch_theme_file(self) -> None:
        target = theme_files().get(self.theme, Path())
        linked = [target.resolve().parent] if target.is_symlink() else []
        self._theme_watch.aim(map(str, (user_folder(), *linked)))

    def tell(self, message: str, title: str = "", severity: SeverityLevel = "information") -> None:
        """It takes the place of the last one, since a pile of them would hide the pane."""
        self.clear_notifications()
        seconds = 3 if severity == "information" else 8
        message, title = printable(message), one_line(title)
        self.notify(message, title=title, severity=severity, timeout=seconds, markup=False)

    def alert(self, alerts: Sequence[Alert]) -> None:
        """Ring the bell, and have the terminal raise a desktop notification (OSC 9)."""
        self.bell()
        more = f", and {len(alerts) - 1} more" if len(alerts) > 1 else ""
        if self._driver:  # Textual has no public way to write an escape sequence.
            self._driver.write(f"\x1b]9;fleetui: {one_line(alerts[0].summary)}{more}\x1b\\")

    async def ask(self, dialog: Screen[T | None]) -> T | None:
        """Dialogs open one at a time, so that a slow one cannot take keys meant for another."""
        async with self._asking:
            answer: asyncio.Future[T | None] = asyncio.Future()
            self.opening = self.push_screen(dialog, answer.set_result)
            return await asyncio.shield(answer)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            if opening := self.opening:
                self.opening = None
                await opening
            if not self.screen_stack:  # It was typed ahead, and the dashboard has closed since.
                return
            if self.board.is_active and (name := self.board.action_for(event)):
                await self.action_do(name)
                return
        await super().on_event(event)

    async def action_do(self, name: str) -> None:
        if reason := self.board.why_not(name):
            self._tell_why_not(name, reason)
            return
        action = self.board.keymap.actions[name]
        if action.in_pane and (pane := self.board.open_pane) and name not in IN_TRANSCRIPT:
            await pane.run_action(action.in_pane)
            return
        target, *arguments = action.handler.split()
        module, function = target.split(":")
        handler = getattr(import_module(f"fleetui.tui.flows.{module}"), function)
        if isawaitable(flow := handler(self.board, *arguments)):
            self.run_worker(self._run_flow(name, flow), group="actions")
            await asyncio.sleep(0)  # It gets as far as opening its dialog.

    def _tell_why_not(self, name: str, reason: str) -> None:
        self.tell(sentence(f"cannot {label(name)}: {reason}"), severity="warning")

    async def _run_flow(self, name: str, flow: Awaitable[None]) -> None:
        try:
            await flow
        except Refused as refusal:
            self._tell_why_not(name, explain(refusal))
        except FAILURES as error:
            self.tell(explain(error), f"Could not {label(name)}", "error")
