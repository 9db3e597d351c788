"""Remembering entries whose only copy has gone, so that their loss is not silent."""

from collections.abc import Callable

from fleetui.harnesses.reading import Ledger
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.source import Source
from fleetui.state.mirror_state import MirrorState, MirrorStates
from fleetui.verdicts.copies import Copies, stream_name


def note_vanished(
    notes: MirrorStates,
    gone: Source,
    ids: list[str],
    remaining: Copies,
    ledger: Callable[[Source], Ledger],
) -> None:
    """Record what a deleted transcript held and no other copy is known to."""
    ref: SessionRef = remaining.ref
    note = notes.get(MirrorStates.key(ref)) or MirrorState()
    was_temporary = gone.home is not None and not gone.home.lasts
    expected = remaining.stored or note.mirrored_to or note.failures
    if (
        note.removed
        or gone.path in note.set_aside
        or not (expected or (was_temporary and note.store))
    ):
        return
    name = stream_name(gone, ref)
    others = (copy.streams.get(name) for copy in (*remaining.local, *remaining.stored))
    held = {entry for source in others if source for entry in ledger(source).ids}
    unheld = [entry for entry in ids if entry not in held]

    def write() -> None:
        with notes.editing(ref) as note:
            note.vanished[name] = list(dict.fromkeys((*note.vanished.get(name, ()), *unheld)))
            note.cwd = note.cwd or gone.facts.cwd

    if unheld:
        notes.database.eventually(write)
