"""What a join writes down of its decision. docs/recall.md describes the fields."""

import time
from collections.abc import Sequence

import msgspec

from fleetui.harnesses.claude.entries import JOIN, JoinRecord
from fleetui.harnesses.claude.intent import Intent
from fleetui.harnesses.claude.loader import Loader
from fleetui.harnesses.mirroring import Entry


def join_record(
    before: Sequence[Loader],
    after: Loader,
    intent: Intent,
    *,
    relinked: bool,
    missing: Sequence[str] = (),
) -> JoinRecord:
    is_by_sdk = any(answer.by_sdk for answer in intent.answers.values())
    return JoinRecord(
        at=time.time(),
        relinked=relinked,
        earlier_tips=sorted(filter(None, {view.tip() for view in before})),
        left=intent.left,
        missing=[*missing],
        restored=_restored(before, after, intent) if is_by_sdk else [],
        unseen_by=_unseen_by(before, after, intent) if is_by_sdk else {},
    )


def _restored(before: Sequence[Loader], after: Loader, intent: Intent) -> list[str]:
    """The answers that a join puts before a stored summary, or before the end of a stored copy."""
    restored: set[str | None] = set()
    latest_copies = {compaction.time: name for name, compaction in after.compactions.items()}
    for view in before:
        restored |= after.answers_up_to(view.tip()) - view.shown_answers()
        for name, compaction in view.compactions.items():
            covered = after.answers_up_to(latest_copies.get(compaction.time))
            restored |= covered - view.answers_up_to(name)
    for copy, *_ in intent.local:
        # Where a copy shows that a stored summary has these turns, the store lost them later.
        for name in copy.compactions:
            if any(name in view.shown_entries() for view in before):
                restored -= copy.answers_up_to(name)
    return sorted(filter(None, restored))


def _unseen_by(before: Sequence[Loader], after: Loader, intent: Intent) -> dict[str, list[str]]:
    """A client that stays open goes on from its own copy, whatever the store has become."""
    unseen = {}
    for copy, *_ in intent.local:
        had = (view.answers_up_to(copy.tip()) for view in (copy, *before))
        if (tip := copy.tip()) and (names := after.answers_up_to(tip).difference(*had)):
            unseen[tip] = sorted(filter(None, names))
    return unseen


def entry_of(join: JoinRecord) -> Entry:
    return Entry(msgspec.json.encode({"type": JOIN, "join": join}))
