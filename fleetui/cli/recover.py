"""`recover`: restart what a crash or a reboot ended, or continue what failed or is limited."""

from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from fleetui.actions import retrying
from fleetui.actions.local import LocalOperator
from fleetui.actions.obstacles import why_not
from fleetui.actions.operators import Operators
from fleetui.cli.output import print_json, print_table, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.cli.plans import exit_code
from fleetui.launch.recovery import AT_ONCE
from fleetui.launch.resets import GAP
from fleetui.model import labels
from fleetui.model.errors import UsageError
from fleetui.model.plan import Plan
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.names import find_session, rows_named
from fleetui.sessions.refresh import ALARMS, Refresh
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.runs import live_run


def recover(parser: ArgumentParser) -> None:
    parser.add_argument("sessions", metavar="S", nargs="*", help="only these sessions")
    parser.add_argument("--dry-run", action="store_true", help="list them, and start nothing")
    parser.add_argument("--prompt", metavar="TEXT", help="the first thing to say to each")
    parser.add_argument(
        "--at-once", type=int, default=AT_ONCE, metavar="N", help=f"starts at a time ({AT_ONCE})"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--limited", action="store_true", help="continue limited sessions at their reset instead"
    )
    instead.add_argument(
        "--failed", action="store_true", help="retry failed ones instead, until a login is refused"
    )
    gaps = f"between limited ones ({GAP:.0f}) or failed ones ({retrying.GAP:.0f})"
    parser.add_argument("--gap", type=float, metavar="SECONDS", help=gaps)
    add_json(parser)
    add_examples(
        parser, "recover --dry-run", "recover --failed", "recover --limited SHOP-101 SHOP-102"
    )
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    if arguments.at_once < 1 or not 0 <= (arguments.gap or 0) < float("inf") or arguments.extra:
        raise UsageError("--at-once is at least 1, --gap is at least 0, and nothing follows `--`")
    Refresh(table := SessionTable(context), show_progress).all(ALARMS)
    if arguments.failed:
        return _retry(table, arguments)
    return (_continue_limited if arguments.limited else _restart)(table, arguments)


def _restart(table: SessionTable, arguments: Namespace) -> int:
    operator = LocalOperator(table.context, table)
    named = {find_session(name, rows_named(table, name)).ref for name in arguments.sessions}
    requests = [
        replace(request, prompt=arguments.prompt)
        for request in operator.interrupted()
        if not named or (request.harness, request.session) in named
    ]
    plans = []
    for plan in (
        map(operator.plan, requests)
        if arguments.dry_run
        else operator.start_all(requests, arguments.at_once)
    ):
        plans.append(plan)
        show_progress((len(plans), len(requests)), "recovering")
    if arguments.json:
        print_json(plans)
    elif plans:
        rows = [
            [plan.harness or "", plan.id or "", plan.cwd or "", _outcome(plan)] for plan in plans
        ]
        print_table(["HARNESS", "ID", "FOLDER", "OUTCOME"], rows, shrink=["FOLDER"])
    else:
        say("No run was cut off by a shutdown or a reboot.")
        if any(row.failure == "crash" for row in table.sessions.in_memory()):
            say("`fleetui recover --failed` retries the agents that crashed in mid-turn.")
    return max(map(exit_code, plans), default=0)


def _outcome(plan: Plan) -> str:
    if plan.ok:
        return "restarted" if plan.run else "can be restarted"
    return plan.error or "refused: " + " ".join(
        f"{check.detail} {check.fix}" for check in plan.failures
    )


def _retry(table: SessionTable, arguments: Namespace) -> int:
    named = [find_session(name, rows_named(table, name)) for name in arguments.sessions]
    for session in (session for session in named if session.state != "failed"):
        warn(f"note: {session.harness} {session.id} is left out: it is {session.state}")
    sessions = retrying.in_order(named or table.sessions.in_memory())
    retries = [retrying.Retry(*row.ref, "planned", row.state_detail or "") for row in sessions]
    if sessions and not arguments.dry_run:

        def look(ref: SessionRef) -> Session | None:
            return table.refresh((), choose=lambda _: [ref]).sessions.get(ref)

        gap, retries = retrying.GAP if arguments.gap is None else arguments.gap, []
        for done in retrying.retry(Operators(table.context), sessions, look, arguments.prompt, gap):
            retries.append(done)
            show_progress((len(retries), len(sessions)), "retrying")
    if arguments.json:
        print_json(retries)
    elif retries:
        rows = [[it.harness, it.id, it.outcome.replace("_", " "), it.detail] for it in retries]
        print_table(["HARNESS", "ID", "OUTCOME", "WHY"], rows, shrink=["WHY"])
    else:
        say("No agent has failed.")
    return int(not all(done.ok for done in retries))


def _continue_limited(table: SessionTable, arguments: Namespace) -> int:
    operator = LocalOperator(table.context, table)
    named = [find_session(name, rows_named(table, name)) for name in arguments.sessions]
    sessions = named or operator.limited()
    for session in sessions:
        if reason := why_not("at_reset", session):
            warn(f"note: {session.harness} {session.id} is left out: {reason}")
        elif session.pid and not live_run(table.context, session.ref):
            warn(f"note: fleetui did not start {session.id}; stop it before the reset")
    wakeups = operator.continue_at_reset(
        sessions, arguments.prompt, arguments.gap, arguments.dry_run
    )
    if arguments.json:
        print_json(wakeups)
    elif wakeups:
        times = [
            [wakeup.harness, wakeup.id, labels.clock(wakeup.at, "%a %H:%M:%S")]
            for wakeup in wakeups
        ]
        print_table(["HARNESS", "ID", "CONTINUES AT"], times)
        say("The wait outlives this terminal and the dashboard, but not a reboot.")
    else:
        say("No session is waiting for a limit to reset.")
    return 0
