"""Gathering what an incident report and the view of a shift need, from this host and the others."""

import time
from collections.abc import Callable
from contextlib import closing

from fleetui.actions.acknowledge import open_alerts
from fleetui.actions.operators import Operators
from fleetui.alerts import silencing
from fleetui.alerts.incidents import folded
from fleetui.engine.view import past_events, snapshot
from fleetui.files import write_atomically
from fleetui.model import labels
from fleetui.model.errors import FAILURES, explain
from fleetui.model.event import Event
from fleetui.model.session import Session, SessionRef
from fleetui.model.shift import Moment
from fleetui.model.update import Health
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.prices import Prices
from fleetui.reports import incident
from fleetui.reports.incident import HitSession, IncidentReport
from fleetui.reports.markdown import as_markdown
from fleetui.reports.shift import with_events
from fleetui.sessions.moments import moments
from fleetui.sessions.refresh import Scope
from fleetui.sessions.row_set import RowSet
from fleetui.state.context import Context
from fleetui.transcripts.open_conversation import OpenConversation

_EARLIER_EVENTS = 200
"""Of each session, to find when a drop that reaches into the period began."""
_QUOTED = 500


def incident_report(
    context: Context,
    since: float,
    *,
    with_text: bool = False,
    progress: Callable[[tuple[int, int]], None] | None = None,
) -> IncidentReport:
    seen = snapshot(context, progress, scope=Scope(since, own=True))
    health, log, host = seen.health, context.events, context.settings.host
    everywhere = past_events(context, own_since=since)
    alerts = open_alerts(seen.rows.in_memory(), health)
    recent = (event for event in everywhere if event.time >= since)
    refs = {event.ref for event in recent if event.kind in incident.SESSION_EVENTS}
    refs |= {alert.ref for alert in alerts if alert.kind in ("dropped", "lost")}
    histories = {ref: log.latest(_EARLIER_EVENTS, ref) for ref in refs if ref}
    for event in everywhere:
        if event.ref and event.ref in histories and event.host != host:
            histories[event.ref].append(event)
    for events in histories.values():
        events.sort(key=lambda event: event.time)
    rows = {row.ref: row for row in seen.rows.among(histories)}
    timeline = _with_open_outages(context, everywhere, since)
    report = IncidentReport(
        since=since,
        until=time.time(),
        outages=incident.outages(timeline, since, health),
        incidents=incident.other_incidents(timeline, since),
        sessions=incident.hit_sessions(histories, rows, since),
        open=folded(silencing.marked(context, alerts), lambda alert: bool(alert.hushed)),
        notes=[*health.notices],
    )
    if health.fleet_error:
        report.notes.append("The fleet's server is down, so only this host's events are here.")
    operators = Operators(context, seen.table)
    for hit in (hit for hit in report.sessions if with_text and hit.ref in rows):
        hit.title = rows[hit.ref].title
        try:
            _quote(operators, hit)
        except FAILURES as error:
            report.notes.append(f"The turns of {hit.id} cannot be quoted: {explain(error)}")
    return report


def _with_open_outages(context: Context, events: list[Event], since: float) -> list[Event]:
    earlier = context.events.last_before(since, incident.OUTAGE_EVENTS)
    return sorted((*earlier, *events), key=lambda event: event.time)


def shift(
    context: Context,
    seconds: int,
    health: Health,
    rows: RowSet,
    wanted: Callable[[Session], bool] | None,
) -> list[Moment]:
    """From the index as a live watch keeps it. `rows` are those that `wanted` chooses among."""
    with closing(Index(context.path("cache"))) as index:
        found = moments(context, index, Prices(index), seconds)
    since = found[0].start
    events = _with_open_outages(context, past_events(context, own_since=since), since)
    outages = incident.outages(events, since, health)
    if wanted is None:
        return with_events(found, events, outages, None)
    whole = Moment.of(found)
    refs = {*whole.working, *whole.waiting, *whole.failed, *whole.spent}
    refs.update(event.ref for event in events if event.ref)
    matching = {row.ref for row in rows.among(refs) if wanted(row)}
    return with_events(found, events, outages, matching.__contains__)


def save_report(context: Context, since: float) -> tuple[str, str]:
    """Returns the file that it was written to, and its Markdown."""
    report = incident_report(context, since)
    path = context.path("reports", labels.clock(report.until, "%Y-%m-%d-%H%M%S.md"))
    write_atomically(path, [(text := as_markdown(report)).encode()])
    return path, text


def _quote(operators: Operators, hit: HitSession) -> None:
    """A turn's words are the latest reply up to the time of its answer, and its prompt."""
    turns = [turn for drop in hit.drops for turn in drop.turns]
    if not turns:
        return
    quoted_at: dict[float, float] = {}
    transcripts = operators.here.transcripts(SessionRef(hit.harness, hit.id))
    with closing(OpenConversation(operators.context, transcripts)) as conversation:
        prompt = ""
        for message in conversation.transcript().messages():
            if message.by_subagent:
                continue
            if message.kind == "prompt":
                prompt = message.text
            elif message.kind == "reply" and message.time:
                for turn in (turn for turn in turns if message.time <= turn.answered_at):
                    if message.time >= quoted_at.get(turn.answered_at, 0):
                        quoted_at[turn.answered_at] = message.time
                        turn.prompt, turn.reply = prompt[:_QUOTED], message.text[:_QUOTED]
