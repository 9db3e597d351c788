"""Driving the dashboard by its keys, and reading its screen."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual.events import Key
from textual.keys import _character_to_key
from textual.strip import Strip

from fleetui.actions.by_host import Operators
from fleetui.engine.view import watch
from fleetui.tui.app import Dashboard
from fleetui.tui.feed import Feed

_HOPS = 3
"""A key goes to a widget, bubbles up to the app, and its action posts a message in turn."""


@asynccontextmanager
async def seated(feed, operators, size, label=""):
    """Once the first read is on the screen. The engine is stopped at the end."""
    try:
        async with Dashboard(feed, operators, label).run_test(
            size=size, notifications=True
        ) as pilot:
            seat = Seat(pilot)
            await seat.until(
                lambda: seat.board.health.store_answered and not seat.board.health.progress
            )
            yield seat
    finally:
        operators.engine.stop()
        operators.engine.finished.result()


def dashboard(context, size=(120, 40), label=""):
    """The real thing, with nothing scripted."""
    feed = Feed()
    return seated(feed, Operators(context, watch(context, feed.put)), size, label)


class Seat:
    """A person at the dashboard."""

    def __init__(self, pilot):
        self.pilot, self.app, self.board = pilot, pilot.app, pilot.app.board

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips())

    def strips(self):
        """The screen's lines, with whatever shows through a dialog."""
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
            is_character = len(key) == 1
            name = _character_to_key(key) if is_character else key
            self.app.post_message(Key(name.replace(" ", "space"), key if is_character else None))

    async def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"timed out with this on screen:\n{self.text}"
            await asyncio.sleep(0.02)
        return value

    async def sees(self, *phrases):
        await self.until(lambda: all(phrase in self.text for phrase in phrases))

    async def go_to(self, name):
        """Walk down the list to the session with this ticket, title or id."""
        await self.press("g")
        for _ in self.board.roster.lines:
            session = self.board.selected
            if name in (session.ticket, session.title, session.id):
                return session
            await self.press("j")
        raise AssertionError(f"{name} is not listed:\n{self.text}")

    async def row(self, condition):
        """Wait for a session of which this holds."""
        sessions = self.board.roster.sessions
        return await self.until(lambda: next(filter(condition, sessions.values()), None))
