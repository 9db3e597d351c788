"""The thread that reads and lays out one session. The pane sends it errands and draws frames."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

from textual.strip import Strip

from fleetui.actions.remote_conversation import RemoteConversation
from fleetui.model.errors import FAILURES, explain
from fleetui.model.message import Match, View
from fleetui.model.session import Session
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.tui.reading.outline import Outline
from fleetui.tui.reading.typesetter import Typesetter
from fleetui.tui.reading.viewport import Viewport

Ask = Callable[[Callable[[SessionTable], SessionTranscripts]], Future[SessionTranscripts]]
Errand = Callable[[Viewport], object]
_AS_GOOD_IN_THE_STORE = ("synced", "pending", "sole")


class Stage(NamedTuple):
    """What the pane wants to show, and how."""

    session: Session
    view: View
    typesetter: Typesetter
    height: int
    focused: bool


class Frame(NamedTuple):
    lines: list[Strip]
    following: bool = True
    notes: tuple[str, ...] = ()
    trouble: str | None = None


class Reader:
    """Each session gets its own, so that a slow store or host holds up no other."""

    def __init__(
        self,
        context: Context,
        ask: Ask,
        stage: Stage,
        match: Match | None,
        deliver: Callable[["Reader", Frame | Exception], None],
    ) -> None:
        self._match = match
        self._context, self._ask, self._deliver = context, ask, deliver
        self._stage = stage
        self._staged: Stage | None = None
        self._viewport: Viewport | None = None
        self._words = match.words if match else ()
        self._not_found = False
        self._latest: object = None
        self._closed = False
        self._errands: SimpleQueue[Errand | None] = SimpleQueue()
        self._errands.put(None)
        Thread(target=self._run, name="transcript", daemon=True).start()

    def restage(self, stage: Stage) -> None:
        self._stage = stage
        self._errands.put(None)

    def do(self, errand: Errand) -> None:
        self._latest = errand
        self._errands.put(errand)

    def find(self, text: str, direction: int) -> None:
        """Any later errand calls it off."""

        def errand(viewport: Viewport) -> None:
            self._words = (text,) if text else ()
            found = not text or viewport.find(text, direction, lambda: self._latest is errand)
            self._not_found = not found and self._latest is errand

        self.do(errand)

    def close(self) -> None:
        self._closed, self._latest = True, None
        self._errands.put(None)

    def _run(self) -> None:
        try:
            while not self._closed:
                errands = [self._errands.get()]
                errands += (self._errands.get() for _ in range(self._errands.qsize()))
                if not self._closed:
                    self._deliver(self, self._frame(list(filter(None, errands))))
        except Exception as bug:
            self._deliver(self, bug)
        finally:
            if self._viewport:
                self._viewport.outline.book.close()

    def _frame(self, errands: list[Errand]) -> Frame:
        """What cannot be brought up to date is shown as it was, with the reason."""
        stage, trouble = self._stage, None
        try:
            self._take(stage)
        except FAILURES as error:
            trouble = explain(error)
        if not (viewport := self._viewport):
            return Frame([], trouble=trouble)
        try:
            for errand in errands:
                self._not_found = False
                errand(viewport)
            lines = viewport.frame(self._words, stage.focused)
            notes = viewport.outline.book.transcript().notes
        except FAILURES as error:
            return Frame([], trouble=explain(error))
        trouble = f"{self._words[0]}: not found" if self._not_found else trouble
        return Frame(lines, viewport.cursor is None, tuple(notes), trouble)

    def _take(self, stage: Stage) -> None:
        before, viewport = self._staged, self._viewport
        if not (before and viewport) or stage.view != before.view:
            self._open(stage)
            self._staged = stage
            return
        self._staged = stage
        if stage.typesetter is not before.typesetter or stage.height != before.height:
            viewport.dress(stage.typesetter, stage.height)
        if stage.session is not before.session:
            viewport.outline.forget_pages()
            if not viewport.outline.book.catch_up(self._transcripts(stage.session)):
                viewport.start_over()

    def _open(self, stage: Stage) -> None:
        outline = Outline(self._book(stage))
        before, self._viewport = self._viewport, Viewport(outline, stage.typesetter, stage.height)
        if before is None:
            self._jump(self._viewport)
            return
        before.outline.book.close()
        if before.cursor:
            outermost = [*before.cursor.leaf.ancestors, before.cursor.leaf][0]
            self._viewport.go_to(outline.first(outermost.message.at))

    def _book(self, stage: Stage) -> OpenConversation | RemoteConversation:
        session, transcripts = stage.session, self._transcripts(stage.session)
        holding = self._match.source if self._match else None
        is_here = session.host == self._context.settings.host or holding
        if not is_here and not (
            transcripts.copies.stored and session.mirror in _AS_GOOD_IN_THE_STORE
        ):
            with suppress(*FAILURES if transcripts.copies.fullest else ()):
                return RemoteConversation(self._context, session, stage.view)
        return OpenConversation(self._context, transcripts, stage.view, source_path=holding)

    def _transcripts(self, session: Session) -> SessionTranscripts:
        return self._ask(lambda table: SessionTranscripts.of(table, session.ref)).result()

    def _jump(self, viewport: Viewport) -> None:
        match, outline = self._match, viewport.outline
        if match is None or match.source is None or match.offset is None:
            return
        position = outline.book.transcript(match.subagent).position(match.source, match.offset)
        parent = None
        if match.subagent and (first := outline.first()):
            leaves = chain([first], outline.walk(first, 1, everything=True))
            parent = next(
                (leaf for leaf in leaves if leaf.message.subagent == match.subagent), None
            )
        if position is None or (match.subagent and parent is None):
            return
        if leaf := outline.first(position, parent):
            viewport.show(leaf, [" ".join(match.words), *match.words])
