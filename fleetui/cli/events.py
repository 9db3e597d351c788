"""`events`."""

from argparse import ArgumentParser, Namespace
from queue import SimpleQueue

from fleetui.cli.output import print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import Snapshot, past_events, snapshot, watch
from fleetui.model import labels
from fleetui.model.event import Event, kinds_named
from fleetui.model.filters import Filter, moment
from fleetui.model.text import one_line
from fleetui.sessions.names import Ambiguous, find_session, refs_named
from fleetui.sessions.refresh import ALARMS
from fleetui.state.context import Context


def events(parser: ArgumentParser) -> None:
    parser.add_argument("--follow", "-f", action="store_true", help="keep printing new events")
    parser.add_argument("--last", type=int, metavar="N", help="begin with only the last N")
    parser.add_argument("--since", metavar="TIME", help="2h, or '2027-01-04 22:00'")
    summary = "only this kind, or a family such as `mirror`; may be repeated"
    parser.add_argument("--kind", action="append", default=[], help=summary)
    summary = "only this session's: its id, a prefix, or a ticket for all of its sessions"
    parser.add_argument("--session", dest="about", metavar="S", help=summary)
    add_json(parser)
    add_examples(
        parser, "events --last 20", "events --since 2h --kind mirror", "events --follow --json"
    )
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    show = print_json if arguments.json else _print_event
    since = 0 if arguments.since is None else moment(arguments.since)
    kinds = kinds_named(arguments.kind)
    seen = snapshot(context, show_progress, scope=ALARMS)  # Comparing is what finds some events.
    if error := seen.health.fleet_error:
        warn(f"note: only this host's events are shown: {error}")
    past = context.events.since(since) if error else past_events(context, since)
    about = None if arguments.about is None else _ids_named(arguments.about, seen, past)

    def is_wanted(event: Event) -> bool:
        is_of_kind = not kinds or event.kind in kinds
        return event.time >= since and is_of_kind and (about is None or event.id in about)

    past = list(filter(is_wanted, past))
    for event in past if arguments.last is None else past[max(0, len(past) - arguments.last) :]:
        show(event)
    if not arguments.follow:
        return 0
    printed = {event.identity for event in past}
    batches: SimpleQueue[list[Event] | None] = SimpleQueue()
    engine = watch(context, lambda update: batches.put(update.events), on_duty=False)
    engine.finished.add_done_callback(lambda _: batches.put(None))
    try:
        while (batch := batches.get()) is not None:
            for event in batch:
                if event.identity not in printed and is_wanted(event):
                    show(event)
    finally:
        engine.stop()
    engine.finished.result()
    return 0


def _ids_named(name: str, seen: Snapshot, events: list[Event]) -> set[str]:
    """A session that has been removed has no row, but still has its events."""
    name = name.strip()
    if of_ticket := {row.id for row in seen.rows.matching(Filter.of_ticket(name))}:
        return of_ticket
    known = {*(ref.id for ref in refs_named(seen.table, name)), *(event.id for event in events)}
    ids = {id for id in known if id and name and id.lower().startswith(name.lower())}
    if len(ids) > 1 and name not in ids:
        raise Ambiguous(f"{one_line(name)!r} matches {len(ids)} sessions; give more of the id")
    return {name} & ids or ids or {find_session(name, seen.rows.in_memory()).id}


def _print_event(event: Event) -> None:
    when = labels.clock(event.time, "%Y-%m-%d %H:%M:%S")
    about = f"{event.harness} {event.id}" if event.id else "-"
    say(
        "  ".join(
            one_line(part, 2_000) for part in (when, event.host, event.kind, about, event.detail)
        )
    )
