"""An incident report as Markdown, to paste into a ticket."""

import re
from collections.abc import Iterable, Iterator, Sequence

from fleetui.model import labels
from fleetui.model.text import age, count, one_line
from fleetui.reports.incident import Drop, HitSession, HitTurn, IncidentReport

_CELL_LIMIT = 500
_TURNS_NAMED = 10
_SERVERS = {"store": "The store", "writes": "Writes to the store", "fleet": "The fleet's server"}


def as_markdown(report: IncidentReport) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: IncidentReport) -> Iterator[str]:
    span = (labels.clock(when, "%Y-%m-%d %H:%M") for when in (report.since, report.until))
    yield f"# Incident report, {' to '.join(span)} {labels.clock(report.until, '%Z')}"
    yield _summary(report)
    yield from (f"Note: {_text(note)}" for note in report.notes)
    if report.open:
        yield "## Still open"
        rows = ((alert.summary, alert.hushed, alert.next_command) for alert in report.open)
        yield _table(("What", "Silenced", "Next"), rows)
    if report.outages:
        yield "## Outages"
        yield _table(
            ("Of", "Began", "Ended", "Lasted", "Seen on", "Cause"),
            (
                (
                    _SERVERS[outage.of],
                    _time(outage.began),
                    _time(outage.ended) if outage.ended else "not yet",
                    age((outage.ended or report.until) - outage.began),
                    ", ".join(outage.hosts),
                    outage.cause,
                )
                for outage in report.outages
            ),
        )
    if report.incidents:
        yield "## Other incidents"
        incidents = ((_time(one.time), one.kind, one.host, one.detail) for one in report.incidents)
        yield _table(("When", "Kind", "Host", "Detail"), incidents)
    if report.sessions:
        yield "## Sessions that were hit"
        yield _table(
            ("Session", "Host", "Turns", "Dropped", "Healed", "By", "Now", "Cause"),
            (_row(hit, drop) for hit in report.sessions for drop in hit.drops),
        )
    for hit in report.sessions:
        yield from _conversation(hit)


def _summary(report: IncidentReport) -> str:
    drops = [drop for hit in report.sessions for drop in hit.drops]
    said = f"{count(len(report.outages), 'outage')}. {count(len(report.sessions), 'session')} hit"
    if turns := sum(len(drop.turns) for drop in drops):
        healed = sum(len(drop.turns) for drop in drops if drop.healed_at)
        said += f": {count(turns, 'turn')} dropped, {healed:,} healed"
    if report.incidents:
        said += f". {count(len(report.incidents), 'other incident')}"
    return f"{said}. {count(len(report.open), 'alert')} still open."


def _row(hit: HitSession, drop: Drop) -> tuple[str | None, ...]:
    now = f"{hit.mirror}, acknowledged" if hit.acknowledged else hit.mirror or "removed"
    return (
        f"{hit.harness} {hit.id}" + (f" ({hit.ticket})" if hit.ticket else ""),
        hit.host,
        _which(drop.turns),
        _time(drop.dropped_at),
        _time(drop.healed_at) if drop.healed_at else "lost" if drop.is_lost else "not yet",
        (drop.healed_by or "its writer") if drop.healed_at else None,
        now,
        drop.cause,
    )


def _conversation(hit: HitSession) -> Iterator[str]:
    turns = [turn for drop in hit.drops for turn in drop.turns if turn.prompt or turn.reply]
    if turns or hit.title:
        yield f"### {_text(hit.id)}: {_text(hit.title or 'no title')}"
    if turns:
        rows = ((_name(turn), turn.prompt, turn.reply) for turn in turns)
        yield _table(("Turn", "Prompt", "Reply"), rows)


def _which(turns: Sequence[HitTurn]) -> str:
    """`2 turns: no. 3, no. 7`."""
    names = ", ".join(map(_name, turns[:_TURNS_NAMED])) + (", …" if turns[_TURNS_NAMED:] else "")
    return f"{count(len(turns), 'turn')}: {names}" if turns else "not known"


def _name(turn: HitTurn) -> str:
    return f"no. {turn.number}" if turn.number else labels.clock(turn.answered_at, "at %H:%M:%S")


def _time(when: float) -> str:
    return labels.clock(when, "%b %d %H:%M:%S")


def _table(header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell or "") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Nothing in it may become a link, an image, a tag or a cell's end."""
    return re.sub(
        r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text, _CELL_LIMIT)
    )
