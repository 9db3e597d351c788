"""`ls` and `check`."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence

from fleetui.cli.output import print_json, print_table, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import snapshot
from fleetui.model import labels
from fleetui.model.filters import Filter
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count
from fleetui.state.context import Context

_SHORT_ID = 8


def ls(parser: ArgumentParser) -> None:
    parser.add_argument(
        "filters",
        nargs="*",
        metavar="FILTER",
        help="state:, mirror:, harness:, host:, repo:, ticket:, age:<2h, or words of a title",
    )
    add_json(parser)
    add_examples(parser, "ls state:waiting", "ls harness:codex 'age:<2h'", "ls --json")
    parser.set_defaults(run=_run_ls)


def _run_ls(context: Context, arguments: Namespace) -> int:
    wanted = Filter.parse(arguments.filters) if arguments.filters else None
    seen = snapshot(context, show_progress)
    sessions = list(filter(wanted.matches, seen.sessions)) if wanted else seen.sessions
    if arguments.json:
        print_json(sessions)
    elif sessions:
        print_sessions(context, sessions, short_ids(seen.sessions))
    elif seen.sessions:
        warn("No session matches.")
    else:
        warn(f"No sessions in {', '.join(seen.health.looked_in)}. Try `fleetui demo`.")
    for notice in (*seen.health.alarms, *seen.health.notices):
        warn(f"note: {notice}")
    return 0


def check(parser: ArgumentParser) -> None:
    add_json(parser)
    add_examples(parser, "check || notify-the-on-call")
    parser.set_defaults(run=_run_check)


def _run_check(context: Context, arguments: Namespace) -> int:
    seen = snapshot(context, show_progress, probes_writes=True)
    health = seen.health
    alarms = [session for session in seen.sessions if session.alarm]
    total = len(alarms) + len(health.alarms)
    if arguments.json:
        print_json(
            {
                "ok": not total,
                "count": total,
                "alarms": alarms,
                "fleet_alarms": health.alarms,
                "failed_writes": sum(session.failed_writes for session in alarms),
                "sessions": len(seen.sessions),
                "health": health,
            }
        )
        return int(total > 0)
    if alarms:
        print_sessions(context, alarms, short_ids(seen.sessions))
    for alarm in health.alarms:
        say(f"alarm: {alarm}")
    for notice in health.notices:
        say(f"note: {notice}")
    say(_tally(alarms, len(health.alarms), len(seen.sessions)))
    return int(total > 0)


def _tally(alarms: Sequence[Session], fleet_alarms: int, sessions: int) -> str:
    """It counts all that makes `check` exit 1."""
    total = count(len(alarms) + fleet_alarms, "alarm")
    if not fleet_alarms:
        return f"{total} in {count(sessions, 'session')}"
    said = (
        f"{total}: {fleet_alarms:,} fleet-wide, and {len(alarms):,} in {count(sessions, 'session')}"
    )
    if not (unreachable := [session for session in alarms if session.alarm == "unreachable"]):
        return said
    failed = sum(session.failed_writes for session in unreachable)
    return f"{said} ({failed:,} with failed writes, {len(unreachable) - failed:,} only unreachable)"


def short_ids(sessions: Iterable[Session | SessionRef]) -> dict[str, str]:
    """For each id, a prefix that names it alone. Time-ordered ids need longer ones."""
    ids = sorted({session.id for session in sessions})
    short = {}
    for at, session_id in enumerate(ids):
        neighbours = ids[max(0, at - 1) : at] + ids[at + 1 : at + 2]
        length = _SHORT_ID
        while length < len(session_id) and any(
            other.startswith(session_id[:length]) for other in neighbours
        ):
            length += 5
        short[session_id] = session_id[:length]
    return short


def print_sessions(context: Context, sessions: Sequence[Session], ids: dict[str, str]) -> None:
    now = time.time()
    columns: dict[str, Callable[[Session], str]] = {
        "": labels.mark,
        "ID": lambda session: ids[session.id],
        "STATE": labels.state_label,
        "TRUE COPY": labels.authority_label,
        "MIRROR": labels.mirror_label,
        "HARNESS": lambda session: session.harness,
        "HOST": labels.host_label,
        "WORKTREE": labels.place_label,
        "AGE": lambda session: labels.age_label(session, now),
        "TITLE": lambda session: (session.title or "")[:100],
    }
    if not context.settings.fleet:
        del columns["HOST"]
    rows = [[cell(session) for cell in columns.values()] for session in sessions]
    print_table(list(columns), rows, shrink=("WORKTREE", "TITLE"))
