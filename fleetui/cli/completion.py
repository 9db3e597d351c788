"""`completion`."""

from argparse import ArgumentParser, Namespace

import shtab

from fleetui.cli.parser import add_examples, build
from fleetui.state.context import Context


def completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    add_examples(parser, "completion bash > ~/.local/share/bash-completion/completions/fleetui")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    print(shtab.complete(build(), arguments.shell))
    return 0
