import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from textual.app import App

from fleetui import log
from fleetui.actions.operators import Operators
from fleetui.engine.view import watch
from fleetui.state.context import Context
from fleetui.transcripts.search import Search
from fleetui.tui.actions import ACTIONS
from fleetui.tui.keymap import Keymap
from fleetui.tui.reading.view import TranscriptView
from fleetui.tui.themes import load_theme
from tests.support.reading import store_transcript


class PaneAlone(App):
    """The pane by itself, shown each new row of one session as the dashboard would."""

    def __init__(self, context, session_id):
        super().__init__()
        self.register_theme(theme := load_theme("dark"))
        self.theme = theme.name
        self.session_id, self.row, self.match = session_id, None, None
        self.engine = watch(context, self.hear, on_duty=False)
        self.pane = TranscriptView(Operators(context, self.engine), keymap := Keymap({}))
        for key, name in keymap.in_transcript.items():
            if action := ACTIONS[name].in_pane:
                self.bind(key, f"focused.{action}")

    def hear(self, update):
        self.row = next((row for row in update.changed if row.id == self.session_id), self.row)

    def compose(self):
        yield self.pane

    @property
    def lines(self):
        return [line.text.rstrip() for line in self.pane.frame.lines]

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines) + str(self.pane.frame.trouble)
            self.pane.show(self.row, self.match)
            await asyncio.sleep(0.01)

    async def sees(self, *phrases, but_not="\0"):
        def shown():
            text = "\n".join(self.lines)
            return all(phrase in text for phrase in phrases) and but_not not in text

        await self.until(shown)


@pytest.fixture
def pane_alone(context):
    @asynccontextmanager
    async def open_on(author, size=(76, 8), context=context):
        app = PaneAlone(context, author.id)
        try:
            async with app.run_test(size=size) as pilot:
                app.press = pilot.press
                app.pilot = pilot
                await app.until(lambda: app.lines)
                yield app
        finally:
            app.engine.stop()

    return open_on


def long_session(write, harness="claude", turns=120):
    author = write(harness)
    with author.batch():
        for number in range(turns):
            author.turn(f"question {number}.", f"answer {number}.")
    return author


async def test_it_follows_the_end_until_scrolled_away(write, each_harness, pane_alone):
    author = long_session(write, each_harness)
    async with pane_alone(author) as app:
        assert app.lines[-2:] == ["❯ question 119.", "● answer 119."]
        author.turn("live", "fresh")
        await app.sees("fresh")
        await app.press("g")
        await app.sees("question 0.")
        before = app.row
        author.turn("more", "unseen")
        await app.until(lambda: app.row is not before)
        await app.press("j")
        await app.sees("question 0.", but_not="unseen")
        await app.press("G")
        await app.sees("unseen")


async def test_paging_passes_every_line(write, pane_alone):
    async with pane_alone(long_session(write, turns=60), size=(40, 31)) as app:
        for key, last in (("ctrl+u", "❯ question 0."), ("ctrl+d", "● answer 59.")):
            seen = set(app.lines)
            while last not in app.lines:
                before = app.pane.frame
                await app.press(key)
                await app.until(lambda before=before: app.pane.frame is not before)
                seen.update(app.lines)
            assert {f"● answer {number}." for number in range(60)} <= seen


async def test_calls_and_subagents_unfold(write, each_harness, pane_alone):
    author = write(each_harness)
    author.prompt("Go")
    author.result(author.call("run", "pytest"), "x" * 100 + "\nthe last line")
    with author.subagent("Look around") as helper:
        helper.reply("Nothing here.")
    author.reply("Done.")
    author.compact("The summary")
    async with pane_alone(author, size=(76, 30)) as app:
        await app.sees(
            "▸ subagent  Look around", "══ compacted ══  The summary", but_not="last line"
        )
        await app.press("g", "j", "j", "enter")
        await app.sees("the last line", but_not="Nothing here.")
        await app.pilot.click(offset=(5, app.lines.index("▸ subagent  Look around")))
        await app.sees("│ ● Nothing here.")
        await app.press("e", "e")
        await app.sees("pytest", but_not="the last line")


async def test_find_goes_back_into_folds_and_round_the_end(write, pane_alone):
    author = long_session(write, turns=3)
    author.prompt("Go")
    with author.subagent("Look") as helper:
        helper.result(helper.call("run", "ls"), "filler\n" * 40 + "a Needle deep down")
        helper.reply("Done.")
    for _ in range(80):
        author.turn("filler")
    author.turn("a needle near the end").turn("filler").turn("filler").turn("filler")
    async with pane_alone(author) as app:
        await app.press("/", *"needle", "enter")
        await app.sees("near the end")
        await app.press("n")
        await app.sees("Needle deep down")
        await app.press("n")
        await app.sees("near the end")
        await app.press("/", *"absent", "enter")
        await app.until(lambda: app.pane.frame.trouble == "absent: not found")


async def test_a_store_that_cannot_be_read_is_said_and_logged(write, redis_url, proxy, pane_alone):
    link, author = proxy(redis_url), write("claude").turn("One")
    context = Context.load({"store": link.url})
    store_transcript(context, "claude", author)
    author.path.unlink()
    async with pane_alone(author, context=context) as app:
        link.cut()
        await app.press("v")
        await app.until(lambda: app.pane.frame.trouble)
    logged = log.last_lines(context.settings.state_dir, 50)
    assert any(f"reading the transcript of {author.id}" in line for line in logged)


async def test_the_views(write, pane_alone):
    author = write("claude").turn("Old")
    author.compact("Summary")
    author.turn("New")
    async with pane_alone(author, size=(120, 20)) as app:
        await app.sees("Old", "New")
        await app.press("v")
        await app.sees("Summary", "New", but_not="Old")
        await app.press("v")
        await app.sees('▸ user {"parentUuid":null')
        await app.press("enter")
        await app.sees('"role": "assistant"')


@pytest.mark.parametrize("word", ["quokka", "wombat"])
async def test_it_jumps_to_a_search_hit(context, write, pane_alone, word):
    author = write("codex")
    author.prompt("Go")
    with author.subagent("Look") as helper:
        helper.reply("A wombat.")
    author.reply("filler\n\n" * 30 + "A quokka.")
    for _ in range(60):
        author.turn("filler")
    async with pane_alone(author) as app:
        search = Search(context, lambda question: app.engine.ask(question).result())
        search.catch_up()
        app.match = search.match(app.row, [word])
        search.close()
        await app.sees(f"A {word}.")
        marked = [part.text for line in app.pane.frame.lines for part in line if part.style.reverse]
        assert marked == [word]


async def test_markdown_is_laid_out_and_nothing_becomes_an_escape(write, pane_alone):
    reply = (
        "# Plan\n**bold** Vec<T> [red]x[/] :smile: [a](http://b) &#x202e;\n\x1b]52;c;evil\x07next"
    )
    author = write("claude").turn("[/] \x1b[31mred", reply)
    async with pane_alone(author, size=(76, 12)) as app:
        await app.sees(
            "❯ [/] red", "● Plan", "bold Vec<T> [red]x[/] :smile: a (http://b) \ufffd\n  next"
        )
        parts = [part for line in app.pane.frame.lines for part in line]
        assert not any(part.style.link or not part.text.isprintable() for part in parts)


async def test_a_truncated_file_is_read_again(write, pane_alone):
    author = long_session(write)
    async with pane_alone(author) as app:
        await app.press("k")
        author.path.write_bytes(b"".join(author.path.read_bytes().splitlines(keepends=True)[:2]))
        await app.sees("answer 0.", but_not="119")


async def test_another_hosts_session_is_read_over_ssh(fleet_at, redis_url, sshd, pane_alone):
    fleet = fleet_at(redis_url)
    here, there = fleet.host("here"), fleet.host("there")
    sshd.join(here, there)
    author = there.write("grok")
    author.prompt("Go")
    with author.subagent("Look") as helper:
        helper.reply("Nested.")
    author.reply("From afar.")
    there.watch(is_node=True)
    async with pane_alone(author, context=here.context) as app:
        await app.sees("From afar.", but_not="Nested.")
        author.turn("More", "Still live.")
        await app.sees("Still live.")
        await app.press("/", *"nested", "enter")
        await app.sees("│ ● Nested.")
