"""Keys as the SDK writes them."""

from collections.abc import Mapping
from typing import Any

from fleetui.stores.backend import Key

SessionKey = Mapping[str, Any]


def key_from_sdk(key: SessionKey) -> Key:
    return Key(key["project_key"], key["session_id"], key.get("subpath") or "")


def key_to_sdk(key: Key) -> dict[str, str]:
    main = {"project_key": key.project, "session_id": key.session}
    return main | {"subpath": key.subpath} if key.subpath else main
