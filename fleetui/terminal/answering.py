"""Answering an agent's dialogs by what the answer means, and interrupting its turn."""

from contextlib import suppress

from fleetui.harnesses.screens import AgentView
from fleetui.model.dialogs import NO_DIALOG, AgentDialog, Decision, DialogChoice
from fleetui.model.errors import FleetuiError, Refused, quotation
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.terminal.connection import Target
from fleetui.terminal.input_box import fill, set_draft_aside
from fleetui.terminal.keyboard import AgentEnded, Keyboard, keyboard_of

_OPENING = 0.6
"""Seconds for which a new dialog may ignore keys, in case they were meant for the input box."""
_BY_KEYS = "answer it with its own keys (`send --keys`), or attach"


class ScreenRefusal(Refused):
    """A refusal that quotes the screen, which events are not told."""

    def __init__(self, reason: str, dialog: AgentDialog) -> None:
        self._reason = reason
        listed = () if dialog.kind == "approval" else dialog.choices
        choices = (f"{choice.key}. {choice.label}" for choice in listed)
        super().__init__(f"{reason}. It is waiting{quotation(' '.join((dialog.text, *choices)))}")

    @property
    def recorded(self) -> str:
        return self._reason


def recognise(keyboard: Keyboard, expected: str | None, patience: float = 0) -> AgentView:
    """The view, once it is a box or a dialog that has been open long enough to take keys.

    `expected` is the id of the dialog that the person saw, or `NO_DIALOG`. None accepts any.
    """
    view = keyboard.wait(lambda view: view.box or view.dialog, patience=patience) or AgentView()
    if seen := view.dialog:
        has_changed = keyboard.wait(lambda view: _id(view) != seen.id, patience=_OPENING)
        if has_changed:  # It was half drawn, or has just been answered.
            keyboard.wait(lambda view: view.box or view.dialog, _OPENING)
        view = keyboard.look()
    if expected is None or expected == _id(view):
        return view
    if view.dialog is None:
        raise Refused("that dialog has closed, so nothing was typed")
    which = "a dialog" if expected == NO_DIALOG else "another dialog"
    raise ScreenRefusal(f"{which} is open, so nothing was typed", view.dialog)


def _id(view: AgentView) -> str:
    return view.dialog.id if view.dialog else NO_DIALOG


def decide(
    context: Context, target: Target, decision: Decision, expected: str | None = None
) -> AgentDialog:
    """Approve this once, or deny. Returns the dialog, which has been seen to close."""
    with keyboard_of(context, target, decision) as keyboard:
        view = recognise(keyboard, expected)
        if not (dialog := view.dialog):
            raise Refused("it is not asking for approval") if view.box else unrecognised()
        if not (choice := dialog.choice_for(decision)):
            fix = "`send` answers it" if dialog.kind == "question" else _BY_KEYS
            raise ScreenRefusal(f"its dialog is not an approval that fleetui knows; {fix}", dialog)
        _pick(keyboard, view, dialog, choice)
        return dialog


def answer(keyboard: Keyboard, view: AgentView, dialog: AgentDialog, text: str) -> list[str]:
    """What `send` does at a dialog: a key picks its choice, and only a question takes words."""
    if view.own_words is not None:
        raise ScreenRefusal(f"somebody has begun to write an answer; {_BY_KEYS}", dialog)
    if dialog.kind == "other" and len(text) == 1:
        keyboard.press(text)
        return []
    for choice in dialog.choices:
        if len(text) == 1 and text in (choice.key, choice.shortcut):
            if choice.meaning == "own_words":
                raise ScreenRefusal("that choice needs words: send those instead", dialog)
            _pick(keyboard, view, dialog, choice)
            return [f"Chose “{choice.label}”."]
    if view.keys_to_own_words:
        _write_answer(keyboard, view, dialog, text)
        return ["Sent as the answer to its question."]
    reasons = {
        "approval": "text cannot answer an approval; use `approve` or `deny` first",
        "question": f"this question takes only the keys of its choices; {_BY_KEYS}",
        "other": f"text cannot answer this dialog; {_BY_KEYS}",
    }
    raise ScreenRefusal(reasons[dialog.kind], dialog)


def _pick(keyboard: Keyboard, view: AgentView, dialog: AgentDialog, choice: DialogChoice) -> None:
    _reach(keyboard, view, dialog)
    keyboard.press(choice.key)
    _see_it_close(keyboard, dialog)


def _write_answer(keyboard: Keyboard, view: AgentView, dialog: AgentDialog, text: str) -> None:
    def field(view: AgentView) -> str | None:
        return view.own_words if _id(view) == dialog.id else None

    _reach(keyboard, view, dialog)
    keyboard.press(*view.keys_to_own_words, gap=0.05)
    opened = keyboard.wait(lambda view: field(view) == "")
    selected = opened and opened.dialog and opened.dialog.selected
    if not opened or (selected and selected.meaning != "own_words"):
        raise FleetuiError(f"its field for an answer did not open; {_BY_KEYS}")
    fill(keyboard, text, field)
    keyboard.press("enter")
    _see_it_close(keyboard, dialog)


def _reach(keyboard: Keyboard, view: AgentView, dialog: AgentDialog) -> None:
    """Give the dialog the keyboard, which a draft or the scrollback may have."""
    if not (view.box or view.keys_to_dialog):
        return
    set_draft_aside(keyboard, view)
    keyboard.press(*view.keys_to_dialog)
    if not keyboard.wait(
        lambda view: _id(view) == dialog.id and not (view.box or view.keys_to_dialog), _OPENING
    ):
        raise FleetuiError("its dialog would not take the keyboard, so nothing was chosen")


def _see_it_close(keyboard: Keyboard, dialog: AgentDialog) -> None:
    """The key is never repeated: the next dialog may look the same."""
    with suppress(AgentEnded):
        if not keyboard.wait(lambda view: _id(view) != dialog.id):
            raise FleetuiError("the answer was typed, but that dialog is still shown; look at it")


def interrupt(context: Context, target: Target) -> bool:
    """End the turn, at an approval or a question too. Returns False if none was under way."""
    with keyboard_of(context, target, "interrupt") as keyboard:
        view = recognise(keyboard, None)
        if not (view.box or view.dialog):
            raise unrecognised()
        key = keyboard.habits.interrupt_key
        if view.dialog and view.dialog.kind == "other":
            raise ScreenRefusal(f"a dialog is in the way; {_BY_KEYS}", view.dialog)
        # A screen may not show a reply that is streaming. Ctrl+C on a guess could end the agent.
        is_said_to_work = isinstance(target, Session) and target.state in ("working", "stalled")
        if not (view.dialog or view.is_working or (is_said_to_work and key == "escape")):
            return False
        if view.dialog:
            _reach(keyboard, view, view.dialog)
        elif key == "ctrl+c":  # Which would only wipe a draft.
            set_draft_aside(keyboard, view)
        keyboard.press(key)

        def has_stopped(now: AgentView) -> bool:
            has_gone_on = view.has_queue and not now.has_queue
            return bool(now.box and not now.dialog and (has_gone_on or not now.is_working))

        if not keyboard.wait(has_stopped, 0.15):
            raise FleetuiError(f"{key} was pressed, but its turn has not ended; look at it")
        return True


def unrecognised() -> Refused:
    return Refused(
        "its screen shows neither an input box nor a dialog that fleetui knows, so nothing was "
        "typed; `peek` shows it, and `send --keys` or attach can answer it"
    )
