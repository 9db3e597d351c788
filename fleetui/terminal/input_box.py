"""Getting a text into an agent's input box, alone, and out again as a prompt.

Each step is seen on the screen before the next is taken. Text is always pasted, since no dialog
takes a paste for one of its keys, and Enter is pressed only while the box holds that text.
"""

import re
import unicodedata
from collections.abc import Callable

from fleetui.harnesses.screens import AgentView, InputBox, InputHabits
from fleetui.model.errors import FleetuiError, Refused
from fleetui.terminal.keyboard import AgentEnded, Keyboard

_SETTLE = 0.15
"""An Enter that comes sooner after a paste can be taken for part of it."""
_MOMENT, _COMMAND_PATIENCE = 1.0, 5.0
_COMMAND = re.compile(r"/[\w:-]+(?=\s|$)")
_LOOSE_END = re.compile(r"(?<!\S)[@$:/#?]\S*$|\\$")
"""After such a word, Enter would pick a completion or start a new line. A space closes it."""
_WORD = re.compile(r"\s*\S{1,200}\s*\Z|\s*\S{1,200}")
_MOST_PIECES = 50
_MAY_SCROLL = 3
_BACKSPACE, _DELETE, _ENTER = b"\x7f", b"\x1b[3~", b"\r"
_ESCAPE = b"\x1b[27u"
"""In this form it cannot be taken for Alt with the key after it."""


def submit(keyboard: Keyboard, view: AgentView, text: str) -> list[str]:
    """Returns what the sender should know besides that the text was sent."""
    habits = keyboard.habits
    if text.strip().lower() in habits.quitting_words:
        raise Refused(
            f"{keyboard.harness.title} would take that word as an order to exit; "
            "say more, or use `fleetui stop`"
        )
    notes = set_draft_aside(keyboard, view, may_erase=True)
    # After a space, `!` does not start a shell command. The harnesses drop the space.
    typed = f" {text}" if text.startswith("!") else text
    view = fill(keyboard, typed, _text_in_box)
    _enter(keyboard, view, text)
    if "\t" in text and habits.expands_tabs:
        notes.append(f"{keyboard.harness.title} turns each tab into spaces.")
    return notes


def set_draft_aside(keyboard: Keyboard, view: AgentView, *, may_erase: bool = False) -> list[str]:
    """Empty the box, and say what became of its draft. Only a caller that shows that may erase."""
    if not (box := view.box) or not (box.text or box.is_shell):
        return []
    habits, draft = keyboard.habits, " ".join(box.text.split())
    is_all_shown = not (box.is_cut or re.search(habits.paste_label, box.text))
    if not (box.has_stash or box.is_shell):
        keyboard.press(habits.set_aside_key)
        note = f"Its draft “{draft}” is {habits.draft_is}."
    elif is_all_shown and (may_erase or not draft):
        _erase(keyboard, box)
        note = f"Its draft “{draft}” had nowhere to go, and was erased."
    else:
        raise Refused("it has a draft that cannot be set aside; attach, and send or clear it")
    if not keyboard.wait(_is_clear, _SETTLE):
        raise FleetuiError("its input box holds a draft that would not go; attach, and clear it")
    return [note] if draft else []


def _is_clear(view: AgentView) -> bool:
    return not (view.box.text or view.box.is_shell) if view.box else view.dialog is not None


def _erase(keyboard: Keyboard, box: InputBox) -> None:
    """On both sides of the cursor. A Backspace too many leaves shell mode."""
    presses = 2 * len(box.text) + 1
    keyboard.type(_DELETE * presses + _BACKSPACE * presses)


def _text_in_box(view: AgentView) -> str | None:
    return view.box.text if view.box and not view.box.is_shell else None


def fill(keyboard: Keyboard, text: str, field: Callable[[AgentView], str | None]) -> AgentView:
    """Paste into an empty field, and return the view in which it holds just that text."""
    habits, so_far = keyboard.habits, ""
    *pieces, last = _pieces(text + " " if _LOOSE_END.search(text) else text, habits)

    def add(piece: str, steady: float) -> AgentView:
        nonlocal so_far
        before, so_far = keyboard.state.screen.lines, so_far + piece
        keyboard.paste(piece)

        def has_it(view: AgentView) -> bool:
            return keyboard.state.screen.lines != before and holds(field(view), so_far, habits)

        def is_settled(view: AgentView) -> bool:
            return has_it(view) or (view.dialog is not None and field(view) is None)

        if (view := keyboard.wait(is_settled, steady)) and has_it(view):
            return view
        cause = "a dialog has opened" if view else "its input box does not show just that text"
        raise FleetuiError(f"{cause}, so Enter was not pressed; the text may be left as a draft")

    for piece in pieces:
        add(piece, 0)  # Claude shuffles pastes that arrive together.
    return add(last, _SETTLE)


def _pieces(text: str, habits: InputHabits) -> list[str]:
    """Each adds something to see. A very long text is one paste, as it would be from a person."""
    if not habits.inline_paste:
        return [text]
    most_characters, most_line_ends = habits.inline_paste
    pieces = [""]
    for word in _WORD.findall(text):
        longer = pieces[-1] + word
        if pieces[-1] and (len(longer) > most_characters or longer.count("\n") > most_line_ends):
            pieces.append(word)
        else:
            pieces[-1] = longer
    return pieces if len(pieces) <= _MOST_PIECES else [text]


def holds(shown: str | None, text: str, habits: InputHabits) -> bool:
    """Whether a field that shows this has that text, and nothing else."""
    if not shown or not shown.strip():
        return False
    wanted = _essence(text)
    parts = [_essence(part) for part in re.split(habits.paste_label, shown)]
    if _COMMAND.match(text) and parts[0].startswith(wanted):
        return True  # A hint about its arguments follows.
    unseen = ".*" if shown.count("\n") + 1 >= _MAY_SCROLL else ""
    return bool(re.fullmatch(unseen + ".*".join(map(re.escape, parts)), wanted))


def _essence(text: str) -> str:
    """What survives being drawn: terminals differ over blanks, emoji and combining marks."""
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(each for each in decomposed if each.isalnum() or "!" <= each <= "~")


def _enter(keyboard: Keyboard, before: AgentView, text: str) -> None:
    """Enter is not repeated on a guess: after a slow one, a second could pick a choice."""
    habits, command = keyboard.habits, _COMMAND.match(text)
    had_stash = before.box and before.box.has_stash
    complaint = command and (habits.unknown_command or "").format(command=command[0])

    def is_rejected() -> bool:
        pattern = rf"{re.escape(complaint or '')}(?![\w:-])"
        return bool(complaint and re.search(pattern, keyboard.state.screen.text))

    def has_left(view: AgentView) -> bool:
        if not view.box:
            return True
        is_back = had_stash and not view.box.has_stash  # The draft may read like the text.
        return bool(is_back) or not holds(view.box.text, text, habits)

    def is_over(view: AgentView) -> bool:
        return has_left(view) or is_rejected()

    def is_answered(view: AgentView) -> bool:
        """The box is emptied first, and the echo or the complaint comes later."""
        is_echoed = bool(command and command[0] in keyboard.state.screen.text)
        return is_echoed or view.is_working or not view.box

    keyboard.type(_ESCAPE + _ENTER if before.escape_shields_enter else _ENTER)
    try:
        if before.is_starting:
            keyboard.wait(lambda view: is_over(view) or not view.is_starting)
            if not keyboard.wait(is_over, patience=_MOMENT):
                keyboard.type(_ENTER)
        view = keyboard.wait(is_over, _SETTLE)
        if view and command and habits.echoes_commands:
            keyboard.wait(is_answered, patience=_COMMAND_PATIENCE)
    except AgentEnded:
        if command:
            return
        raise
    if view is None:
        raise FleetuiError(
            "the agent has not taken the Enter, and the text is still in its input box; "
            "`send ''` presses Enter again"
        )
    if view.keys_to_dialog:
        keyboard.press(*view.keys_to_dialog)
        raise FleetuiError("a dialog opened just before the Enter, and the text is left as a draft")
    if is_rejected():
        if view.box and not (had_stash or has_left(view)):
            _erase(keyboard, view.box)
            keyboard.wait(_is_clear)
        raise Refused(
            f"{keyboard.harness.title} has no such command; a space before the / makes it text"
        )
