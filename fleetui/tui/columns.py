"""The list's columns: what each says, and how they share the width."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.cells import cell_len

from fleetui.model import labels
from fleetui.model.message import Match
from fleetui.model.session import Session
from fleetui.model.text import age
from fleetui.model.update import Activity
from fleetui.tui.styling import ERROR, MUTED, STATE_TONES, SUCCESS, StyledText, compact, mirror_tone

GUTTER = 3
AGE_STEP = 10
BARS = {"pty": "▁▂▃▄▅▆▇", "appends": "⣀⣤⣶⣿"}
_ROOMY = 99
"""Below this width, columns keep only their first word."""
_PLACE_SHARE = 0.4
_PLAIN_VERDICTS = {("both", "synced"), ("local", "off"), ("local", "pending"), ("store", "sole")}
"""In these the mirror's word already says which copy is true."""
_ROOM_FOR_NAMES = 26
"""With less than this for the worktree and the title, a narrow list gives up its sparkline."""


class RowView(NamedTuple):
    """All that a line is drawn from, so that an equal row needs no repainting."""

    session: Session
    age: str
    activity: Activity | None
    match: Match | None
    marked: bool
    is_cursor: bool
    worktree_mark: str = ""


class Column(NamedTuple):
    """One column of the list, at the widths that have it."""

    title: str
    cell: Callable[[RowView], StyledText]
    widest: int
    shown: range = range(10_000)
    """The widths of list that have this column."""
    right: bool = False
    is_called_for: Callable[[Session], bool] | None = None
    """If given, the column takes no room until such a session has been seen."""


def calm_age(session: Session, now: float) -> str:
    """In steps, since a column of ticking seconds draws the eye and keeps the screen busy."""
    if not session.updated_at:
        return ""
    seconds = (now - session.updated_at) // AGE_STEP * AGE_STEP
    return age(seconds) if seconds > 0 else "now"


def sparkline(activity: Activity, width: int) -> str:
    bars, samples = BARS[activity.kind], activity.samples[-width:]
    top = max(activity.samples) or 1
    return "".join(bars[-(-sample * (len(bars) - 1) // top)] for sample in samples)


def _activity(row: RowView, width: int) -> StyledText:
    if not row.activity:
        return "", ""
    return sparkline(row.activity, width), SUCCESS if any(row.activity.samples) else MUTED


def _activity_or_hold_up(row: RowView) -> StyledText:
    if row.session.state == "limited" and row.session.resets_at:
        return labels.clock(row.session.resets_at), STATE_TONES["limited"]
    if row.session.failure:
        return row.session.failure, STATE_TONES["failed"]
    return _activity(row, 5)


def _state(row: RowView, label: str) -> StyledText:
    if row.session.runaway and not row.session.failure:
        return label, STATE_TONES["running_away"]
    if row.session.unread:
        return label, STATE_TONES["unread"]
    failed = row.session.state == "stopped" and row.session.crashed and row.session.exit_code
    return label, ERROR if failed else STATE_TONES.get(row.session.state, "")


def _authority(row: RowView, label: str) -> StyledText:
    is_unsettled = label in ("diverged", "neither", "unknown")
    return label, ERROR if is_unsettled else MUTED if row.session.mirror == "off" else ""


def _title(row: RowView) -> StyledText:
    is_new = row.session.pid and not row.session.tokens
    title = row.session.title or ("new session" if is_new else row.session.id)
    if row.match:
        return f"{title} › {row.match.snippet}", ""
    return title, "" if row.session.title else MUTED


def _fill(row: RowView) -> StyledText:
    used, window = row.session.context_tokens, row.session.context_window
    if used is None:
        return "", ""
    return (f"{used / window:.0%}" if window else compact(used)), MUTED


def _muted(text: Callable[[Session], str | None]) -> Callable[[RowView], StyledText]:
    return lambda row: (text(row.session) or "", MUTED)


def _from(width: int) -> range:
    return range(width, 10_000)


_NARROW, _WIDE = range(_ROOMY), _from(_ROOMY)
HOST = Column("HOST", lambda row: (labels.host_label(row.session), ""), 16)
PLACE = Column(
    "WORKTREE",
    lambda row: (f"{labels.place_label(row.session)} {row.worktree_mark}".rstrip(), ""),
    40,
    _from(70),
)
TITLE = Column("TITLE", _title, 100)
PTY = Column("PTY", _activity_or_hold_up, 8, range(70, _ROOMY))
COLUMNS = (
    Column("STATE", lambda row: _state(row, labels.short_state_label(row.session)), 8, _NARROW),
    Column("STATE", lambda row: _state(row, labels.state_label(row.session)), 17, _WIDE),
    Column(
        "TRUE COPY",
        lambda row: _authority(row, labels.true_copy(row.session)),
        9,
        range(60, _ROOMY),
        is_called_for=lambda row: (labels.true_copy(row), row.mirror) not in _PLAIN_VERDICTS,
    ),
    Column(
        "TRUE COPY", lambda row: _authority(row, labels.authority_label(row.session)), 12, _WIDE
    ),
    Column("MIRROR", lambda row: (labels.mirror_label(row.session), mirror_tone(row.session)), 17),
    Column("HARNESS", lambda row: (row.session.harness, ""), 10, _from(60)),
    HOST,
    PLACE,
    Column("TICKET", _muted(lambda row: row.ticket), 16, _from(170)),
    TITLE,
    Column("BRANCH", _muted(lambda row: row.branch), 24, _from(210)),
    Column("MODEL", _muted(lambda row: row.model), 24, _from(190)),
    Column("CONTEXT", _fill, 7, _from(150), right=True),
    Column(
        "COST",
        _muted(lambda row: labels.cost_label(row) if row.tokens else None),
        10,
        _from(128),
        True,
    ),
    Column("ID", _muted(lambda row: row.id[:8]), 8, _from(230)),
    PTY,
    Column("ACTIVITY", lambda row: _activity(row, 8), 8, range(_ROOMY, 150)),
    Column("ACTIVITY", lambda row: _activity(row, 12), 12, _from(150)),
    Column("AGE", lambda row: (row.age, MUTED), 5, right=True),
)


class ColumnLayout:
    """Columns grow to fit the rows that have been seen, and never shrink, so they hold still."""

    def __init__(self) -> None:
        self.widths: dict[Column, int] = {}
        self.gap = 1
        self._needs = {column: len(column.title) for column in COLUMNS}
        self._hidden = {column for column in COLUMNS if column.is_called_for}

    def update(self, width: int, many_hosts: bool, new_rows: Iterable[RowView]) -> bool:
        """Returns whether any column has moved."""
        columns = [
            column
            for column in COLUMNS
            if width in column.shown and (many_hosts or column is not HOST)
        ]
        for row in new_rows:
            for column in columns:
                need = min(cell_len(column.cell(row)[0]), column.widest)
                self._needs[column] = max(self._needs[column], need)
                if column.is_called_for and column.is_called_for(row.session):
                    self._hidden.discard(column)
        widths = {column: self._needs[column] for column in columns if column not in self._hidden}
        self.gap = 2 if width >= _ROOMY + 15 else 1
        if width < _ROOMY and HOST in widths:
            widths[HOST] = min(widths[HOST], 7)
        fixed = sum(size for column, size in widths.items() if column not in (PLACE, TITLE))
        room = max(width - GUTTER - self.gap * len(widths) - fixed, 0)
        if PTY in widths and room < _ROOM_FOR_NAMES:
            room += widths.pop(PTY) + self.gap
        if PLACE in widths:
            widths[PLACE] = min(
                widths[PLACE], max(round(room * _PLACE_SHARE), room - widths[TITLE])
            )
        widths[TITLE] = min(room - widths.get(PLACE, 0), TITLE.widest)
        before, self.widths = self.widths, widths
        return before != widths
