"""Starting agents. None of these judges a launch: the checks in its plan do."""

import asyncio
import os
from functools import partial
from typing import cast

from fleetui.harnesses import HARNESSES
from fleetui.model import labels
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import LaunchAction, LaunchFailed, Plan, Request
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count
from fleetui.tui.board import Board
from fleetui.tui.dialogs.chooser import Chooser, Item
from fleetui.tui.dialogs.launch import LaunchDialog
from fleetui.tui.flows.jobs import Job, a_few_at_a_time, agreed, carry_out, confirm, prepare
from fleetui.tui.styling import short_name

_LAST_LINES = 12
_KEPT = ("profile", "arguments")


async def relaunch(board: Board, action: str) -> None:
    await _relaunch(board, action, board.targets())


async def _relaunch(
    board: Board, action: str, sessions: list[Session], to: str | None = None, back: bool = False
) -> None:
    def request(session: Session) -> Request:
        return Request(
            action=cast(LaunchAction, action),
            session=session.id,
            harness=session.harness,
            to=to,
            back=back,
        )

    first, *others = sessions
    if others:
        jobs = await prepare(
            board,
            action,
            sessions,
            lambda row: _job(board, short_name(row), row.host, request(row)),
        )
        await confirm(board, action.capitalize(), jobs)
    else:
        name = short_name(first) + (f" to {to}" if to else "")
        await _launch(board, name, first.host, request(first))


async def switch(board: Board) -> None:
    first, *others = sessions = board.targets()
    limited = {row.harness for row in board.listing.sessions.in_memory() if row.state == "limited"}
    targets = [
        Item(
            name,
            f"a new {harness.title} session{' (it is limited too)' if name in limited else ''}",
        )
        for name, harness in sorted(HARNESSES.items(), key=lambda pair: pair[0] in limited)
        if harness.can_launch
        if any(session.harness != name for session in sessions)
    ]
    earlier = {}
    if first.switched_from and not others:
        earlier = {f"back to {first.switched_from.harness}": first.switched_from.harness}
    targets += (Item(name, "its earlier session") for name in earlier)
    whom = count(len(sessions), "session") if others else short_name(first)
    if name := await board.app.ask(Chooser(f"Switch {whom} to", targets)):
        await _relaunch(board, "switch", sessions, earlier.get(name, name), back=name in earlier)


async def continue_(board: Board) -> None:
    session = board.selected
    request = Request(action="continue", harness=session.harness, cwd=session.cwd)
    await _launch(board, f"in {labels.place_label(session)}", session.host, request)


async def new(board: Board) -> None:
    near = board.list.session
    host, cwd = (near.host, near.cwd) if near else (board.context.settings.host, os.getcwd())
    items = [Item(name, harness.title) for name, harness in HARNESSES.items() if harness.can_launch]
    if name := await board.app.ask(Chooser("New session", items, near.harness if near else None)):
        await _launch(board, f"{name} session", host, Request(action="new", harness=name, cwd=cwd))


async def recover(board: Board) -> None:
    requests = await asyncio.to_thread(board.operators.here.interrupted)
    if not requests:
        retry, resume = map(board.keymap.shown, ("retry", "resume"))
        board.app.tell(
            "No run on this host was cut off by a shutdown or a reboot. "
            f"For an agent that crashed alone, {retry} retries its turn and {resume} resumes it."
        )
        return
    refs = [SessionRef(request.harness or "", request.session or "") for request in requests]
    names = {session.id: short_name(session) for session in board.listing.sessions.among(refs)}
    host = board.context.settings.host
    jobs = await a_few_at_a_time(
        lambda request: _job(board, names.get(request.session or "", "?"), host, request), requests
    )
    await confirm(board, "Recover", jobs)


async def at_reset(board: Board) -> None:
    by_host: dict[str, list[Session]] = {}

    def schedule(host: str) -> str:
        board.operators.on(host).continue_at_reset(by_host[host])
        return "It goes on at the reset, whether or not this dashboard is open."

    def job(session: Session) -> Job:
        by_host.setdefault(session.host, []).append(session)
        preview = (
            f"Tell it to go on once its limit resets, at {labels.clock(session.resets_at or 0)}."
        )
        if session.pid and not session.run:
            preview += " fleetui did not start it, so stop it before the reset."
        return Job(short_name(session), preview, partial(schedule, session.host))

    if await agreed(board, "Schedule", await prepare(board, "at_reset", board.targets(), job)):
        # One job for each host, since a host staggers its own sessions.
        jobs = [
            Job(", ".join(map(short_name, sessions)), "", partial(schedule, host))
            for host, sessions in by_host.items()
        ]
        await carry_out(board, "Schedule", jobs)


async def _launch(board: Board, name: str, host: str, request: Request) -> None:
    verb = request.action.capitalize()
    title = f"{verb} {name}" if board.operators.is_here(host) else f"{verb} {name} on {host}"
    if amended := await board.app.ask(LaunchDialog(title, request, board.operators.on(host))):
        await carry_out(board, verb, [Job(name, "", partial(_start, board, host, amended, True))])


def _job(board: Board, name: str, host: str, request: Request) -> Job:
    plan = board.operators.on(host).plan(request)
    if not plan.ok:
        return Job(name, "\n".join(f"{check.detail} {check.fix or ''}" for check in plan.failures))
    notes = [check.detail for check in plan.checks if check.warning or check.name in _KEPT]
    summary = f"{count(len(plan.checks), 'check')} passed. Start {plan.harness} in {plan.cwd}."
    preview = "\n".join([summary, *notes, *plan.steps])
    return Job(name, preview, partial(_start, board, host, request, False))


def _show_start_up_dialog(board: Board, host: str, plan: Plan, go_to_it: bool) -> str | None:
    """An agent that asks something before it opens its session has not failed."""
    if not (plan.pid and plan.harness and plan.run):
        return None
    session = Session(harness=plan.harness, id=plan.id or plan.run, host=host, run=plan.run)
    if not board.operators.on(host).dialog(session):
        return None
    if go_to_it:
        board.call_later(board.go_to, session.ref)
    return f"{plan.harness} is waiting at a dialog: {board.keymap.shown('pass_keys')} answers it."


def _start(board: Board, host: str, request: Request, go_to_it: bool) -> str:
    try:
        plan = board.operators.on(host).start(request)
    except LaunchFailed as failure:
        if said := _show_start_up_dialog(board, host, failure.plan, go_to_it):
            return said
        last_words = (failure.plan.screen or "").splitlines()[-_LAST_LINES:]
        raise FleetuiError("\n".join([str(failure), *filter(str.strip, last_words)])) from failure
    if go_to_it and plan.ref:
        board.call_later(board.go_to, plan.ref)
    return f"{plan.harness} has opened the session."
