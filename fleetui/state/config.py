"""Reading the settings: flags, then `FLEETUI_<KEY>`, then the TOML file."""

import os
import tomllib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
import platformdirs

from fleetui import system
from fleetui.model.errors import UsageError
from fleetui.model.settings import Budget, Settings
from fleetui.model.text import nearest, suggestion

_DEFAULTS = msgspec.structs.asdict(Settings())
_PATH_LISTS = ("expect", "homes", "logs")


class LoadedSettings(NamedTuple):
    """The settings in force, and where they came from."""

    settings: Settings
    sources: dict[str, str]
    """For each key that is not at its default, the flag, variable or file that set it."""


def config_folder() -> str:
    return platformdirs.user_config_dir("fleetui")


def config_path(env: Mapping[str, str]) -> str:
    named = env.get("FLEETUI_CONFIG")
    return os.path.expanduser(named) if named else os.path.join(config_folder(), "config.toml")


def read_toml(path: str) -> dict[str, Any]:
    """Parse a file that a person wrote, or raise a `UsageError` that names it."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: this is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: {error}; fix the TOML syntax there") from error


def load_settings(
    env: Mapping[str, str],
    flags: Mapping[str, object] | None = None,
    only: Collection[str] | None = None,
) -> LoadedSettings:
    """With `only`, every other setting keeps its default, and a mistake in one is no error."""
    given: dict[str, tuple[object, str]] = {}
    path = config_path(env)
    if env.get("FLEETUI_CONFIG") or os.path.exists(path):
        given = {key: (value, path) for key, value in read_toml(path).items()}
    if only is not None:
        given = {key: found for key, found in given.items() if _meant_as(key) in only}
    for key in _DEFAULTS if only is None else only:
        variable = f"FLEETUI_{key.upper()}"
        if text := env.get(variable, "").strip():
            given[key] = (_from_text(key, text, variable), variable)
    for key, value in (flags or {}).items():
        given[key] = (value, "--" + key.replace("_", "-"))

    values = {key: _validate(key, value, source) for key, (value, source) in given.items()}
    for key in _PATH_LISTS:
        values[key] = tuple(map(os.path.expanduser, values.get(key, ())))
    values["host"] = values.get("host") or system.host_name()
    state_dir = values.get("state_dir") or platformdirs.user_state_dir("fleetui")
    values["state_dir"] = os.path.abspath(os.path.expanduser(state_dir))
    return LoadedSettings(Settings(**values), {key: source for key, (_, source) in given.items()})


def _meant_as(key: str) -> str | None:
    """A mistyped `store` must not be passed over: writes would go to the default one."""
    return key if key in _DEFAULTS else nearest(key, _DEFAULTS)


def _from_text(key: str, text: str, variable: str) -> object:
    """A variable holds plain text, or for a list or a table, its TOML form."""
    default = _DEFAULTS[key]
    if isinstance(default, tuple | dict | Budget) and text[0] in "[{":
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f'{variable}: write a list as ["one", "two"] ({error})') from error
    if isinstance(default, bool) or key == "auto_repair":
        return {"yes": True, "on": True, "no": False, "off": False}.get(text.lower(), text)
    return text.split(os.pathsep) if key in _PATH_LISTS else text


def _validate(key: str, value: object, source: str) -> Any:
    if key not in _DEFAULTS:
        fix = suggestion(key, _DEFAULTS) or "`fleetui config` lists the settings"
        raise UsageError(f"{source}: there is no setting {key!r}; {fix}")
    default = _DEFAULTS[key]
    if isinstance(default, tuple) and isinstance(value, str):
        value = [value]
    try:
        return getattr(msgspec.convert({key: value}, Settings, strict=False), key)
    except msgspec.ValidationError as error:
        cause = str(error).removesuffix(f" - at `$.{key}`")
        raise UsageError(f"{source}: `{key}`: {cause}; {_example(key)}") from error


def _example(key: str) -> str:
    default = _DEFAULTS[key]
    if key == "services":
        return 'write [[services]] with cwd = "glob" and command = ["program", "{id}"]'
    if key == "profiles":
        return 'write [profiles.NAME] with command = "program", args = ["-x"] or env.NAME = "value"'
    if key == "commands":
        return 'write [commands.NAME] with key = "ctrl+g" and run = ["program", "{worktree}"]'
    if key == "budget":
        return "write it in dollars, like budget = { session = 20, hour = 100 }"
    if key == "auto_repair":
        return "write it like auto_repair = true, or leave it out"
    if isinstance(default, bool | int | float):
        return f"write it like {key} = {str(default).lower()}"
    shapes: dict[type, str] = {tuple: '["one", "two"]', dict: '{ name = "value" }'}
    shape = shapes.get(type(default), '"text"')
    return f"write it like {key} = {shape}"
