"""`events`."""

from argparse import ArgumentParser, Namespace
from queue import SimpleQueue

from fleetui.cli.output import print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import past_events, snapshot, watch
from fleetui.model import labels
from fleetui.model.event import Event
from fleetui.model.text import one_line
from fleetui.sessions.refresh import ALARMS
from fleetui.state.context import Context


def events(parser: ArgumentParser) -> None:
    parser.add_argument("--follow", "-f", action="store_true", help="keep printing new events")
    parser.add_argument("--last", type=int, metavar="N", help="begin with only the last N")
    add_json(parser)
    add_examples(parser, "events --last 20", "events --follow --json")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    show = print_json if arguments.json else _print_event
    health = snapshot(
        context, show_progress, scope=ALARMS
    ).health  # Comparing is what finds some events.
    if health.fleet_error:
        warn(f"note: only this host's events are shown: {health.fleet_error}")
    past = context.events.after() if health.fleet_error else past_events(context)
    for event in past if arguments.last is None else past[max(0, len(past) - arguments.last) :]:
        show(event)
    if not arguments.follow:
        return 0
    printed = set(past)
    batches: SimpleQueue[list[Event] | None] = SimpleQueue()
    engine = watch(context, lambda update: batches.put(update.events), on_duty=False)
    engine.finished.add_done_callback(lambda _: batches.put(None))
    try:
        while (batch := batches.get()) is not None:
            for event in batch:
                if event not in printed:
                    show(event)
    finally:
        engine.stop()
    engine.finished.result()
    return 0


def _print_event(event: Event) -> None:
    when = labels.clock(event.time, "%Y-%m-%d %H:%M:%S")
    about = f"{event.harness} {event.id}" if event.id else "-"
    say(
        "  ".join(
            one_line(part, 2_000) for part in (when, event.host, event.kind, about, event.detail)
        )
    )
