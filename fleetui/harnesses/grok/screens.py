"""Grok's input box has a round frame, and a dialog has a bar down its left side.

The last row lists the keys of whatever has the keyboard. A dialog takes the keyboard at once, even
from a draft, and an approval opens with "always approve" selected.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from fleetui.harnesses.screens import (
    AgentView,
    Capture,
    InputBox,
    InputHabits,
    choice_of,
    passage,
    with_decisions,
)
from fleetui.model.dialogs import AgentDialog, Decision, DialogChoice, DialogKind

HABITS = InputHabits(
    interrupt_key="ctrl+c",
    set_aside_key="ctrl+s",
    draft_is="stashed, and comes back after the next prompt",
    paste_label=r"\[(?:Pasted:|Image\s+#)[^\]]*\]",
    quitting_words=frozenset({"exit", "quit", ":q", ":q!", ":wq", ":wq!"}),
    expands_tabs=True,
)

_SCROLLBAR = re.compile(r" +[▁-█](?: +[▁-█])*$")
_CHOICE = re.compile(r" *(?P<key>[1-9a-fz]) (?:\((?P<dot>.)\)|(?P<tick>\[.\])) ?(?P<words>.*)")
_OWN_KEYS = re.compile(r"narrow scope|e edit pattern|↑/↓ navigate")
_UNFOCUSED_HINT, _OWN_WORDS_HINT = "Build anything", "Type your answer here"
_DECISIONS: dict[Decision, tuple[str, ...]] = {
    "approve": ("Yes, proceed", "Yes", "Yes, allow once", "Allow once"),
    "deny": ("No, reject (type to add feedback)", "No, reject"),
}


def read(capture: Capture) -> AgentView:
    rows = [row.lstrip() for row in capture.rows]
    keys = next(filter(None, reversed(rows)), "")
    if ":approve" in keys and "plan" in keys:
        return AgentView(dialog=AgentDialog.of("other", "A plan waits for approval"))
    ends = [at for at, row in enumerate(rows) if row.startswith(("╰", "┃"))]
    if not ends:
        return AgentView()
    top = bottom = ends[-1]
    while top > 0 and rows[top - 1].startswith("│" if rows[bottom][0] == "╰" else "┃"):
        top -= 1
    if rows[bottom][0] == "┃":
        return _dialog([_SCROLLBAR.sub("", row[1:]) for row in rows[top : bottom + 1]], keys)
    has_keyboard = capture.cursor and top <= capture.cursor[1] < bottom
    if top == bottom or not (has_keyboard or "Space:prompt" in keys):
        return AgentView()
    near = " ".join(rows[max(top - 6, 0) : top])
    return AgentView(
        _box(capture, rows[top - 1], rows[top:bottom], keys),
        is_working=":cancel" in keys or "[stop]" in near,
        has_queue="Ctrl+;:queue" in keys or "Queued · " in near,
        escape_shields_enter="Ctrl+c:cancel" in keys,
    )


def _box(capture: Capture, frame: str, rows: Sequence[str], keys: str) -> InputBox | None:
    inside = [row[1:].removesuffix("│").rstrip() for row in rows]
    is_cut, mark = any(map(_SCROLLBAR.search, inside)), inside[0][1:2]
    if not (frame.startswith("╭") and (mark in ("❯", "!", "#") or is_cut)):
        return None
    text = "\n".join(_SCROLLBAR.sub("", row)[3:] for row in inside).rstrip()
    if capture.cursor:
        column, row = capture.cursor
        is_hint = not capture.rows[row][:column].strip(" │❯") and len(rows) == 1
        is_hint = is_hint and ":newline" not in keys  # Which is offered only with a draft.
    else:
        is_hint = text == _UNFOCUSED_HINT
    return InputBox("" if is_hint else text, is_cut, mark in ("!", "#"), "Stashed" in frame)


def _dialog(rows: Sequence[str], keys: str) -> AgentView:
    rows = [row for row in rows if not _OWN_KEYS.search(row)]
    found = [_CHOICE.fullmatch(row) for row in rows]
    starts = [at for at, match in enumerate(found) if match and match["key"] == "1"]
    if not starts:  # A running tool's output has the same bar.
        return AgentView()
    choices: list[DialogChoice] = []
    for row, match in zip(rows[starts[-1] :], found[starts[-1] :], strict=True):
        if match:
            words = f"{match['tick'] or ''} {match['words']}"
            choices.append(choice_of(match["key"], words, match["dot"] == "●"))
        elif row.strip():
            choices[-1] = replace(choices[-1], detail=f"{choices[-1].detail} {row.strip()}".strip())
    text = passage(rows[: starts[-1]])
    view = AgentView(keys_to_dialog=("tab",) if "Tab/Space:" in keys else ())
    if choices[-1].key == "z":
        return _question(view, text, choices, keys)
    decided = with_decisions(choices, _DECISIONS)
    kind: DialogKind = "approval" if decided else "other"
    return view._replace(dialog=AgentDialog.of(kind, text, decided or tuple(choices)))


def _question(view: AgentView, text: str, choices: list[DialogChoice], keys: str) -> AgentView:
    *given, last = choices
    if last.label.startswith("["):  # Several can be ticked.
        return view._replace(dialog=AgentDialog.of("question", text, tuple(choices)))
    typed = f"{last.label} {last.detail}".removeprefix("❯").strip().removeprefix(_OWN_WORDS_HINT)
    return view._replace(
        dialog=AgentDialog.of("question", text, (*given, replace(last, meaning="own_words"))),
        keys_to_own_words=(last.key,),
        own_words=typed if typed or "Esc:back" in keys else None,
    )


def imitate(
    columns: int, draft: str, approval: str | None, is_working: bool
) -> tuple[list[str], tuple[int, int] | None]:
    draft = draft if len(draft) < columns - 6 else "[Pasted: text]"
    if approval:
        choices = ["┃  1 (●) Yes, proceed", "┃  2 (○) No, reject"]
        return [f"┃  {approval}", "┃", *choices, "1/2:select"], None
    rule, keys = "─" * (columns - 2), "Esc:cancel" if is_working else "Enter:send"
    box = [f"╭{rule}╮", f"│ ❯ {draft}".ljust(columns - 1) + "│", f"╰{rule}╯"]
    return [*box, keys], (4 + len(draft), 1)
