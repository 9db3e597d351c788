"""A transcript on the screen. It only draws, and passes on keys: its reader does the work."""

from typing import get_args

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Input, Static

from fleetui.actions.operators import Operators
from fleetui.model.message import Match, View
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.keymap import Keymap
from fleetui.tui.reading.reader import Frame, FrameRequest, TranscriptReader, ViewportCommand
from fleetui.tui.reading.renderer import MessageRenderer
from fleetui.tui.styling import ACCENT, MUTED, WARNING, hints, styled
from fleetui.tui.widgets import Lines

_VIEWS: tuple[View, ...] = get_args(View)
_VIEW_NAMES = {"resume": "what a resume would show", "raw": "raw entries"}
_WHEEL_LINES = 3


class _Lines(Lines):
    """The lines of the transcript. Their size decides how it is laid out."""

    def on_resize(self) -> None:
        self.post_message(TranscriptView.Resized())


class _FindField(Input):
    """The line in which to type what to find. It shows only while it has the focus."""

    BINDINGS = [Binding("escape", "blur")]

    def action_blur(self) -> None:
        self.query_ancestor(TranscriptView).focus()

    def on_blur(self) -> None:
        self.display = False


class TranscriptView(Vertical, can_focus=True):
    """Draws the frames that its reader makes, and turns keys into commands for it."""

    DEFAULT_CSS = """
    TranscriptView {
        _Lines { height: 1fr; }
        Static { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
        _FindField { display: none; dock: bottom; }
    }
    """
    FOCUS_ON_CLICK = False

    class Resized(Message):
        """There is a different amount of room for the lines."""

    class Drawn(Message):
        """A frame, from a reader's thread."""

        def __init__(self, reader: TranscriptReader, frame: Frame) -> None:
            super().__init__()
            self.reader, self.frame = reader, frame

    def __init__(self, operators: Operators, keymap: Keymap) -> None:
        super().__init__(classes="transcript")
        self.view: View = "all"
        self.frame = Frame([])
        self._operators, self._keymap = operators, keymap
        self._session: Session | None = None
        self._match: Match | None = None
        self._reader: TranscriptReader | None = None
        self._renderer: MessageRenderer | None = None
        self._sought = ""
        self._lines, self._status = _Lines(), Static()
        self._field = _FindField(placeholder="find", compact=True, classes="typing")
        self._field.set_reactive(Input.cursor_blink, False)

    def compose(self) -> ComposeResult:
        yield from (self._lines, self._status, self._field)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._on_new_theme())
        self._draw(self.frame)

    def show(self, session: Session | None, match: Match | None = None) -> None:
        """Point it at a session, or at a newer row of the same one, which is how it follows."""
        before, self._session = self._session, session
        if not (session and before and session.ref == before.ref and match == self._match):
            self._stop_reading()
            self._match, self._sought = match, match.words[0] if match else ""
            self._draw(Frame([]))
        self._request_frame()

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    on_unmount = _stop_reading

    def _on_new_theme(self) -> None:
        self._renderer = None
        self._request_frame()

    def _request_frame(self) -> None:
        width, height = self._lines.size
        if not (self._session and width and height):
            return
        if not self._renderer or self._renderer.width != width:
            self._renderer = MessageRenderer(self.app.theme_variables, self.app.no_color, width)
        request = FrameRequest(self._session, self.view, self._renderer, height, self.has_focus)
        if self._reader:
            self._reader.update(request)
        else:
            self._reader = TranscriptReader(self._operators, request, self._match, self._deliver)

    def on_transcript_view_resized(self) -> None:
        self._request_frame()

    on_focus = on_blur = on_transcript_view_resized

    def _deliver(self, reader: TranscriptReader, frame: Frame) -> None:
        self.post_message(self.Drawn(reader, frame))

    def on_transcript_view_drawn(self, drawn: Drawn) -> None:
        drawn.stop()
        if drawn.reader is self._reader:
            self._draw(drawn.frame)

    def _draw(self, frame: Frame) -> None:
        self.frame = frame
        self._lines.draw(frame.lines)
        status = Content("   ").join(self._status_parts(frame))
        self._status.display = bool(status)
        self._status.update(status, layout=False)

    def _status_parts(self, frame: Frame) -> list[Content]:
        parts = [
            styled((one_line(text), WARNING)) for text in (frame.trouble, *frame.notes) if text
        ]
        if name := _VIEW_NAMES.get(self.view):
            parts.append(styled((name, f"bold {ACCENT}")))
        if self.has_focus_within:
            offered = {"fold": "fold", "find": "find", "view": "view", "previous_prompt": "prompt"}
            offered |= {"earlier_match": "earlier", "later_match": "later"} if self._sought else {}
            offered |= {} if frame.following else {"bottom": "follow"}
            parts.append(hints((self._keymap.shown(name), word) for name, word in offered.items()))
        elif not frame.following:
            parts.append(styled(("not following", MUTED)))
        return parts

    def _do(self, command: ViewportCommand) -> None:
        if self._reader:
            self._reader.do(command)

    def action_move(self, distance: int) -> None:
        self._do(lambda viewport: viewport.move(distance))

    def action_page(self, direction: int) -> None:
        self._scroll(direction * max(1, self._lines.size.height - 1))

    def _scroll(self, distance: int) -> None:
        self._do(lambda viewport: viewport.move(distance, scrolling=True))

    def action_prompt(self, direction: int) -> None:
        self._do(lambda viewport: viewport.next_prompt(direction))

    def action_start(self) -> None:
        self._do(lambda viewport: viewport.go_to(viewport.tree.first()))

    def action_follow(self) -> None:
        self._do(lambda viewport: viewport.go_to(None))

    def action_fold(self) -> None:
        self._do(lambda viewport: viewport.toggle())

    def action_fold_all(self) -> None:
        self._do(lambda viewport: viewport.toggle_all())

    def action_view(self) -> None:
        self.view = _VIEWS[(_VIEWS.index(self.view) + 1) % len(_VIEWS)]
        self._request_frame()

    def action_ask_what_to_find(self) -> None:
        self._field.display, self._field.value = True, ""
        self.screen.set_focus(self._field)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self._sought = event.value
        self.screen.set_focus(self)
        self.action_find(-1)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()

    def action_find(self, direction: int) -> None:
        if self._reader:
            self._reader.find(self._sought, direction)

    def on_mouse_scroll_down(self) -> None:
        self._scroll(_WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-_WHEEL_LINES)

    def on_click(self, event: events.Click) -> None:
        if self._lines.region.contains_point(event.screen_offset):
            row = event.screen_y - self._lines.region.y
            self._do(lambda viewport: viewport.point_at(row))
            self.action_fold()
