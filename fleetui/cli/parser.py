"""Parsing the command line, and the arguments that commands share."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from fleetui import __version__
from fleetui.cli.commands import COMMANDS, DASHBOARD, HIDDEN
from fleetui.harnesses import HARNESSES
from fleetui.model.text import suggestion

_DEFINITIONS = {name: command for group in COMMANDS.values() for name, command in group.items()}
SETTING_FLAGS = (
    ("--store", "URL", "the session store to compare with"),
    ("--expect", "GLOB", "folders whose sessions must be in the store"),
    ("--logs", "GLOB", "logs in which to follow mirror failures"),
    ("--log-commands", "COMMAND", "a command whose output is followed likewise"),
    ("--homes", "GLOB", "further harness homes"),
    ("--grace", "SECONDS", "how long a finished turn may be absent from the store"),
    ("--fleet", "URL", "the Postgres or Redis through which hosts share state"),
    ("--host", "NAME", "this host's name in the fleet"),
    ("--theme", "NAME", "the dashboard's colours"),
    ("--read-only", None, "refuse every action that changes something"),
)
_FREE_TEXT_FLAGS = ("--prompt", "--ticket", "--cwd")
_REPEATABLE = ("expect", "logs", "log_commands", "homes")
_EXAMPLES = """\
examples:
  fleetui                        open the dashboard
  fleetui demo                   try it on simulated agents
  fleetui ls mirror:dropped      sessions whose stored copy has holes
  fleetui resume 3f2a --detach   resume by a prefix of the id, in the background

exit codes: 0 fine, 1 a problem found or an action failed, 2 bad usage or settings, 3 refused"""


class Parser(ArgumentParser):
    """Every level of the command line accepts `--verbose` and the settings' flags."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **options)
        if _may_run_elsewhere(self.prog):
            summary = "run it on that host, over ssh"
            self.add_argument("--on", metavar="HOST", default=argparse.SUPPRESS, help=summary)
        summary = "show the log of background work that failed, on standard error"
        self.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help=summary)
        group = self.add_argument_group("settings (`fleetui config` shows them all)")
        for flag, metavar, summary in SETTING_FLAGS:
            key = flag[2:].replace("-", "_")
            how: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
            if key in _REPEATABLE:
                how["action"] = "append"
            group.add_argument(
                flag, dest=f"setting_{key}", default=argparse.SUPPRESS, help=summary, **how
            )

    def format_usage(self) -> str:
        return f"see `{self.prog} --help`\n"


def _may_run_elsewhere(prog: str) -> bool:
    remote = {"show", "log", "mirror", "ack", "doctor", *COMMANDS["launch"], *COMMANDS["terminal"]}
    remote |= COMMANDS["close"].keys()
    return not (remote - {"move"}).isdisjoint(prog.split()[1:2])


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Help whose usage line leaves out the flags that every command has."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=28, width=100)

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        own = [
            action
            for action in actions
            if not (action.dest.startswith("setting_") or action.dest == "verbose")
        ]
        super().add_usage(usage, own, groups, prefix)


def build(commands: Sequence[str] = tuple(_DEFINITIONS)) -> Parser:
    """The parser, with the arguments of these commands only."""
    listing = [
        f"{title}:\n" + "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in group.items())
        for title, group in COMMANDS.items()
    ]
    parser = Parser(
        prog="fleetui",
        usage="fleetui [COMMAND] [ARGUMENTS]",
        description="\n\n".join(["The on-call console for a fleet of coding agents.", *listing]),
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"fleetui {__version__}")
    shown = "a command" if commands else argparse.SUPPRESS
    chooser = parser.add_subparsers(dest="command", help=shown, prog="fleetui")
    for name in commands:
        target, summary = (_DEFINITIONS | HIDDEN)[name]
        _define(target, chooser.add_parser(name, description=summary, help=summary))
    return parser


def _define(target: str, parser: ArgumentParser) -> None:
    module, function = target.split(":")
    getattr(import_module(f"fleetui.cli.{module}"), function)(parser)


def parse(argv: list[str]) -> Namespace:
    """For a launch, what follows `--` is the harness's, and is left unparsed in `extra`."""
    word = _command_word(argv)
    if word is not None and word not in _DEFINITIONS | HIDDEN:
        hint = suggestion(word, _DEFINITIONS) or "see the list in `fleetui --help`"
        build(()).error(f"there is no command {word!r}; {hint}")
    parser = build([word] if word else ())
    if word is None and {"-h", "--help", "--version"}.isdisjoint(argv):
        _define(DASHBOARD, parser)
    argv = bind_values(argv)
    split = argv.index("--") if word in COMMANDS["launch"] and "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:split])
    arguments.extra = argv[split + 1 :]
    arguments.verbose = hasattr(arguments, "verbose")
    given = vars(arguments).items()
    arguments.settings = {key[8:]: value for key, value in given if key.startswith("setting_")}
    return arguments


def bind_values(argv: list[str]) -> list[str]:
    """Join free text to its flag, so that a prompt or a path that starts with `-` stays text."""
    bound, words = list[str](), iter(argv)
    for word in words:
        if word == "--":
            return [*bound, word, *words]
        value = next(words, None) if word in _FREE_TEXT_FLAGS else None
        bound.append(word if value is None else f"{word}={value}")
    return bound


def _command_word(argv: list[str]) -> str | None:
    takes_value = {flag for flag, metavar, _ in SETTING_FLAGS if metavar}
    for before, word in zip(["", *argv], argv, strict=False):
        if not word.startswith("-") and before not in takes_value:
            return word
    return None


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_session(parser: ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument(
        "session",
        metavar="S",
        nargs="?" if optional else None,
        help="a session's id, a unique prefix of it, or a ticket",
    )
    parser.add_argument("--harness", choices=[*HARNESSES], help="the harness that S belongs to")


def add_examples(parser: ArgumentParser, *examples: str) -> None:
    parser.epilog = "examples:\n" + "\n".join(f"  fleetui {example}" for example in examples)
