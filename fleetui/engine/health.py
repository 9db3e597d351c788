"""What the watch cannot see. A blind spot is said, never shown as health."""

import os
from collections.abc import Iterable

from fleetui.model.text import printable
from fleetui.model.update import Health
from fleetui.observe.homes import temporary_folder
from fleetui.sessions.table import SessionTable
from fleetui.state.incidents import StoreIncidents
from fleetui.stores.methods import COSTS


def health(
    table: SessionTable, trouble: Iterable[str] = (), progress: tuple[int, int] | None = None
) -> Health:
    context, store = table.context, table.store
    notices = [f"{path} {problem}" for path, problem in table.inventory.problems.items()]
    if context.database.trouble:
        notices.insert(0, cannot_save(context.database.trouble))
    notices += table.fallback_notices
    if os.path.exists(context.path("spool")):
        from fleetui.guard.spool import backlog_notices

        notices += backlog_notices(context)
    notices += table.inventory.finder.blind_spots(table.writers.processes)
    watched = [
        printable(home.path) for home in table.inventory.homes if home.kind in ("default", "extra")
    ]
    return Health(
        store=context.store.label,
        store_error=store.error if store.has_answered else None,
        store_answered=store.has_answered,
        incidents=StoreIncidents(context).all(),
        looked_in=(*watched, temporary_folder(context)),
        notices=(*trouble, *table.log_notices, *notices, *_emptied(table), *_blind_spots(table)),
        progress=progress,
    )


def cannot_save(cause: object) -> str:
    return f"fleetui cannot save its state: {cause}."


def _emptied(table: SessionTable) -> list[str]:
    """Each session reads as removed on purpose, but all at once is more likely a lost server."""
    if table.store.error or not table.store_reader.is_empty:
        return []
    identity = table.context.store.identity
    removed = (ref for ref, state in table.state.mirror_states.items() if state.store == identity)
    count = sum(ref in table.sessions or ref in table.hidden for ref in removed)
    said = f"The store is empty, though it held {count:,} sessions that are still here."
    return [f"{said} `fleetui mirror sync --removed` puts them back."] if count > 1 else []


def _blind_spots(table: SessionTable) -> list[str]:
    settings = table.context.settings
    store = table.context.store
    spots = [f"The store has no `{name}`: {COSTS[name]}" for name in store.missing]
    if not store.enumerable:
        spots.append("This store cannot list its projects: some store-only sessions are not seen.")
    if store.rivals:
        others = ", ".join(store.rivals[:3])
        spots.append(f"The store also has sessions under {others}: those are not watched.")
    has_log = settings.logs or settings.log_commands
    if (settings.store and has_log) or not any(row.sdk for row in table.sessions.values()):
        return spots
    if not settings.store:
        spots.append("SDK runs found, but no `store` is set: their mirror is not being checked.")
    if not has_log:
        spots.append("No failure log (`logs`, `log_commands`): drops are found only by comparing.")
    return spots
