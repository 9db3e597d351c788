"""The keys in force: the defaults, and the `keys` setting over them."""

import re
from collections.abc import Collection, Mapping

from textual.binding import Binding

from fleetui.model.errors import UsageError
from fleetui.model.settings import Command
from fleetui.model.text import suggestion
from fleetui.tui.actions import ACTIONS, IN_TRANSCRIPT, SECTIONS, own_actions

_NAMED = (
    "escape|enter|tab|space|backspace|delete|insert|up|down|left|right|home|end|pageup|pagedown"
)
_KEY = re.compile(rf"\S|(alt\+)?(ctrl\+)?(shift\+)?({_NAMED}|f[1-9]|f1[0-2]|[a-z])")
_SHOWN = {"escape": "esc", "pagedown": "pgdn", "pageup": "pgup", "up": "↑", "down": "↓"}


class Keymap:
    """A key that the setting gives to one action is taken from whichever had it by default."""

    def __init__(
        self, setting: Mapping[str, str], commands: Mapping[str, Command] | None = None
    ) -> None:
        own = own_actions(commands or {})
        self.actions = ACTIONS | own
        self.sections = SECTIONS | ({"Your commands": own} if own else {})
        setting = {**{name: action.keys for name, action in own.items()}, **setting}
        _validate(setting, self.actions)
        on_board = _assign([name for name in self.actions if name not in IN_TRANSCRIPT], setting)
        in_transcript = _assign(list(IN_TRANSCRIPT), setting)
        self.keys = on_board | in_transcript
        self.on_board = _by_key(on_board)
        self.in_transcript = self.on_board | _by_key(in_transcript)

    def shown(self, name: str, most: int = 1) -> str:
        """An action with no key is reached through the palette."""
        keys = self.keys[name] or self.keys["commands"]
        return " ".join(_SHOWN.get(key, key) for key in keys[:most])


def _assign(names: list[str], setting: Mapping[str, str]) -> dict[str, list[str]]:
    """The keys of actions that are in force at the same time."""
    owners: dict[str, str] = {}
    for name in names:
        for key in setting.get(name, "").split():
            if (owner := owners.setdefault(key, name)) != name:
                raise UsageError(f"`keys.{name}`: {key!r} is also given to `{owner}`; pick one")
    wanted = {
        name: (setting[name] if name in setting else ACTIONS[name].keys).split() for name in names
    }
    return {name: [key for key in wanted[name] if owners.get(key, name) == name] for name in names}


def _by_key(keys: dict[str, list[str]]) -> dict[str, str]:
    """By the names that Textual gives to keys."""
    pairs = (("comma" if key == "," else key, name) for name in keys for key in keys[name])
    return {binding.key: binding.action for binding in Binding.make_bindings(pairs)}


def _validate(setting: Mapping[str, str], actions: Collection[str]) -> None:
    for name, keys in setting.items():
        if name not in actions:
            fix = suggestion(name, actions) or f"choose from {', '.join(actions)}"
            raise UsageError(f"`keys`: there is no action {name!r}; {fix}")
        for key in keys.split():
            if not _KEY.fullmatch(key):
                fix = f'write it like {name} = "e" or "ctrl+e f2"'
                raise UsageError(f"`keys.{name}`: {key!r} is not a key; {fix}")
