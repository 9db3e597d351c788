"""Tokens, context and cost, where a session lives, and what has changed there."""

import asyncio

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from fleetui import log
from fleetui.model import labels
from fleetui.model.details import session_fields
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session
from fleetui.model.text import count, one_line
from fleetui.model.totals import Totals
from fleetui.model.worktree import WorktreeChanges
from fleetui.tui.panes.pane import SessionPane
from fleetui.tui.styling import ACCENT, MUTED, WARNING, compact, stack, styled

_GAUGE_CELLS = 16
_NEARLY_FULL = 0.8
_FILES_LISTED = 30
_ASK_AFTER = 0.15
"""A cursor that is only passing over a row runs no git."""


class UsagePane(SessionPane):
    """The session's figures and fields, with its group's and the fleet's totals."""

    def compose(self) -> ComposeResult:
        self._text, self._files = Static(), Static()
        self._files.display = False
        yield from (self._files, self._text)

    def changed(self, session: Session | None, before: Session | None) -> None:
        if not session:
            return
        if not before or _version(before) != _version(session):
            if not before or before.ref != session.ref:
                self._files.display = False
            if session.repo:
                self.run_worker(self._list_changes(session), group="changes", exclusive=True)
        fields = _usage(session)
        if (group := self.listing.group_of(session)) is not None:
            fields["its group"] = _sum(group)
        fields["the fleet"] = _sum(self.listing.totals)
        for name, text in session_fields(session).items():
            if text:
                fields.setdefault(name, styled(one_line(text, 500)))
        self._text.update(
            stack(styled((f"{name:<11}", MUTED)) + content for name, content in fields.items())
        )

    async def _list_changes(self, session: Session) -> None:
        await asyncio.sleep(_ASK_AFTER)
        operator = self.operators.of_agent(session)
        with log.tolerating("asking git about a worktree", *FAILURES):
            changes = await asyncio.to_thread(operator.worktree_changes, session, True)
            if self.session and self.session.ref == session.ref:
                self._files.update(_changes(changes))
                self._files.display = True


def _changes(changes: WorktreeChanges) -> Content:
    files = [*changes.uncommitted, *changes.committed]
    lines = [styled((f"{'changes':<11}", MUTED), changes.summary)]
    lines += (styled(f"{'':11}{how:<3}{one_line(path)}") for how, path in files[:_FILES_LISTED])
    if len(files) > _FILES_LISTED:
        lines.append(styled((f"{'':11}and {len(files) - _FILES_LISTED:,} more", MUTED)))
    return stack(lines)


def _version(session: Session) -> object:
    return session.ref, session.repo, session.state


def _usage(session: Session) -> dict[str, Content]:
    if not (tokens := session.tokens):
        return {"tokens": styled("unknown")}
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
        "tokens": styled(
            " · ".join(f"{compact(number)} {name}" for name, number in counts.items())
        ),
        "context": _gauge(session) + styled(labels.context_label(session) or "unknown"),
        "cost": styled(labels.cost_label(session), (f"  {source}", MUTED)),
    }


def _gauge(session: Session) -> Content:
    if not (session.context_tokens and session.context_window):
        return styled()
    share = min(session.context_tokens / session.context_window, 1)
    filled = round(share * _GAUGE_CELLS)
    tone = WARNING if share >= _NEARLY_FULL else ACCENT
    return styled(("█" * filled, tone), ("░" * (_GAUGE_CELLS - filled) + " ", MUTED))


def _sum(totals: Totals) -> Content:
    sessions = count(totals.sessions, "session")
    return styled(f"{totals.cost} · {compact(totals.tokens)} tokens · {sessions}")
