"""Which of a session's turns a resume would forget, under either kind of adapter."""

from collections.abc import Sequence

from fleetui.harnesses.claude import checkpoints
from fleetui.harnesses.claude.choosing import choose_by_appending as choose_by_appending
from fleetui.harnesses.claude.intent import Intent
from fleetui.harnesses.claude.loader import Loader, loaders
from fleetui.harnesses.claude.rejoining import as_appends as as_appends
from fleetui.harnesses.claude.rejoining import join_count as join_count
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.harnesses.claude.rejoining import mirrors_itself as mirrors_itself
from fleetui.harnesses.claude.rejoining import rejoin as rejoin
from fleetui.harnesses.claude.rejoining import shows_as_much as shows_as_much
from fleetui.harnesses.mirroring import Entry
from fleetui.harnesses.reading import Ledger
from fleetui.harnesses.recall import ForgottenTurn, RecallReport


def assess(stored: Sequence[Ledger], local: Sequence[Ledger]) -> RecallReport:
    checkpoint = checkpoints.latest(stored[0]) if len(stored) == 1 else None
    tails = checkpoint.since(stored[0], local) if checkpoint else None
    intent = Intent(*tails) if tails else Intent(stored, local)
    earlier_turns = checkpoint.earlier_turns if checkpoint and tails else 0
    report = _report(intent, earlier_turns)
    if checkpoint and tails:
        report.abandoned |= checkpoint.report.abandoned
        report.abandoned_tools = sorted(
            {*report.abandoned_tools, *checkpoint.report.abandoned_tools}
        )
    is_long = len(stored) == 1 and len(stored[0].ids) >= checkpoints.SHORTEST
    if is_long and _is_settled(intent, report):
        checkpoints.keep(stored[0], local, earlier_turns + len(intent.wanted), report)
    return report


def _is_settled(intent: Intent, report: RecallReport) -> bool:
    """Whether turns that go straight on from here can change nothing about the earlier ones."""
    views = intent.stored[0]
    ids, held = views[0].ledger.ids, views[0].positions.keys()
    return (
        not report.forgotten
        and all(ids and view.tip() == ids[-1] for view in views)
        and all(view.shown_answers() == intent.wanted for view in views)
        and all(copy[0].positions.keys() - held <= report.abandoned for copy in intent.local)
    )


def _report(intent: Intent, earlier_turns: int) -> RecallReport:
    # With nothing stored, the resume is from the latest local copy.
    views = [view for copy in intent.stored or intent.local[-1:] for view in copy]
    unshown = {name for view in views for name in intent.wanted - view.shown_answers()}
    in_store = {answer.name for copy in intent.stored for answer in copy[0].answers.values()}
    times = {answer.name: answer.time for answer in intent.answers.values()}
    recall = RecallReport()
    for number, name in enumerate(sorted(intent.wanted, key=times.__getitem__), earlier_turns + 1):
        if name in unshown:
            recall.forgotten.append(ForgottenTurn(number, times[name], name in in_store))
    recall.forgotten_entries = _entries_of(intent, unshown)
    if intent.stored:
        _find_abandoned(intent, recall)
    return recall


def _entries_of(intent: Intent, names: set[str | None]) -> list[str]:
    """The entries of these answers' turns: each answer, back to the one before it."""
    entries: dict[str, None] = {}
    for last in (entry for entry, answer in intent.answers.items() if answer.name in names):
        entry: str | None = last
        while entry and entry not in entries and (entry == last or entry not in intent.answers):
            entries[entry] = None
            entry = intent.parents.get(entry)
    return list(entries)


def _find_abandoned(intent: Intent, recall: RecallReport) -> None:
    """A request that got no answer is abandoned once another has begun without it."""
    copies = [copy[0] for copy in (*intent.stored, *intent.local)]
    latest = max(map(_last_written, copies))
    going_on = (copy.tip() for copy in copies if _last_written(copy) >= latest)
    needed = intent.needed | intent.ancestors(going_on)
    in_store = {entry for copy in intent.stored for entry in copy[0].positions}
    for copy in (views[0] for views in intent.local):
        if any(event.by_sdk for event in copy.ledger.chain):
            recall.abandoned |= copy.positions.keys() - in_store - needed - copy.side
    answered = intent.ancestors(intent.answers)
    calls = (
        copy.ledger.ids[event.position]
        for copy in copies
        for event in copy.ledger.chain
        if event.kind == "tools"
    )
    recall.abandoned_tools = sorted(set(calls) - needed - answered)


def _last_written(copy: Loader) -> float:
    return max((event.time for event in copy.ledger.chain if event.kind != "join"), default=0)


def left_on_purpose(
    stored: Sequence[Sequence[Entry]], local: Sequence[Sequence[Entry]]
) -> list[str]:
    return Intent([*map(ledger_of, stored)], [*map(ledger_of, local)]).left


def hidden(ledger: Ledger) -> set[str]:
    return set(ledger.ids) - loaders(ledger)[0].finish().shown_entries()


def copies(ledger: Ledger) -> set[str]:
    return {ledger.ids[event.position] for event in ledger.chain if event.kind == "copy"}
