"""What the watch cannot see. A blind spot is said, never shown as health."""

import os
from collections import Counter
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
    context, store, saved = table.context, table.store, table.sessions.saved
    counts = saved.totals().conditions if saved else Counter[str]()
    notices = [f"{path} {problem}" for path, problem in table.inventory.problems.items()]
    if context.database.trouble:
        notices.insert(0, cannot_save(context.database.trouble))
    notices += table.fallback_notices
    if os.path.exists(context.path("spool")):
        from fleetui.guard.spool import backlog_notices

        notices += backlog_notices(context)
    notices += table.inventory.finder.blind_spots(table.writers.processes)
    notices += (*_emptied(table, counts), *_blind_spots(table, counts))
    watched = [
        printable(home.path) for home in table.inventory.homes if home.kind in ("default", "extra")
    ]
    return Health(
        store=context.store.label,
        store_error=store.error if store.has_answered else None,
        store_answered=store.has_answered,
        incidents=StoreIncidents(context).all(),
        looked_in=(*watched, temporary_folder(context)),
        notices=(*trouble, *table.log_notices, *notices),
        progress=progress,
        overspend=table.hourly_budget.overspend(),
        history=None if store.listed_at else table.rounds.coverage.progress,
    )


def cannot_save(cause: object) -> str:
    return f"fleetui cannot save its state: {cause}."


def _emptied(table: SessionTable, saved: Counter[str]) -> list[str]:
    """Each session reads as removed on purpose, but all at once is more likely a lost server."""
    identity = table.context.store.identity
    if table.store.error or not table.state.mirror_revision:
        return []
    if table.index.has_streams(identity) or not table.store.listed_at:
        return []
    held = (*(row.ref for row in table.sessions.in_memory() if row.home), *table.hidden)
    count = saved["removed"] + sum(table.state.mirror_state(ref).store == identity for ref in held)
    said = f"The store is empty, though it held {count:,} sessions that are still here."
    return [f"{said} `fleetui mirror sync --removed` puts them back."] if count > 1 else []


def _blind_spots(table: SessionTable, saved: Counter[str]) -> list[str]:
    settings = table.context.settings
    store = table.context.store
    spots = [f"The store has no `{name}`: {COSTS[name]}" for name in store.missing]
    if not store.enumerable:
        spots.append("This store cannot list its projects: some store-only sessions are not seen.")
    if store.rivals:
        others = ", ".join(store.rivals[:3])
        spots.append(f"The store also has sessions under {others}: those are not watched.")
    has_log = settings.logs or settings.log_commands
    has_sdk_runs = saved["sdk"] or any(row.sdk for row in table.sessions.in_memory())
    if (settings.store and has_log) or not has_sdk_runs:
        return spots
    if not settings.store:
        spots.append("SDK runs found, but no `store` is set: their mirror is not being checked.")
    if not has_log:
        spots.append("No failure log (`logs`, `log_commands`): drops are found only by comparing.")
    return spots
