"""A box with a title, a body and a row of choices, each with its key."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import HorizontalGroup, Vertical, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, Static

from fleetui.model.text import one_line
from fleetui.tui.styling import KEY, styled

T = TypeVar("T")


class Choice(NamedTuple):
    """An answer to a dialog, and the key that gives it."""

    key: str
    label: str


CANCEL = Choice("esc", "Cancel")
CLOSE = Choice("esc", "Close")
_MOST_CHOICES = 8


class ChoiceButton(Static, can_focus=True):
    """Shows a `Choice`, and gives it on Enter or a click."""

    ALLOW_SELECT = False
    BINDINGS = [Binding("enter,space", "press")]
    choice = CANCEL

    def render(self) -> Content:
        key, label = self.choice
        if self.has_focus:
            return styled((f" {key} {label} ", f"{KEY} reverse"))
        return styled((f" {key}", KEY), f" {label} ")

    def action_press(self) -> None:
        assert isinstance(self.screen, Dialog)
        self.screen.press(self.choice)

    on_click = action_press


class Field(HorizontalGroup):
    """A labelled line of text to type in."""

    def __init__(self, label: str, placeholder: str = "", value: str = "") -> None:
        super().__init__()
        self._label = label
        self.input = Input(value, placeholder, compact=True, select_on_focus=False)
        self.input.set_reactive(Input.cursor_blink, False)

    @property
    def text(self) -> str | None:
        return self.input.value.strip() or None

    def compose(self) -> ComposeResult:
        yield Static(self._label, markup=False)
        yield self.input


class Modal(ModalScreen[T | None], Generic[T]):
    """Its result is None if it was cancelled."""

    AUTO_FOCUS = ""
    BINDINGS = [Binding("escape,ctrl+c", "cancel", priority=True)]

    def answer(self, result: T | None) -> None:
        """Only the first answer counts: a key that is pressed twice gives a second."""
        if self.is_active:
            self.dismiss(result)

    def action_cancel(self) -> None:
        self.answer(None)


class Dialog(Modal[T]):
    """A box with a title, a body, fields and a row of choices. Subclasses fill those in."""

    BINDINGS = [
        Binding("tab", "app.focus_next", priority=True),
        Binding("shift+tab", "app.focus_previous", priority=True),
        Binding("left", "app.focus_previous"),
        Binding("right", "app.focus_next"),
        Binding("down,j", "scroll(1)"),
        Binding("up,k", "scroll(-1)"),
        Binding("pagedown", "scroll(10)"),
        Binding("pageup", "scroll(-10)"),
    ]

    def __init__(self, title: str, *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.heading = title
        self.scroller = VerticalScroll(can_focus=False)
        self._buttons = [ChoiceButton() for _ in range(_MOST_CHOICES)]
        self._choices: Sequence[Choice] = ()

    def compose(self) -> ComposeResult:
        with Vertical(id="box") as box:
            box.border_title = styled(one_line(self.heading))
            with self.scroller:
                yield from self.body()
            with Vertical(id="controls"):
                if fields := self.fields():
                    yield VerticalGroup(*fields, id="fields")
                yield HorizontalGroup(*self._buttons)

    def on_mount(self) -> None:
        self.watch(self.scroller, "show_vertical_scrollbar", self._say_if_there_is_more)

    def _say_if_there_is_more(self, is_cut_short: bool) -> None:
        self.query_one("#box").border_subtitle = "↑↓ for more" if is_cut_short else None

    def body(self) -> Sequence[Widget]:
        return ()

    def fields(self) -> Sequence[Widget]:
        """What stays in view however long the body is."""
        return ()

    def chosen(self, choice: Choice) -> None:
        """Called for any choice but the one that Esc makes."""

    def offer(self, choices: Sequence[Choice], focus: Choice | None = None) -> None:
        """The buttons are reused, so that no key finds them changed and the focus not yet moved."""
        self._choices = choices
        for button, choice in zip_longest(self._buttons, choices):
            button.display = choice is not None
            button.choice = choice or CANCEL
            button.refresh(layout=True)
            if choice and choice == focus:
                self.set_focus(button)

    def press(self, choice: Choice) -> None:
        if choice.key == CANCEL.key:
            self.answer(None)
        else:
            self.chosen(choice)

    def on_key(self, event: events.Key) -> None:
        for choice in self._choices:
            if choice.key == event.character:
                event.stop()
                self.press(choice)

    def action_scroll(self, lines: int) -> None:
        self.scroller.scroll_relative(y=lines, animate=False)


class Question(Dialog[Choice]):
    """Cancel has the focus, unless the first choice is `harmless`."""

    def __init__(
        self,
        title: str,
        body: Content | Widget,
        choices: Sequence[Choice] = (),
        *,
        harmless: bool = False,
        classes: str = "",
    ) -> None:
        super().__init__(title, classes=classes)
        self._body = body if isinstance(body, Widget) else Static(body)
        self._offered = [*choices, CANCEL if choices else CLOSE]
        self._harmless = harmless

    def body(self) -> Sequence[Widget]:
        return [self._body]

    def on_mount(self) -> None:
        self.offer(self._offered, self._offered[0 if self._harmless else -1])

    def chosen(self, choice: Choice) -> None:
        self.answer(choice)
