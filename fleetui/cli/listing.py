"""`ls` and `check`."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence

from fleetui.cli.output import print_json, print_json_list, print_table, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import Snapshot, snapshot
from fleetui.model import labels
from fleetui.model.filters import Filter
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.observe.indexing.store_rounds import DAY, LARGE
from fleetui.sessions.refresh import Scope
from fleetui.sessions.row_set import RowSet, listing_order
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
    since = None if not wanted or wanted.oldest is None else time.time() - wanted.oldest
    seen = snapshot(context, show_progress, scope=Scope(since))
    if arguments.json:
        print_json_list(seen.rows.packed(wanted))
    elif sessions := list(seen.rows.matching(wanted)):
        print_sessions(context, sessions, short_ids(sessions, seen.rows if wanted else None))
    elif seen.rows:
        warn("No session matches.")
    else:
        warn(f"No sessions in {', '.join(seen.health.looked_in)}. Try `fleetui demo`.")
    for notice in (*seen.health.alarms, *seen.health.notices):
        warn(f"note: {notice}")
    return 0


def check(parser: ArgumentParser) -> None:
    summary = f"read every session, even in a store of over {LARGE:,}"
    parser.add_argument("--all", action="store_true", help=summary)
    add_json(parser)
    add_examples(parser, "check || notify-the-on-call", "check --all")
    parser.set_defaults(run=_run_check)


def _run_check(context: Context, arguments: Namespace) -> int:
    since = time.time() - DAY
    scope = Scope(audits=True) if arguments.all else Scope(since, own=True)
    seen = snapshot(context, show_progress, scope=scope, probes_writes=True)
    health, (checked, unchecked) = seen.health, _coverage(seen, scope)
    alarms = sorted((row for row in seen.rows.in_memory() if row.alarm), key=listing_order)
    total, archived = (
        len(alarms) + len(health.alarms),
        seen.rows.totals().conditions["in_cold_storage"],
    )
    if arguments.json:
        print_json(
            {
                "ok": not total,
                "count": total,
                "alarms": alarms,
                "fleet_alarms": health.alarms,
                "failed_writes": sum(session.failed_writes for session in alarms),
                "sessions": checked,
                "unchecked": unchecked,
                "in_cold_storage": archived,
                "health": health,
            }
        )
        return int(total > 0)
    if alarms:
        print_sessions(context, alarms, short_ids(alarms, seen.rows))
    for alarm in health.alarms:
        say(f"alarm: {alarm}")
    for notice in health.notices:
        say(f"note: {notice}")
    if health.overspend:
        say(f"note: {health.overspend.summary}")
    if archived:
        say(f"note: {archived:,} archived in the store, which cannot be checked until restored")
    if unchecked:
        say(
            f"note: about {unchecked:,} unchecked, which are not on this host and were not written "
            "in the last day; `fleetui check --all` reads them"
        )
    say(_tally(alarms, len(health.alarms), checked))
    return int(total > 0)


def _coverage(seen: Snapshot, scope: Scope) -> tuple[int, int]:
    """How many sessions were checked, and about how many were not."""
    known, size = len(seen.rows), seen.table.rounds.coverage.size or 0
    if scope.since is None or size <= LARGE:
        return known, 0
    checked = seen.rows.count_that_matter(scope.since)
    return checked, max(known - checked, 0 if seen.table.store.listed_at else size - checked)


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


def short_ids(sessions: Iterable[Session], among: RowSet | None) -> dict[str, str]:
    """For each id, a prefix that names it alone. Time-ordered ids need longer ones."""
    wanted = {session.id for session in sessions}
    if among is not None:
        wanted.update(*map(among.neighbours, wanted), (row.id for row in among.in_memory()))
    ids = sorted(wanted)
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
