"""The on-call console for a fleet of coding agents."""

from __future__ import annotations

from importlib import import_module

__version__ = "0.1.0"
__all__ = ["guard", "launch", "open_store", "preflight"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleetui import launch
    from fleetui.guard.open_store import open_store
    from fleetui.guard.preflight import preflight
    from fleetui.guard.wrapper import guard

_EXPORTS = {
    "guard": "fleetui.guard.wrapper",
    "open_store": "fleetui.guard.open_store",
    "preflight": "fleetui.guard.preflight",
}

# Python binds a subpackage to its parent when it is first loaded. Load the empty `guard/` now
# and unbind it, so that `fleetui.guard` always means the function.
import_module("fleetui.guard")
del globals()["guard"]


def __getattr__(name: str) -> object:
    """Import an export on first use, so that `import fleetui` costs nothing."""
    if name == "launch":
        return import_module("fleetui.launch")
    if name in _EXPORTS:
        return getattr(import_module(_EXPORTS[name]), name)
    raise AttributeError(f"module 'fleetui' has no attribute {name!r}")
