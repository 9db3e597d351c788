"""Driving the dashboard by its keys, and reading its screen."""

import asyncio
import time
from contextlib import asynccontextmanager

from rich.cells import cell_len
from textual.binding import Binding
from textual.events import Key
from textual.notifications import Notify
from textual.strip import Strip

from fleetui.actions.operators import Operators
from fleetui.engine.view import watch
from fleetui.tui.app import Dashboard
from fleetui.tui.update_queue import UpdateQueue

_HOPS = 3
"""A key goes to a widget, bubbles up to the app, and its action posts a message in turn."""


@asynccontextmanager
async def seated(engine, updates, operators, size, label=""):
    """Once the first read is on the screen. The engine is stopped at the end."""
    notifications = []

    def record(message):
        if isinstance(message, Notify):
            notifications.append(f"{message.notification.title}\n{message.notification.message}")

    try:
        app = Dashboard(updates, operators, label)
        async with app.run_test(size=size, notifications=True, message_hook=record) as pilot:
            seat = Seat(pilot, notifications)
            await seat.until(
                lambda: seat.board.health.store_answered and not seat.board.health.progress
            )
            await seat.settle()
            yield seat
    finally:
        engine.stop()
        engine.finished.result()


def dashboard(context, size=(120, 40), label=""):
    """The real thing, with nothing scripted."""
    updates = UpdateQueue()
    engine = watch(context, updates.put)
    return seated(engine, updates, Operators(context, engine), size, label)


class Seat:
    """A person at the dashboard."""

    def __init__(self, pilot, notifications):
        self._notifications = notifications
        self.pilot, self.app, self.board = pilot, pilot.app, pilot.app.board

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips())

    def strips(self):
        """The screen's lines, with whatever shows through a dialog.

        Textual's only public way to these is an SVG. test_textual.py checks the private one.
        """
        screen = self.app.screen
        with self.app._context():
            update = screen._compositor.render_update(True, self.app._background_screens)
        return [Strip.join(line) for line in update.strips]

    async def press(self, *keys):
        """The pilot's own waits for the process to go idle, which takes long beside an engine."""
        for key in keys:
            self.type_ahead(key)
            for _ in range(_HOPS):
                await self.pilot.pause(0)

    def type_ahead(self, *keys):
        for key in keys:
            [binding] = Binding.make_bindings([({",": "comma", " ": "space"}.get(key, key), "")])
            self.app.post_message(Key(binding.key, key if len(key) == 1 else None))

    async def settle(self):
        """Wait until nothing is about to move.

        Textual lays the screen out a few messages after a change, so until then `text` has new
        contents in old places.
        """
        before = None
        while (regions := self._regions()) != before:
            before = regions
            for _ in range(_HOPS):
                await self.pilot.pause(0)

    def _regions(self):
        return [widget.region for widget in self.app.screen.walk_children()]

    async def click(self, phrase, column=None, times=1):
        """Click the first place that shows this, or that column of its line."""
        await self.sees(phrase)
        await self.settle()
        y, line = next(pair for pair in enumerate(self.text.splitlines()) if phrase in pair[1])
        x = cell_len(line[: line.index(phrase)]) if column is None else column
        await self.pilot.click(offset=(x, y), times=times)

    async def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"timed out with this on screen:\n{self.text}"
            await asyncio.sleep(0.02)
        return value

    async def sees(self, *phrases):
        await self.until(lambda: all(phrase in self.text for phrase in phrases))

    async def is_told(self, *phrases):
        """Wait for a notification. It may have come and gone while the test waited for more."""

        def has_them_all(text):
            return all(phrase in text for phrase in phrases)

        await self.until(lambda: any(map(has_them_all, self._notifications)))
        self._notifications.clear()

    async def go_to(self, name):
        """Walk down the list to the session with this ticket, title or id."""
        await self.press("g")
        for _ in range(self.board.listing.page.length):
            session = self.board.selected
            if name in (session.ticket, session.title, session.id):
                return session
            await self.press("j")
        raise AssertionError(f"{name} is not listed:\n{self.text}")

    async def row(self, condition):
        """Wait for a session of which this holds."""
        sessions = self.board.listing.sessions
        return await self.until(lambda: next(filter(condition, sessions.values()), None))
