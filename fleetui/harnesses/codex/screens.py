"""Codex's input box is where its cursor is. A dialog takes its place, and ends in hints of keys.

Codex holds an approval back for a second after any typing, so none opens just before an Enter.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from fleetui.harnesses.screens import (
    AgentView,
    Capture,
    InputBox,
    InputHabits,
    numbered_choices,
    passage,
    with_decisions,
    without_hint,
)
from fleetui.model.dialogs import AgentDialog, Decision, DialogChoice

HABITS = InputHabits(
    interrupt_key="escape",
    set_aside_key="ctrl+c",
    draft_is="in its history, where the Up key finds it",
    paste_label=r"\[(?:Pasted\s+Content|Image\s+#)[^\]]*\](?:\s+#\d+)?",
    unknown_command="Unrecognized command '{command}'",
)

_KEY_HINT = re.compile(
    r"(?i)\besc (?:to )?(?:cancel|go back|back|close|quit|skip)"
    r"|\benter (?:to )?(?:confirm|continue|select|submit)"
)
_WORKING = re.compile(r"[◦•] (?!Messages to).*\(.*\besc to interrupt\)")
_SPINNING_TITLE = re.compile(r"[\u2800-\u28ff] ")
_QUEUE = ("• Messages to be submitted", "• Queued follow-up")
_SCROLL_MARK = re.compile(r"  +[↑↓]$")
_SHORTCUT = re.compile(r" \((\w+)\)$")
_QUESTION = re.compile(r"  Question \d+/\d+")
_APPROVAL = re.compile(r"  (?:Would you like to (?:run|make|send)|Do you want to approve) ")
_DECISIONS: dict[Decision, tuple[str, ...]] = {
    "approve": ("Yes, proceed", "Yes, just this once"),
    "deny": ("No, and tell Codex what to do differently", "No, continue without running it"),
}


def read(capture: Capture) -> AgentView:
    rows, cursor = capture.rows, capture.cursor
    filled = [at for at, row in enumerate(rows) if row]
    hints = [at for at in filled[-2:] if _KEY_HINT.search(rows[at])]
    if hints and not (cursor and cursor[1] >= hints[-1]):
        return _dialog(rows[: hints[0]], " ".join(rows[hints[0] :]))
    if cursor is None:
        return AgentView()
    top = bottom = cursor[1]
    while top > 0 and rows[top][:2] in ("", "  "):
        top -= 1
    while bottom + 1 < len(rows) and rows[bottom + 1].startswith("  "):
        bottom += 1
    if rows[top][:1] not in ("›", "»", "!"):
        return AgentView()
    inside = slice(top, bottom + 1)
    shown, undimmed = (
        [_SCROLL_MARK.sub("", row)[2:] for row in part[inside]] for part in (rows, capture.undimmed)
    )
    is_cut = any(map(_SCROLL_MARK.search, rows[inside]))
    return AgentView(
        InputBox(without_hint(shown, undimmed), is_cut, is_shell=rows[top][0] == "!"),
        is_working=bool(_SPINNING_TITLE.match(capture.title)) or any(map(_WORKING.match, rows)),
        has_queue=any(row.startswith(_QUEUE) for row in rows),
        is_starting=not any(" · " in row for row in rows[bottom + 1 :]),
    )


def _dialog(rows: Sequence[str], hints: str) -> AgentView:
    """It has no frame. Its rows are indented, as only the later rows of a message are."""
    start, choices = numbered_choices(rows)
    top = max((at + 1 for at in range(start) if rows[at][:1].strip()), default=0)
    for at in range(top, start):
        if _QUESTION.match(rows[at]) and choices and "to submit" in hints:
            return _question(passage(rows[at + 1 : start]), choices, rows[start:])
        if _APPROVAL.match(rows[at]) and (
            decided := with_decisions(map(_with_shortcut, choices), _DECISIONS)
        ):
            return AgentView(dialog=AgentDialog.of("approval", passage(rows[at:start]), decided))
    last_paragraph = "\n".join(rows[top:start]).rstrip().rpartition("\n\n\n")[2]
    return AgentView(dialog=AgentDialog.of("other", passage(last_paragraph.split("\n")), choices))


def _with_shortcut(choice: DialogChoice) -> DialogChoice:
    words = f"{choice.label} {choice.detail}".strip()
    if not (found := _SHORTCUT.search(words)):
        return choice
    return replace(choice, label=words[: found.start()], detail="", shortcut=found[1])


def _question(text: str, choices: tuple[DialogChoice, ...], rows: Sequence[str]) -> AgentView:
    """Text is a note on the selected choice, so an answer of one's own needs the last selected."""
    *given, last = choices
    if not last.label.startswith("None of the above"):
        return AgentView(dialog=AgentDialog.of("question", text, choices))
    selected = next((at for at, choice in enumerate(choices) if choice.is_selected), 0)
    note = "\n".join(rows).partition("\n\n")[2].strip().removeprefix("›").strip()
    return AgentView(
        dialog=AgentDialog.of("question", text, (*given, replace(last, meaning="own_words"))),
        keys_to_own_words=("down",) * (len(given) - selected) + ("tab",),
        own_words="" if note == "Add notes" else note or None,
    )


def imitate(
    columns: int, draft: str, approval: str | None, is_working: bool
) -> tuple[list[str], tuple[int, int] | None]:
    draft = draft if len(draft) < columns - 6 else "[Pasted Content]"
    if approval:
        asked = ["  Would you like to run the following command?", f"  $ {approval}"]
        choices = ["› 1. Yes, proceed", f"  2. {_DECISIONS['deny'][0]}"]
        return [*asked, *choices, "  Press enter to confirm or esc to cancel"], None
    status = "• Working (esc to interrupt)" if is_working else ""
    return [status, f"› {draft}", "", "  default · simulated"], (2 + len(draft), 1)
