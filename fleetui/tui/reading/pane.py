"""The Transcript pane. It only draws, and passes on keys: a `Reader` does the work."""

from typing import get_args

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Input, Static

from fleetui.model.message import Match, View
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.state.context import Context
from fleetui.tui.ink import ACCENT, MUTED, WARNING, hints, ink
from fleetui.tui.keymap import Keymap
from fleetui.tui.lines import Lines
from fleetui.tui.reading.reader import Ask, Errand, Frame, Reader, Stage
from fleetui.tui.reading.typesetter import Typesetter

_VIEWS: tuple[View, ...] = get_args(View)
_VIEW_NAMES = {"resume": "what a resume would show", "raw": "raw entries"}
_WHEEL_LINES = 3


class _Lines(Lines):
    def on_resize(self) -> None:
        self.post_message(TranscriptView.Resized())


class _FindField(Input):
    BINDINGS = [Binding("escape", "blur")]

    def action_blur(self) -> None:
        self.query_ancestor(TranscriptView).focus()

    def on_blur(self) -> None:
        self.display = False


class TranscriptView(Vertical, can_focus=True):
    DEFAULT_CSS = """
    TranscriptView {
        _Lines { height: 1fr; }
        Static { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
        _FindField { display: none; dock: bottom; }
    }
    """
    FOCUS_ON_CLICK = False

    class Resized(Message):
        pass

    class Drawn(Message):
        def __init__(self, reader: Reader, frame: Frame | Exception) -> None:
            super().__init__()
            self.reader, self.frame = reader, frame

    def __init__(self, context: Context, ask: Ask, keymap: Keymap) -> None:
        super().__init__(classes="transcript")
        self.view: View = "all"
        self.frame = Frame([])
        self._fleet_context, self._ask, self._keymap = context, ask, keymap
        self._session: Session | None = None
        self._match: Match | None = None
        self._reader: Reader | None = None
        self._typesetter: Typesetter | None = None
        self._sought = ""
        self._lines, self._status = _Lines(), Static()
        self._field = _FindField(placeholder="find", compact=True, classes="typing")
        self._field.set_reactive(Input.cursor_blink, False)

    def compose(self) -> ComposeResult:
        yield from (self._lines, self._status, self._field)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._redress())
        self._draw(self.frame)

    def show(self, session: Session | None, match: Match | None = None) -> None:
        """Point it at a session, or at a newer row of the same one, which is how it follows."""
        before, self._session = self._session, session
        if not (session and before and session.ref == before.ref and match == self._match):
            self._stop_reading()
            self._match, self._sought = match, match.words[0] if match else ""
            self._draw(Frame([]))
        self._restage()

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    on_unmount = _stop_reading

    def _redress(self) -> None:
        self._typesetter = None
        self._restage()

    def _restage(self) -> None:
        width, height = self._lines.size
        if not (self._session and width and height):
            return
        if not self._typesetter or self._typesetter.width != width:
            self._typesetter = Typesetter(self.app.theme_variables, self.app.no_color, width)
        stage = Stage(self._session, self.view, self._typesetter, height, self.has_focus)
        if self._reader:
            self._reader.restage(stage)
        else:
            self._reader = Reader(self._fleet_context, self._ask, stage, self._match, self._deliver)

    def on_transcript_view_resized(self) -> None:
        self._restage()

    on_focus = on_blur = on_transcript_view_resized

    def _deliver(self, reader: Reader, frame: Frame | Exception) -> None:
        self.post_message(self.Drawn(reader, frame))

    def on_transcript_view_drawn(self, drawn: Drawn) -> None:
        drawn.stop()
        if isinstance(drawn.frame, Exception):
            raise drawn.frame
        if drawn.reader is self._reader:
            self._draw(drawn.frame)

    def _draw(self, frame: Frame) -> None:
        self.frame = frame
        self._lines.draw(frame.lines)
        status = Content("   ").join(self._status_parts(frame))
        self._status.display = bool(status)
        self._status.update(status, layout=False)

    def _status_parts(self, frame: Frame) -> list[Content]:
        parts = [ink((one_line(text), WARNING)) for text in (frame.trouble, *frame.notes) if text]
        if name := _VIEW_NAMES.get(self.view):
            parts.append(ink((name, f"bold {ACCENT}")))
        if self.has_focus_within:
            offered = {"fold": "fold", "find": "find", "view": "view", "previous_prompt": "prompt"}
            offered |= {"earlier_match": "earlier", "later_match": "later"} if self._sought else {}
            offered |= {} if frame.following else {"bottom": "follow"}
            parts.append(hints((self._keymap.shown(name), word) for name, word in offered.items()))
        elif not frame.following:
            parts.append(ink(("not following", MUTED)))
        return parts

    def _do(self, errand: Errand) -> None:
        if self._reader:
            self._reader.do(errand)

    def action_move(self, distance: int) -> None:
        self._do(lambda viewport: viewport.move(distance))

    def action_page(self, direction: int) -> None:
        self._scroll(direction * max(1, self._lines.size.height - 1))

    def _scroll(self, distance: int) -> None:
        self._do(lambda viewport: viewport.move(distance, scrolling=True))

    def action_prompt(self, direction: int) -> None:
        self._do(lambda viewport: viewport.next_prompt(direction))

    def action_start(self) -> None:
        self._do(lambda viewport: viewport.go_to(viewport.outline.first()))

    def action_follow(self) -> None:
        self._do(lambda viewport: viewport.go_to(None))

    def action_fold(self) -> None:
        self._do(lambda viewport: viewport.toggle())

    def action_fold_all(self) -> None:
        self._do(lambda viewport: viewport.toggle_all())

    def action_view(self) -> None:
        self.view = _VIEWS[(_VIEWS.index(self.view) + 1) % len(_VIEWS)]
        self._restage()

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
