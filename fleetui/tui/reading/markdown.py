"""Markdown as agents write it, in the theme's colours, with nothing dropped or made a link."""

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding

# With HTML on, the `<T>` of `Vec<T>` would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Heading(markdown.Heading):
    LEVEL_ALIGN = {}


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.rstrip()
        yield Padding(self.text, (0, 1), style=self.style_name)


class Markdown(markdown.Markdown):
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
