"""The thread that reads and lays out one session. The view sends it commands, and gets frames."""

from collections.abc import Callable
from itertools import chain
from queue import SimpleQueue
from typing import NamedTuple

from textual.strip import Strip

from fleetui import log
from fleetui.actions.operators import Operators
from fleetui.model.errors import FAILURES, explain
from fleetui.model.message import Match, View
from fleetui.model.session import Session
from fleetui.transcripts.session_transcripts import NoTranscript
from fleetui.tui.reading.message_tree import MessageTree
from fleetui.tui.reading.renderer import MessageRenderer
from fleetui.tui.reading.viewport import Viewport
from fleetui.worker import UNTIL_WOKEN, Worker

ViewportCommand = Callable[[Viewport], object]


class FrameRequest(NamedTuple):
    """What the view wants to show, and how."""

    session: Session
    view: View
    renderer: MessageRenderer
    height: int
    focused: bool


class Frame(NamedTuple):
    """The lines in view, and what the status line says of them."""

    lines: list[Strip]
    following: bool = True
    notes: tuple[str, ...] = ()
    trouble: str | None = None


class TranscriptReader:
    """Each session gets its own, so that a slow store or host holds up no other."""

    def __init__(
        self,
        operators: Operators,
        request: FrameRequest,
        match: Match | None,
        deliver: Callable[["TranscriptReader", Frame], None],
    ) -> None:
        self._match = match
        self._operators, self._deliver = operators, deliver
        self._request = request
        self._applied: FrameRequest | None = None
        self._viewport: Viewport | None = None
        self._words = match.words if match else ()
        self._not_found = False
        self._latest: object = None
        self._commands: SimpleQueue[ViewportCommand] = SimpleQueue()
        self._worker = Worker("transcript reader", self._step, finish=self._close_conversation)
        self._worker.start()

    def update(self, request: FrameRequest) -> None:
        self._request = request
        self._worker.wake()

    def do(self, command: ViewportCommand) -> None:
        self._latest = command
        self._commands.put(command)
        self._worker.wake()

    def find(self, text: str, direction: int) -> None:
        """Any later command cancels the search."""

        def command(viewport: Viewport) -> None:
            self._words = (text,) if text else ()
            found = not text or viewport.find(text, direction, lambda: self._latest is command)
            self._not_found = not found and self._latest is command

        self.do(command)

    def close(self) -> None:
        self._latest = None
        self._worker.stop()

    def _step(self) -> float:
        commands = [self._commands.get() for _ in range(self._commands.qsize())]
        self._deliver(self, self._frame(commands))
        return UNTIL_WOKEN

    def _close_conversation(self) -> None:
        if self._viewport:
            self._viewport.tree.conversation.close()

    def _report(self, error: Exception) -> str:
        # A session that has only just begun has none, and a closing dashboard stops its engine.
        if not (isinstance(error, NoTranscript) or self._worker.is_stopping):
            log.failure(f"reading the transcript of {self._request.session.id}", error)
        return explain(error)

    def _frame(self, commands: list[ViewportCommand]) -> Frame:
        """What cannot be brought up to date is shown as it was, with the reason."""
        request, trouble = self._request, None
        try:
            self._take(request)
        except FAILURES as error:
            trouble = self._report(error)
        if not (viewport := self._viewport):
            return Frame([], trouble=trouble)
        try:
            for command in commands:
                self._not_found = False
                command(viewport)
            lines = viewport.frame(self._words, request.focused)
            notes = viewport.tree.conversation.transcript().notes
        except FAILURES as error:
            return Frame([], trouble=self._report(error))
        trouble = f"{self._words[0]}: not found" if self._not_found else trouble
        return Frame(lines, viewport.cursor is None, tuple(notes), trouble)

    def _take(self, request: FrameRequest) -> None:
        before, viewport = self._applied, self._viewport
        if not (before and viewport) or request.view != before.view:
            self._open(request)
            self._applied = request
            return
        self._applied = request
        if request.renderer is not before.renderer or request.height != before.height:
            viewport.set_layout(request.renderer, request.height)
        if request.session is not before.session:
            viewport.tree.forget_pages()
            transcripts = self._operators.here.transcripts(request.session.ref)
            if not viewport.tree.conversation.catch_up(transcripts):
                viewport.start_over()
            viewport.read_again()

    def _open(self, request: FrameRequest) -> None:
        source = self._match.source if self._match else None
        tree = MessageTree(self._operators.open_conversation(request.session, request.view, source))
        before, self._viewport = self._viewport, Viewport(tree, request.renderer, request.height)
        if before is None:
            self._jump(self._viewport)
            return
        before.tree.conversation.close()
        if before.cursor:
            outermost = [*before.cursor.node.ancestors, before.cursor.node][0]
            self._viewport.go_to(tree.first(outermost.message.at))

    def _jump(self, viewport: Viewport) -> None:
        match, tree = self._match, viewport.tree
        if match is None or match.source is None or match.offset is None:
            return
        position = tree.conversation.transcript(match.subagent).position(match.source, match.offset)
        parent = None
        if match.subagent and (first := tree.first()):
            nodes = chain([first], tree.walk(first, 1, everything=True))
            parent = next((node for node in nodes if node.message.subagent == match.subagent), None)
        if position is None or (match.subagent and parent is None):
            return
        if node := tree.first(position, parent):
            viewport.show(node, [" ".join(match.words), *match.words])
