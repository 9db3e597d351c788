"""`report`: what went wrong in a period, as Markdown or JSON."""

from argparse import ArgumentParser, Namespace

from fleetui.actions.reporting import incident_report
from fleetui.cli.output import print_json, show_progress
from fleetui.cli.parser import add_examples, add_json
from fleetui.model.filters import moment
from fleetui.reports.markdown import as_markdown
from fleetui.state.context import Context


def report(parser: ArgumentParser) -> None:
    summary = "2h, or '2027-01-04 22:00' (default: 12h)"
    parser.add_argument("--since", default="12h", metavar="TIME", help=summary)
    summary = "add the sessions' titles, and quote the turns that were dropped"
    parser.add_argument("--with-text", action="store_true", help=summary)
    add_json(parser)
    add_examples(parser, "report --since 2h > incident.md", "report --since 1d --json")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    since = moment(arguments.since)
    found = incident_report(context, since, with_text=arguments.with_text, progress=show_progress)
    if arguments.json:
        print_json(found)
    else:
        print(as_markdown(found), end="")
    return 0
