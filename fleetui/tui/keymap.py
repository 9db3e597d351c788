"""The keys in force: the defaults, and the `keys` setting over them."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from textual.binding import Binding

from fleetui.model.errors import UsageError
from fleetui.tui.actions import ACTIONS

_NAMED = (
    "escape|enter|tab|space|backspace|delete|insert|up|down|left|right|home|end|pageup|pagedown"
)
_KEY = re.compile(rf"\S|(alt\+)?(ctrl\+)?(shift\+)?({_NAMED}|f[1-9]|f1[0-2]|[a-z])")
_SHOWN = {"escape": "esc", "pagedown": "pgdn", "pageup": "pgup", "up": "↑", "down": "↓"}


class Keymap:
    """A key that the setting gives to one action is taken from whichever had it by default."""

    def __init__(self, setting: Mapping[str, str]) -> None:
        chosen = _chosen(setting)
        self.keys = {
            name: setting[name].split()
            if name in setting
            else [key for key in action.keys.split() if key not in chosen]
            for name, action in ACTIONS.items()
        }
        bindings = Binding.make_bindings(
            ("comma" if key == "," else key, name)
            for name, keys in self.keys.items()
            for key in keys
        )
        self.actions = {binding.key: binding.action for binding in bindings}
        """By the names that Textual gives to keys."""

    def shown(self, name: str, most: int = 1) -> str:
        """An action with no key is reached through the palette."""
        keys = self.keys[name] or self.keys["commands"]
        return " ".join(_SHOWN.get(key, key) for key in keys[:most])


def _chosen(setting: Mapping[str, str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for name, keys in setting.items():
        if name not in ACTIONS:
            close = get_close_matches(name, ACTIONS, n=1)
            fix = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(ACTIONS)}"
            raise UsageError(f"`keys`: there is no action {name!r}; {fix}")
        for key in keys.split():
            if not _KEY.fullmatch(key):
                fix = f'write it like {name} = "e" or "ctrl+e f2"'
                raise UsageError(f"`keys.{name}`: {key!r} is not a key; {fix}")
            if owners.setdefault(key, name) != name:
                raise UsageError(
                    f"`keys.{name}`: {key!r} is also given to `{owners[key]}`; pick one"
                )
    return owners
