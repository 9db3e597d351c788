"""From a message to its lines on the screen."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from fleetui.harnesses.jsonl import UNREADABLE
from fleetui.model import labels
from fleetui.model.message import Message
from fleetui.model.text import count, one_line, printable
from fleetui.model.words import spans
from fleetui.tui.styling import ACCENT, ERROR, MUTED, TONES, WARNING

_MARKDOWN_LIMIT = 20_000
"""A longer reply is shown as it is written, since laying it out would be felt."""
_NARROWEST = 8
_NESTING = "  │ "


# With HTML on, the `<T>` of `Vec<T>` would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Heading(markdown.Heading):
    """Left-aligned, where Rich would centre it."""

    LEVEL_ALIGN = {}


class _Code(markdown.CodeBlock):
    """A code block in one colour, since highlighting is slow and ignores the theme."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.rstrip()
        yield Padding(self.text, (0, 1), style=self.style_name)


class Markdown(markdown.Markdown):
    """Markdown as agents write it: line breaks are kept, and nothing is dropped or made a link."""

    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"


def markdown_styles(variables: dict[str, str]) -> dict[str, str]:
    accent, muted = variables["primary"], variables["text-muted"]
    styles = {
        **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "table.header"), f"bold {accent}"),
        **dict.fromkeys(("block_quote", "hr", "table.border", "link_url"), muted),
        **dict.fromkeys(("code", "link", "list", "item.number"), accent),
        "code_block": f"on {variables['surface']}",
    }
    return {f"markdown.{name}": style for name, style in styles.items()}


class _MessageStyle(NamedTuple):
    """How one kind of message is marked and coloured."""

    mark: str = ""
    """Empty for a message that folds, which gets an arrow."""
    label: str = ""
    tone: str = MUTED


_STYLES = {
    "prompt": _MessageStyle("❯", tone=ACCENT),
    "reply": _MessageStyle("●", tone=""),
    "notice": _MessageStyle("·"),
    "error": _MessageStyle("✗", tone=ERROR),
    "result": _MessageStyle("  └"),
    "failure": _MessageStyle("  ✗", tone=ERROR),
    "call": _MessageStyle(),
    "thinking": _MessageStyle(label="thinking"),
    "subagent": _MessageStyle(label="subagent", tone=ACCENT),
    "compaction": _MessageStyle(label="══ compacted ══", tone=WARNING),
    "unknown": _MessageStyle(label="unknown", tone=WARNING),
    "entry": _MessageStyle(tone=""),
}


class MessageRenderer:
    """Lays messages out for one theme and one width."""

    def __init__(self, variables: dict[str, str], no_color: bool, width: int) -> None:
        self.width = width
        self._plain = Style(color=variables["text"], bgcolor=variables["background"])
        self._tones = {"": Style()} | {tone: Style(color=variables[tone[1:]]) for tone in TONES}
        self._found = Style(color=variables["warning"], bold=True, reverse=True)
        self._cursor = Style(bgcolor=variables["block-cursor-background"], underline=no_color)
        theme = Theme(markdown_styles(variables))
        self._console = Console(theme=theme, markup=False, emoji=False, highlight=False)

    def lines(self, message: Message, depth: int, is_open: bool) -> list[Strip]:
        style = _STYLES["failure" if message.failed else message.kind]
        tone, gutter = self._tones[style.tone], Segment(_NESTING * depth, self._tones[ACCENT])
        mark = (style.mark or ("▾" if is_open else "▸")) + " "
        remark_tone = self._tones[ERROR if message.forgotten else WARNING]
        if message.remark:
            gutter = Segment(f"┃ {gutter.text}", remark_tone)
        room = max(_NARROWEST, self.width - len(gutter.text) - len(mark))
        body = [
            line
            for part in self._parts(message, style, is_open)
            for line in self._console.render_lines(
                part, self._console.options.update(width=room, height=None), pad=False
            )
        ]
        lines = [
            [gutter, Segment(" " * len(mark) if number else mark, tone), *line]
            for number, line in enumerate(body or [[]])
        ]
        if message.kind == "prompt" and not depth:
            remark = f"┏ {message.remark} " if message.remark else ""
            rule = _rule(message.time, self.width - len(remark))
            lines.insert(0, [Segment(remark, remark_tone), Segment(rule, self._tones[MUTED])])
        # Markdown's character references can spell what `printable` had taken out.
        safe = ([Segment(printable(part.text), part.style) for part in line] for line in lines)
        return [Strip(line).apply_style(self._plain) for line in safe]

    def _parts(self, message: Message, style: _MessageStyle, is_open: bool) -> list[RenderableType]:
        tone = self._tones[style.tone]
        if message.is_folded and not is_open:
            return [self._headline(message, style)]
        if message.kind == "subagent" and message.subagent:
            return [self._headline(message, style)]
        text = printable(_indented(message.text) if message.kind == "entry" else message.text)
        parts: list[RenderableType] = []
        if name := style.label or message.tool:
            parts.append(Text(one_line(name), tone + Style(bold=True)))
        if message.kind == "reply" and len(text) <= _MARKDOWN_LIMIT:
            parts.append(Markdown(text))
        elif text := text.rstrip():
            parts.append(Text(text, "bold" if message.kind == "prompt" else tone))
        if message.cut:
            parts.append(Text(f"… {count(message.cut, 'more character')}", self._tones[WARNING]))
        return parts

    def _headline(self, message: Message, style: _MessageStyle) -> Text:
        line = Text(style=self._tones[style.tone], no_wrap=True, overflow="ellipsis")
        if name := style.label or message.tool:
            line.append(f"{one_line(name)}  ", "bold")
        summary = one_line(message.title or message.text, max(_NARROWEST, self.width))
        return line.append(summary or ("(no output)" if message.kind == "result" else ""))

    def finish(self, line: Strip, words: Sequence[str], is_cursor: bool) -> Strip:
        """The line as it is drawn: of full width, with the words marked."""
        if found := list(spans(line.text, words)):
            text = Text.assemble(*((part.text, part.style or "") for part in line))
            for start, end in found:
                text.stylize(self._found, start, end)
            line = Strip(text.render(self._console))
        line = line.adjust_cell_length(self.width, self._plain)
        return Strip(Segment.apply_style(line, post_style=self._cursor)) if is_cursor else line


def _rule(when: float | None, width: int) -> str:
    stamp = labels.clock(when, " %a %d %b %H:%M ") if when else ""
    return f"{stamp}──".rjust(width, "─") if len(stamp) + 2 <= width else "─" * width


def _indented(entry: str) -> str:
    try:
        return msgspec.json.format(entry, indent=2)
    except UNREADABLE:  # A damaged line is shown as it is.
        return entry
