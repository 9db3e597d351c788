"""The top of the board: the fleet in one line, and under it whatever the watch cannot see."""

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.content import Content

from fleetui.alerts.incidents import RUNAWAY_KINDS
from fleetui.model.text import count, one_line
from fleetui.model.update import Alert, Health
from fleetui.tui.keymap import Keymap
from fleetui.tui.listing import Listing
from fleetui.tui.styling import (
    ACCENT,
    ERROR,
    KEY,
    MUTED,
    STATE_TONES,
    SUCCESS,
    WARNING,
    hints,
    sentence,
    styled,
)
from fleetui.tui.widgets import Bar

_ALARMS = ("lost", "diverged", "dropped", "at_risk", "with_failed_writes", "unreachable")
_STATES = (
    *("waiting", "failed", "running_away", "stalled", "abandoned", "limited"),
    *("unread", "working"),
)
_STORE_TROUBLE = {"store.read_only": "REFUSES WRITES", "store.lost": "LOST DATA"}
_PROGRESS_CELLS = 30
_WHOLE_TAGS_FROM = 120
_MOST_NOTICES = 3
_ROWS_PER_NOTICE = 15


class Header(VerticalGroup):
    """The summary line, and under it as many notices as there is room for."""

    def __init__(self, keymap: Keymap, label: str, read_only: bool) -> None:
        super().__init__()
        self._keymap = keymap
        self._tags = [tag for tag in (label, "read-only" if read_only else "") if tag]
        self._summary = Bar(id="header")
        self._notices = [Bar() for _ in range(_MOST_NOTICES)]

    def compose(self) -> ComposeResult:
        yield from (self._summary, *self._notices)

    def show(self, listing: Listing, health: Health) -> None:
        is_roomy = self.app.size.width >= _WHOLE_TAGS_FROM
        tags = (tag if is_roomy else tag.partition(":")[0] for tag in self._tags)
        mode = styled(*((f"{tag}  ", WARNING) for tag in tags))
        self._summary.show(_summary(listing, health, self._keymap), mode + _store(health))
        lines = notices_of(listing, health, self._keymap)
        room = min(max(self.app.size.height // _ROWS_PER_NOTICE, 1), _MOST_NOTICES)
        shown, more = lines[:room], []
        if len(lines) > room or any(line.cell_length > self.app.size.width - 2 for line in shown):
            rest = f"{len(lines) - room} more" if len(lines) > room else "in full"
            more = [(self._keymap.shown("notices"), rest)]
        elif shared_runaways(health):
            more = [(self._keymap.shown("notices"), "act")]
        for at, bar in enumerate(self._notices):
            bar.display = at < len(shown)
            bar.show(shown[at : at + 1], hints(more if at == len(shown) - 1 else []))


def _summary(listing: Listing, health: Health, keymap: Keymap) -> list[Content]:
    totals, conditions = listing.totals, listing.totals.conditions
    items = [styled(("fleetui", KEY))]
    for name in (*_ALARMS, *_STATES):
        if conditions[name]:
            tone = STATE_TONES.get(name, ERROR)
            style = tone if tone == SUCCESS else f"bold {tone}"
            items.append(styled((f"{conditions[name]:,} {name.replace('_', ' ')}", style)))
    items.append(styled(count(totals.sessions, "session")))
    if totals.hidden and listing.layout.hides:
        items.append(
            styled(
                (f"{totals.hidden:,} hidden (", MUTED), (keymap.shown("hidden"), KEY), (")", MUTED)
            )
        )
    if health.hosts:
        items.append(styled(count(len(health.hosts), "host")))
    if totals.tokens:
        items.append(styled((totals.cost, MUTED)))
    if listing.order != "urgency":
        items.append(styled((f"by {listing.order}", MUTED)))
    return items


def _store(health: Health) -> Content:
    if health.store_error:
        return styled((f"{health.store} DOWN", f"bold {ERROR}"))
    for incident in health.all_incidents:
        if trouble := _STORE_TROUBLE.get(incident.kind):
            return styled((f"{health.store} {trouble}", f"bold {ERROR}"))
    return styled((f"{health.store} ", MUTED), ("ok", SUCCESS) if health.store_answered else "…")


def notices_of(listing: Listing, health: Health, keymap: Keymap) -> list[Content]:
    """The most pressing first."""
    lines = [_progress("Reading sessions", *health.progress)] if health.progress else []
    lines += (styled((f"! {one_line(alarm, 500)}", f"bold {ERROR}")) for alarm in health.alarms)
    lines += (
        styled((f"△ {sentence(alert.summary)}", WARNING)) for alert in shared_runaways(health)
    )
    if listing.totals.cut_off and (runs := _cut_off_here(listing, health)):
        said = (f"△ A crash or a reboot cut off {count(runs, 'run')}.  ", WARNING)
        lines.append(styled(said) + hints([(keymap.shown("recover"), "recover")]))
    if health.history and not (health.progress or health.store_error):
        lines.append(_progress("Reading the store", *health.history, about="about "))
    return lines + [
        styled(("△ ", WARNING), (one_line(notice, 500), MUTED)) for notice in health.notices
    ]


def shared_runaways(health: Health) -> list[Alert]:
    """A quota that is nearly used and an hour over budget, which no one row stands for."""
    return [alert for alert in health.alerts if alert.kind in RUNAWAY_KINDS and not alert.ref]


def _cut_off_here(listing: Listing, health: Health) -> int:
    """`recover` is for this host's runs alone."""
    elsewhere = {host.name for host in health.hosts if not host.is_local}
    return sum(row.cut_off and row.host not in elsewhere for row in listing.sessions.in_memory())


def _progress(what: str, done: int, total: int, about: str = "") -> Content:
    filled = _PROGRESS_CELLS * done // max(total, 1)
    bar = ("━" * filled, ACCENT), ("─" * (_PROGRESS_CELLS - filled), MUTED)
    return styled(f"… {what} ", *bar, f" {done:,} of {about}{total:,}")


def empty_state(health: Health, keymap: Keymap) -> Content:
    store = f"the {health.store} store{', which does not answer' if health.store_error else ''}"
    places = [*(one_line(place, 300) for place in health.looked_in), store]
    return styled(
        ("No sessions yet.\n\n", "bold"),
        "fleetui is watching:",
        *((f"\n  {place}", MUTED) for place in places),
        "\n\nA session appears here as soon as an agent writes to it.\nPress ",
        (keymap.shown("new"), KEY),
        " to start one, or run ",
        ("fleetui demo", KEY),
        " to see simulated agents.",
    )
