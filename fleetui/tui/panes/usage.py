"""Tokens, context and cost, and where a session lives."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from fleetui.model import labels
from fleetui.model.details import session_fields
from fleetui.model.session import Session
from fleetui.model.text import count, one_line
from fleetui.tui.ink import ACCENT, MUTED, WARNING, compact, ink, stack
from fleetui.tui.panes.pane import Pane
from fleetui.tui.totals import Totals

_GAUGE_CELLS = 16
_NEARLY_FULL = 0.8


class UsagePane(Pane):
    def compose(self) -> ComposeResult:
        self._text = Static()
        yield self._text

    def changed(self, session: Session | None, before: Session | None) -> None:
        if not session:
            return
        fields = _usage(session)
        if (group := self.roster.group_of(session.ref)) is not None:
            fields["its group"] = _sum(group)
        fields["the fleet"] = _sum(self.roster.totals)
        for name, text in session_fields(session).items():
            if text:
                fields.setdefault(name, ink(one_line(text, 500)))
        self._text.update(
            stack(ink((f"{name:<11}", MUTED)) + content for name, content in fields.items())
        )


def _usage(session: Session) -> dict[str, Content]:
    if not (tokens := session.tokens):
        return {"tokens": ink("unknown")}
    counts = {
        "in": tokens.input,
        "out": tokens.output,
        "cache read": tokens.cache_read,
        "cache write": tokens.cache_write,
    }
    source = "an estimate from list prices" if session.cost_estimated else "as the harness reports"
    if session.cost_usd is None:
        source = "its model has no known price"
    return {
        "tokens": ink(" · ".join(f"{compact(number)} {name}" for name, number in counts.items())),
        "context": _gauge(session) + ink(labels.context_label(session) or "unknown"),
        "cost": ink(labels.cost_label(session), (f"  {source}", MUTED)),
    }


def _gauge(session: Session) -> Content:
    if not (session.context_tokens and session.context_window):
        return ink()
    share = min(session.context_tokens / session.context_window, 1)
    filled = round(share * _GAUGE_CELLS)
    tone = WARNING if share >= _NEARLY_FULL else ACCENT
    return ink(("█" * filled, tone), ("░" * (_GAUGE_CELLS - filled) + " ", MUTED))


def _sum(totals: Totals) -> Content:
    sessions = count(totals.sessions, "session")
    return ink(f"{totals.cost} · {compact(totals.tokens)} tokens · {sessions}")
