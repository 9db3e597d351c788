"""`python -m fleetui.launch ROLE` starts each of the processes that outlive their starter.

A process of an earlier release runs this command after an upgrade, so neither it nor a role's name
may ever change. The modules behind them are free to move.
"""

import sys
from importlib import import_module

from fleetui import log
from fleetui.launch.detached import UnreadableOrders, report

_MAINS = {
    "keeper": ("fleetui.launch.keepers.keeper_process", "main"),
    "sidecar": ("fleetui.launch.keepers.sidecar_process", "main"),
    "reset-waiter": ("fleetui.launch.resets", "waiter_main"),
    "reset-waker": ("fleetui.launch.resets", "waker_main"),
}


def main(role: str) -> None:
    module, function = _MAINS[role]
    try:
        getattr(import_module(module), function)()
    except UnreadableOrders as error:
        report(str(error))
        sys.exit(str(error))
    except Exception as error:
        log.failure(f"the {role} has stopped", error)
        raise


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in _MAINS:
        sys.exit("This is for fleetui's own use. See `fleetui --help`.")
    main(sys.argv[1])
