"""Alerts, and the other hosts."""

from functools import partial

from fleetui.actions import moving
from fleetui.alerts import silencing
from fleetui.fleet.retiring import retire
from fleetui.model.filters import duration
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count
from fleetui.model.update import Alert
from fleetui.tui.board import Board
from fleetui.tui.dialogs.chooser import Chooser, Item
from fleetui.tui.dialogs.dialog import Ask, Choice
from fleetui.tui.dialogs.hosts import Hosts
from fleetui.tui.dialogs.move import Move
from fleetui.tui.flows.several import Job, carry_out, confirm, prepare
from fleetui.tui.hanging import Hanging
from fleetui.tui.ink import ink, sentence, short_name
from fleetui.tui.masthead import notices_of

_SNOOZES = ("15m", "1h", "4h", "1d")
_ACKNOWLEDGE, _SNOOZE = Choice("A", "Acknowledge"), Choice("z", "Snooze")
_ALONE = "This is the only host. Set `fleet` to a Postgres or Redis URL to see others."


async def ack(board: Board) -> None:
    def job(session: Session) -> Job:
        name, alerts = short_name(session), _alerts(board, {session.ref})
        if session.alarm == "lost":
            evidence = " ".join(map(sentence, session.evidence))
            preview = f"{evidence}\nAccept that this cannot be got back."
            return Job(name, preview, partial(_accept_loss, board, session))
        if not alerts:
            return Job(name, "It has no open alert.")
        return _acknowledgement(board, name, alerts)

    await confirm(board, "Acknowledge", await prepare(board, "acknowledge", board.targets(), job))


async def snooze(board: Board) -> None:
    await _snooze(board, _alerts(board, {session.ref for session in board.targets()}))


async def notices(board: Board) -> None:
    """Alerts that are about no session are hushed from here."""
    lines = notices_of(board.roster, board.health, board.keymap)
    alerts = [] if board.context.settings.read_only else _alerts(board, {None})
    rows = Hanging((line[:1], line[2:]) for line in lines)
    body = rows if lines else ink("The watch has no blind spot that it knows of.")
    recover = Choice(board.keymap.shown("recover"), "Recover")
    choices = [recover] * bool(board.roster.totals.cut_off) + [_ACKNOWLEDGE, _SNOOZE] * bool(alerts)
    choice = await board.app.ask(Ask("Notices", body, choices))
    if choice == recover:
        await board.app.action_do("recover")
    elif choice == _SNOOZE:
        await _snooze(board, alerts)
    elif choice:
        job = _acknowledgement(board, count(len(alerts), "alert"), alerts)
        await carry_out(board, "Acknowledge", [job])


def _alerts(board: Board, about: set[SessionRef | None]) -> list[Alert]:
    return [alert for alert in board.health.alerts if alert.ref in about]


def _accept_loss(board: Board, session: Session) -> str:
    board.operators.of_copies(session).accept_loss(session)
    return "The loss is no longer an alarm. A further one will be."


def _acknowledgement(board: Board, name: str, alerts: list[Alert]) -> Job:
    def run() -> str:
        silencing.acknowledge(board.context, alerts)
        return "It stays quiet until it has cleared."

    return Job(name, "\n".join(alert.summary for alert in alerts), run)


async def _snooze(board: Board, alerts: list[Alert]) -> None:
    if not alerts:
        board.app.tell("Cannot snooze: there is no open alert.", severity="warning")
        return
    name = count(len(alerts), "alert")
    if span := await board.app.ask(Chooser(f"Snooze {name} for", list(map(Item, _SNOOZES)))):

        def run() -> str:
            silencing.snooze(board.context, alerts, duration(span))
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
    may_retire = bool(gone) and not board.context.settings.read_only
    if not await board.app.ask(Hosts(lambda: board.health.hosts, may_retire=may_retire)):
        return
    if name := await board.app.ask(Chooser("Retire", gone)):

        def run() -> str:
            retire(board.context, name)
            return "It is no longer part of the fleet."

        preview = "Its rows leave every dashboard. Nothing on that host or in the store is deleted."
        await confirm(board, "Retire", [Job(name, preview, run)])


async def move(board: Board) -> None:
    session = board.selected
    others = [
        Item(host.name, f"{host.status}, {host.live} live")
        for host in board.health.hosts
        if host.name != session.host and host.status != "silent"
    ]
    if not others:
        board.app.tell("Cannot move: no other host is up.", severity="warning")
        return
    if not (host := await board.app.ask(Chooser(f"Move {short_name(session)} to", others))):
        return
    if answer := await board.app.ask(Move(session, host)):
        folder, trust = answer
        cwd = None if folder == session.cwd else folder

        def run() -> str:
            moving.move(board.context, session, host, cwd, trust=trust)
            return f"It is running on {host}."

        await carry_out(board, "Move", [Job(short_name(session), "", run)])
