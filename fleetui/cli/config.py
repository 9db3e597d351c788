"""`config`: the settings in force, and where each came from."""

from argparse import ArgumentParser, Namespace

import msgspec

from fleetui.cli.output import print_json, print_table, say
from fleetui.cli.parser import add_examples, add_json
from fleetui.model.text import redact
from fleetui.state.config import config_path, load_settings
from fleetui.state.context import Context


def config(parser: ArgumentParser) -> None:
    add_json(parser)
    add_examples(parser, "config", "config --json")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    settings, sources = load_settings(context.env, arguments.settings)
    values = msgspec.to_builtins(settings) | {"store": context.store_url}
    # The whole of a notification URL is its secret.
    values["alerts"] = [url.partition("://")[0] + "://***" for url in settings.alerts]
    # Any of a profile's variables or arguments may be a login.
    values["profiles"] = {
        name: {
            "harness": profile.harness,
            "command": profile.command_words[:1],
            "args": ["***"] * len(profile.args),
            "env": dict.fromkeys(profile.env, "***"),
        }
        for name, profile in settings.profiles.items()
    }
    shown = {
        key: {"value": _redacted(value), "source": sources.get(key, "default")}
        for key, value in values.items()
    }
    if arguments.json:
        print_json(shown)
        return 0
    rows = [
        (key, msgspec.json.encode(setting["value"]).decode(), str(setting["source"]))
        for key, setting in shown.items()
    ]
    print_table(("SETTING", "VALUE", "FROM"), rows, shrink=("VALUE", "FROM"))
    say(f"\nSettings file: {config_path(context.env)}")
    return 0


def _redacted(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    return redact(value) if isinstance(value, str) else value
