"""The only code that starts a harness. `starting.py` has the steps of a launch, in order.

Every keeper imports this package, so its exports are imported on first use.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleetui.launch.checks.planning import check as check
    from fleetui.launch.checks.planning import plan as plan
    from fleetui.launch.recovery import interrupted as interrupted
    from fleetui.launch.recovery import start_all as start_all
    from fleetui.launch.resets import continue_at_reset as continue_at_reset
    from fleetui.launch.resolution.resolving import ResolvedRequest as ResolvedRequest
    from fleetui.launch.resolution.resolving import resolve as resolve
    from fleetui.launch.starting import hold as hold
    from fleetui.launch.starting import start as start
    from fleetui.model.plan import Check as Check
    from fleetui.model.plan import LaunchFailed as LaunchFailed
    from fleetui.model.plan import LaunchRefused as LaunchRefused
    from fleetui.model.plan import Plan as Plan
    from fleetui.model.plan import Request as Request

_EXPORTS = {
    "launch.checks.planning": ("check", "plan"),
    "launch.recovery": ("interrupted", "start_all"),
    "launch.resets": ("continue_at_reset",),
    "launch.resolution.resolving": ("ResolvedRequest", "resolve"),
    "launch.starting": ("hold", "start"),
    "model.plan": ("Check", "LaunchFailed", "LaunchRefused", "Plan", "Request"),
}


def __getattr__(name: str) -> object:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"fleetui.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
