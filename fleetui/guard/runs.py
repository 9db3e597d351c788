"""Recording how a run began. Claude Code leaves no sign of a rewind, so a race can look like one.

The SDK loads a session and then starts the task that appends to it, which inherits the loader's
context. So a context variable pairs each run with its own load, whatever else loads that key.
"""

import time
from collections.abc import Sequence
from contextvars import ContextVar

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from fleetui.guard.batch import KeptBatch
from fleetui.guard.history import Batch, as_entries, first_link, last_uuid, parent_of
from fleetui.harnesses.claude import recall
from fleetui.harnesses.claude.entries import JOIN, RUN, JoinRecord, RunRecord
from fleetui.harnesses.claude.loader import loaders
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.harnesses.reading import seconds
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry


class _Load(Struct):
    """What one load returned, until a run has gone on from it."""

    guard: object
    key: Key
    entries: Sequence[SdkEntry]


_latest: ContextVar[_Load | None] = ContextVar("fleetui.guard.load", default=None)


def remember_load(guard: object, key: Key, entries: Sequence[SdkEntry]) -> None:
    _latest.set(_Load(guard, key, tuple(entries)))


def claim_load(guard: object, key: Key, batch: Sequence[SdkEntry]) -> Sequence[SdkEntry]:
    """What the run had loaded, if this batch has the first entry of a run. Otherwise nothing."""
    load, first = _latest.get(), first_link(batch)
    if not (load and load.entries and first and load.guard is guard and load.key == key):
        return ()
    loaded, load.entries = load.entries, ()
    return loaded if recall.mirrors_itself(as_entries([first])[0]) else ()


def with_its_run(batch: KeptBatch) -> KeptBatch:
    """A batch from TypeScript or from a node has no record of its run, but says what it follows.

    Without one, it would seem to have rewound any turn that was delivered ahead of it.
    """
    first, types = first_link(batch.entries), {entry.get("type") for entry in batch.entries}
    begins_a_request = "queue-operation" in types and RUN not in types and not batch.key.subpath
    if not (first and begins_a_request and batch.follows and parent_of(first) == batch.follows):
        return batch
    run = RunRecord(first["uuid"], batch.follows, seconds(first.get("timestamp")) or 0.0)
    return replace(batch, entries=[*batch.entries, {"type": RUN, "run": to_builtins(run)}])


def run_records(loaded: Sequence[SdkEntry], batch: Sequence[SdkEntry]) -> Batch:
    """The bookkeeping that says whether the batch goes on from the end of what was loaded."""
    if not loaded or not (first := first_link(batch)):
        return []
    began = seconds(first.get("timestamp")) or time.time()
    run = RunRecord(first["uuid"], parent_of(first), began)
    # The last entry is not the end if it came late or twice, and others had gone on from it.
    if run.parent == last_uuid(loaded) and run.parent not in map(parent_of, loaded):
        return [{"type": RUN, "run": to_builtins(run)}]
    loader = loaders(ledger_of(as_entries(loaded)))[0].finish()
    if run.first in loader.positions or run.parent not in set(loader.chain(loader.tip())):
        return []  # It does not come from this load: it is an import, say.
    answers = loader.answers
    kept = loader.answers_up_to(run.parent)
    run.rewound = kept != loader.shown_answers()
    records: Batch = [{"type": RUN, "run": to_builtins(run)}]
    if run.rewound:
        # Naming what it left keeps a turn that it could not see from being left as well.
        left = sorted(filter(None, {answer.name for answer in answers.values()} - kept))
        records.append({"type": JOIN, "join": to_builtins(JoinRecord(began, left=left))})
    return records
