"""`relay`, the far end of ssh. It acts here, and never passes a command on."""

from argparse import ArgumentParser, Namespace

import msgspec

from fleetui.actions.ssh import RelayRequest
from fleetui.cli.parser import parse
from fleetui.state.context import ASKED_BY, Context


def relay(parser: ArgumentParser) -> None:
    parser.add_argument("errand", help="what another host's fleetui asks for")
    parser.set_defaults(run=_relay)


def _relay(context: Context, arguments: Namespace) -> int:
    errand = RelayRequest.unpack(arguments.errand)
    read_only = context.settings.read_only or errand.read_only
    settings = msgspec.structs.replace(context.settings, read_only=read_only)
    context = Context(settings, {**context.env, ASKED_BY: errand.asked_by})
    if errand.call is None:
        asked = parse(list(errand.argv))
        code: int = asked.run(context, asked)
        return code
    from fleetui.actions.remote_calls import serve

    serve(context, errand.call)
    return 0
