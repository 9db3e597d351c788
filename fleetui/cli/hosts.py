"""`hosts`, and `hosts retire`."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from fleetui.actions.retiring import retire, what_it_holds
from fleetui.cli.output import confirm, print_json, print_table, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.one_shot import host_counts
from fleetui.engine.view import snapshot
from fleetui.fleet.server import FleetDown
from fleetui.model.details import HOST_COLUMNS, host_cells
from fleetui.sessions.refresh import ALARMS
from fleetui.state.context import Context


def hosts(parser: ArgumentParser) -> None:
    add_json(parser)
    add_examples(parser, "hosts", "hosts --json", "hosts retire build-7")
    parser.set_defaults(run=_list)
    summary = "forget a host that is gone for good, and free its leases"
    chooser = parser.add_subparsers(metavar="[retire]", prog=parser.prog)
    retiring = chooser.add_parser("retire", help=summary, description=summary)
    retiring.add_argument("name", metavar="HOST")
    retiring.add_argument("--yes", action="store_true", help="do not ask")
    retiring.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")
    add_examples(retiring, "hosts retire build-7 --yes")
    retiring.set_defaults(run=_retire)


def _list(context: Context, arguments: Namespace) -> int:
    seen = snapshot(context, show_progress, scope=ALARMS)
    health = seen.health
    if health.fleet_error:
        raise FleetDown(str(health.fleet), health.fleet_error)
    known = health.hosts or (host_counts(seen.table, seen.rows).own(health),)
    if arguments.json:
        print_json(known)
        return 0
    print_table(HOST_COLUMNS, list(map(host_cells, known)), shrink=("VERSIONS",))
    for host in known:
        if host.problem:
            warn(f"note: {host.name}: {host.problem}")
    return 0


def _retire(context: Context, arguments: Namespace) -> int:
    context.require_writable()
    if not arguments.yes:
        if warning := what_it_holds(
            arguments.name, snapshot(context, scope=ALARMS).rows.in_memory()
        ):
            warn(warning)
        confirm(f"Retire {arguments.name}?")
    retire(context, arguments.name)
    if arguments.json:
        print_json({"ok": True, "host": arguments.name})
    else:
        say(f"retired {arguments.name}")
    return 0
