"""A dashboard on a small fleet that is the same on every machine and every day.

The files, the store, the engine and its verdicts are real. What needs processes or other hosts
(states, terminals, launches) is scripted.
"""

import io
import os
from contextlib import asynccontextmanager

from msgspec.structs import replace

from fleetui.actions.local import LocalOperator
from fleetui.actions.operators import Operators
from fleetui.engine.loop import Engine
from fleetui.engine.router import UpdateRouter
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import EntryStamper
from fleetui.model.event import Event
from fleetui.model.plan import Check, Plan
from fleetui.model.session import Tokens
from fleetui.model.update import Activity, Update
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.terminal.screen import Screen, Span, Style
from fleetui.tui.update_queue import UpdateQueue
from tests.tui.seat import seated

NOW = 1_798_891_200.0
"""Noon, UTC."""
QUESTION = Screen(
    columns=120,
    lines=[
        [Span("> Add a rate limiter to the public API", Style(dim=True))],
        [],
        [
            Span("• ", Style(fg=2)),
            Span("Edited", Style(bold=True)),
            Span(" api/limits.py (+48 -3)"),
        ],
        *[[]] * 12,
        [Span("Would you like to run the following command?", Style(bold=True))],
        [Span("  $ "), Span("pytest tests/limits" + " --maxfail=1" * 7, Style(fg="#d7875f"))],
        [Span("─" * 120, Style(dim=True))],
        [Span("› 1. Yes, proceed", Style(fg=6))],
        [Span("  2. No, and say what to do instead")],
        *[[]] * 8,
    ],
)


class ScriptedOperator(LocalOperator):
    """Records what it is asked to do to an agent. What it does to copies is real."""

    def __init__(self, stage):
        super().__init__(stage.context, stage.engine)
        self.stage = stage

    def plan(self, request):
        is_trusted = request.trust or not self.stage.untrusted
        trust = Check("trust", True, "The folder is trusted.")
        if not is_trusted:
            said = "Claude Code would stop to ask whether /srv/shop is trusted."
            trust = Check(
                "trust", False, said, "Pass --trust to record that it is.", option="trust"
            )
        checks = [
            Check("session", True, "It has a conversation, in the home that will be used."),
            Check("writer", True, "No other process is writing it."),
            Check("approvals", True, "It will run with no approvals, as it did.", warning=True),
            trust,
        ]
        argv = [request.to or request.harness, "--resume", request.session or "new"]
        return Plan(
            ok=is_trusted,
            action=request.action,
            harness=request.harness,
            id=request.session,
            cwd=request.cwd or "/srv/shop",
            argv=[*argv, *filter(None, [request.prompt])],
            checks=checks,
            profiles=self.stage.profiles,
        )

    def start(self, request):
        self.stage.done.append(request)
        return self.plan(request)

    def continue_at_reset(self, sessions):
        self.stage.done.append(("at reset", [session.id for session in sessions]))

    def follow(self, session, on_screen):
        on_screen(QUESTION)
        return io.StringIO()

    def send(self, session, text, expected=None):
        self.stage.done.append(("send", session.id, text))

    def fit(self, session, size):
        self.stage.sizes[session.id] = size

    def mark_read(self, session):
        self.stage.done.append(("read", session.id))

    def stop(self, session):
        self.stage.done.append(("stop", session.id))


class Stage(Operators):
    """The staged fleet, and the operators that the dashboard is given for it."""

    def __init__(self):
        self.context = Context.load()
        self.updates = UpdateQueue()
        self.authors, self.looks = {}, {}
        self.health, self.events = {}, []
        self.untrusted = False
        self.profiles = []
        self.sizes = {}
        self.done = []
        """What the scripted operator has been asked to do."""

    def on(self, host):
        return self.here

    def remote(self, host):
        return None

    def add(self, name, harness, title, ago, **look):
        """A session in /srv/`name`, whose row will also have the fields in `look`."""
        home = HARNESSES[harness].home(os.environ)
        stamper = EntryStamper(seed=len(self.authors), now=NOW - ago - 30)
        author = HARNESSES[harness].authoring.Author(
            home, f"/srv/{name}", sdk=True, stamper=stamper
        )
        repo, _, ticket = name.partition("/")
        self.authors[ticket] = author
        self.looks[author.id] = {
            "title": title,
            "ticket": ticket,
            "repo": f"/srv/{repo}",
            "worktree": f"/srv/{name}",
            "updated_at": NOW - ago,
            "path": f"/home/ops/{author.id[:8]}.jsonl",
            "problems": (),
            "cost_usd": 0.42 * len(self.authors),
            "cost_estimated": harness != "claude",
            **look,
        }
        return author

    def turn(self, author, prompt, reply, *, stored=True):
        size = author.path.stat().st_size if author.path.exists() else 0
        author.turn(prompt, reply, Tokens(1_200, 340, 48_000))
        if stored:
            batch = author.path.read_bytes()[size:].splitlines()
            self.context.store.append(Key(author.path.parent.name, author.id), batch)

    def populate(self):
        live = {"pid": 4242, "run": "run-1"}
        totals = self.add("shop/T-101", "claude", "Fix checkout totals", 4, state="working", pid=77)
        self.turn(totals, "Fix the checkout totals", "The discount was applied twice.")
        self.turn(totals, "Round half up", "Totals now use `ROUND_HALF_UP`.", stored=False)
        self.turn(totals, "Add a test", "Added **three** cases.")
        cart = self.add("shop/T-102", "claude", "Cache the cart", 1_500)
        self.turn(cart, "Cache the cart", "Which cache should it use?")
        before = cart.path.read_bytes()
        self.turn(cart, "Use Redis", "The cart is kept in Redis for an hour.")
        cart.path.write_bytes(before)
        cart = type(cart)(cart.home, cart.cwd, cart.id, stamper=cart.stamper)
        self.turn(cart, "Use an in-process LRU", "The cart is in an LRU of 512.", stored=False)
        waiting = {"state": "waiting", "state_detail": "approval", **live}
        limited = {"state": "limited", "resets_at": NOW + 7_500, "pid": 88, "run": "run-2"}
        for name, harness, title, ago, look in (
            ("api/T-201", "codex", "Add rate limiter", 130, waiting),
            ("api/T-202", "claude", "결제 모듈 리팩터링 🚀", 600, limited),
            ("web/T-301", "grok", "Port the nav bar", 3 * 3_600, {}),
            ("web/T-302", "codex", "Upgrade [bold]webpack[/]", 6 * 86_400, {}),
        ):
            author = self.add(name, harness, title, ago, **look)
            self.turn(
                author, title, f"Done. The quokka of {name} is gone.", stored=harness == "claude"
            )
        for ago, kind, name, detail in (
            (240, "run.started", "T-201", "resume"),
            (9, "mirror.error", "T-101", "timed out after 60 s"),
            (8, "mirror.dropped", "T-101", "A resume from the store would forget turn 2."),
        ):
            harness = "codex" if name == "T-201" else "claude"
            about = {"harness": harness, "id": self.authors[name].id, "host": "testhost"}
            self.events.append(Event(time=NOW - ago, kind=kind, detail=detail, **about))
        return self

    def deliver_late(self):
        """A service's second turn reaches the store after its fourth. No local copy is left."""
        first = self.add("shop/T-103", "claude", "Change order 4417", 60)
        self.turn(first, "Where is my order?", "It ships tomorrow.")
        before = first.path.read_bytes()
        first.turn("Add gift wrap", "Gift wrap is added.")
        late = first.path.read_bytes()[len(before) :].splitlines()
        first.path.write_bytes(before)
        second = type(first)(first.home, first.cwd, first.id, sdk=True, stamper=first.stamper)
        self.turn(second, "Send it to 3 Quay Street", "It will go to Quay Street.")
        self.turn(second, "Not before Friday", "Delivery is set for Friday.")
        self.context.store.append(Key(first.path.parent.name, first.id), late)
        first.path.unlink()
        return self

    def _apply_looks(self, update):
        rows = [replace(row, **self.looks.get(row.id, {})) for row in update.changed]
        looks = {"looked_in": ("/home/ops/.claude", "/home/ops/.codex", "/tmp"), "notices": ()}
        events, self.events = self.events, []
        activity = {
            row.ref: Activity("pty" if row.run else "appends", (0, 2, 5, 9, 3, 1) * 2)
            for row in rows
            if row.pid and row.state != "limited"
        }
        health = replace(update.health, **looks | self.health)
        self.updates.put(
            Update(
                health=health,
                changed=rows,
                removed=update.removed,
                events=events,
                activity=activity,
            )
        )

    @asynccontextmanager
    async def dashboard(self, size=(80, 24), **settings):
        self.context = Context.load(settings)
        self.engine = Engine(self.context, UpdateRouter(self._apply_looks)).start()
        self.here = ScriptedOperator(self)
        async with seated(self.engine, self.updates, self, size) as seat:
            await seat.until(lambda: seat.board.listing.totals.sessions >= len(self.authors))
            await seat.settle()
            yield seat
