"""Keys as the SDK writes them, and keys that it never looks at."""

from collections.abc import Mapping
from typing import Any

from fleetui.stores.backend import Key

SessionKey = Mapping[str, Any]
_APART = "fleetui.cli."
"""No cwd gives a project key with a dot, and no pin does, so an SDK never lists these."""


def key_from_sdk(key: SessionKey) -> Key:
    return Key(key["project_key"], key["session_id"], key.get("subpath") or "")


def key_to_sdk(key: Key) -> dict[str, str]:
    main = {"project_key": key.project, "session_id": key.session}
    return main | {"subpath": key.subpath} if key.subpath else main


def set_apart(project: str) -> str:
    """The project key for people's own sessions in a folder where a service keeps its own."""
    return _APART + in_a_home(project)


def is_set_apart(project: str) -> bool:
    return project.startswith(_APART)


def in_a_home(project: str) -> str:
    """The project that a harness's home has for a stored one."""
    return project.removeprefix(_APART)
