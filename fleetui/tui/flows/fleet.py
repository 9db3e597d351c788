"""Alerts, and the other hosts."""

from functools import partial

from fleetui.actions import acknowledge, moving
from fleetui.actions.acknowledge import open_alerts
from fleetui.actions.obstacles import move_destinations, why_read_only
from fleetui.actions.retiring import retire, what_it_holds
from fleetui.model.filters import duration
from fleetui.model.reasons import NO_ALERT
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.model.update import Alert
from fleetui.tui.board import Board
from fleetui.tui.dialogs.chooser import Chooser, Item
from fleetui.tui.dialogs.dialog import Choice, Question
from fleetui.tui.dialogs.hosts import Hosts
from fleetui.tui.dialogs.move import Move
from fleetui.tui.flows.jobs import Job, carry_out, confirm, prepare
from fleetui.tui.header import notices_of, shared_runaways
from fleetui.tui.styling import sentence, short_name, styled
from fleetui.tui.widgets import LabelledLines

_SNOOZES = ("15m", "1h", "4h", "1d")
_ACKNOWLEDGE, _SNOOZE = Choice("A", "Acknowledge"), Choice("z", "Snooze")
_QUIET = "It stays quiet until it has cleared."
_ALONE = "This is the only host. Set `fleet` to a Postgres or Redis URL to see others."


async def ack(board: Board) -> None:
    def run(session: Session) -> str:
        done = acknowledge.acknowledge_session(board.operators, session)
        if done.dismissed:
            return f"Nothing more is expected from {done.dismissed}."
        if done.losses:
            return "The loss is no longer an alarm. A further one will be."
        return _QUIET

    def job(session: Session) -> Job:
        lines = [alert.summary for alert in open_alerts([session]) if alert.kind != "lost"]
        if session.losses and not session.acknowledged:
            evidence = " ".join(map(sentence, session.evidence))
            lines = [evidence, "Accept that this cannot be got back.", *lines]
        if session.abandoned:
            lines.append(f"Give up on what the service on {session.writer_host} left unfinished.")
        return Job(short_name(session), "\n".join(lines), partial(run, session))

    await confirm(board, "Acknowledge", await prepare(board, "acknowledge", board.targets(), job))


async def snooze(board: Board) -> None:
    await _snooze(board, open_alerts(board.targets()))


async def notices(board: Board) -> None:
    """Alerts that are about no session are silenced from here."""
    lines = notices_of(board.listing, board.health, board.keymap)
    runaways = shared_runaways(board.health)
    about_no_session = {one.key: one for one in (*open_alerts(health=board.health), *runaways)}
    alerts = [] if why_read_only(board.context) else list(about_no_session.values())
    rows = LabelledLines((line[:1], line[2:]) for line in lines)
    body = rows if lines else styled("The watch has no blind spot that it knows of.")
    recover = Choice(board.keymap.shown("recover"), "Recover")
    choices = [recover] if board.listing.totals.cut_off else []
    interrupt = Choice(board.keymap.shown("interrupt"), "Interrupt")
    if alerts:
        choices += [interrupt] if runaways else []
        choices += (_ACKNOWLEDGE, _SNOOZE)

    def run() -> str:
        acknowledge.acknowledge(board.operators, alerts)
        return _QUIET

    choice = await board.app.ask(Question("Notices", body, choices))
    if choice == recover:
        await board.app.action_do("recover")
    elif choice == interrupt:
        await _interrupt_spenders(board)
    elif choice == _SNOOZE:
        await _snooze(board, alerts)
    elif choice:
        await carry_out(board, "Acknowledge", [Job(count(len(alerts), "alert"), "", run)])


async def _interrupt_spenders(board: Board) -> None:
    """All that are at work on a nearly used quota, or in an hour that is over budget."""
    working = (row for row in board.listing.sessions.in_memory() if row.state == "working")
    refs = [row.ref for row in working if board.health.overspend or "quota" in row.runaways]
    if not refs:
        board.app.tell("No agent is at work.")
        return
    board.set_marks(refs)
    await board.app.action_do("interrupt")


async def _snooze(board: Board, alerts: list[Alert]) -> None:
    if not alerts:
        board.app.tell(f"Cannot snooze: {NO_ALERT}.", severity="warning")
        return
    name = count(len(alerts), "alert")
    if span := await board.app.ask(Chooser(f"Snooze {name} for", list(map(Item, _SNOOZES)))):

        def run() -> str:
            acknowledge.snooze(board.operators, alerts, duration(span))
            return f"Quiet for {span}."

        await carry_out(board, "Snooze", [Job(name, "", run)])


async def hosts(board: Board) -> None:
    if not board.health.hosts:
        board.app.tell(_ALONE)
        return
    gone = [
        Item(host.name, host.status)
        for host in board.health.hosts
        if host.status in ("silent", "away")
    ]
    may_retire = bool(gone) and not why_read_only(board.context)
    if not await board.app.ask(Hosts(lambda: board.health.hosts, may_retire=may_retire)):
        return
    if name := await board.app.ask(Chooser("Retire", gone)):

        def run() -> str:
            retire(board.context, name)
            return "It is no longer part of the fleet."

        preview = "Its rows leave every dashboard. Nothing on that host or in the store is deleted."
        if warning := what_it_holds(name, board.listing.sessions.in_memory()):
            preview = f"{warning}\n{preview}"
        await confirm(board, "Retire", [Job(name, preview, run)])


async def move(board: Board) -> None:
    session = board.selected
    destinations = move_destinations(session, board.health.hosts)
    others = [Item(host.name, f"{host.status}, {host.live} live") for host in destinations]
    if not (host := await board.app.ask(Chooser(f"Move {short_name(session)} to", others))):
        return
    if answer := await board.app.ask(Move(session, host)):
        folder, trust = answer
        cwd = None if folder == session.cwd else folder

        def run() -> str:
            moving.move(board.context, session, host, cwd, trust=trust)
            return f"It is running on {host}."

        await carry_out(board, "Move", [Job(short_name(session), "", run)])
