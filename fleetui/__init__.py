"""The on-call console for a fleet of coding agents."""

from __future__ import annotations

from importlib import import_module

__version__ = "0.1.0"
__all__ = ["guard", "launch", "open_store", "preflight"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleetui import launch
    from fleetui.mirror.sdk.guard import guard
    from fleetui.mirror.sdk.open_store import open_store
    from fleetui.mirror.sdk.preflight import preflight

_EXPORTS = {
    "guard": "fleetui.mirror.sdk.guard",
    "open_store": "fleetui.mirror.sdk.open_store",
    "preflight": "fleetui.mirror.sdk.preflight",
}


def __getattr__(name: str) -> object:
    """Import an export on first use, so that `import fleetui` costs nothing."""
    if name == "launch":
        return import_module("fleetui.launch")
    if name in _EXPORTS:
        return getattr(import_module(_EXPORTS[name]), name)
    raise AttributeError(f"module 'fleetui' has no attribute {name!r}")
