"""`relay`, the far end of ssh. It acts here, and never passes a command on."""

from argparse import ArgumentParser, Namespace

from fleetui.actions.relay import RelayRequest, serve
from fleetui.cli import run_here
from fleetui.cli.parser import parse
from fleetui.state.context import Context


def relay(parser: ArgumentParser) -> None:
    parser.add_argument("request", help="what another host's fleetui asks for")
    parser.set_defaults(run=_relay)


def _relay(context: Context, arguments: Namespace) -> int:
    request = RelayRequest.unpack(arguments.request)
    context = request.context_for(context)
    if request.call is None:
        return run_here(context, parse(list(request.argv)))
    serve(context, request.call)
    return 0
