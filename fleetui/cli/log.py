"""`log`: print a conversation, and follow it."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from queue import SimpleQueue
from typing import get_args

from msgspec import to_builtins

from fleetui.cli.output import print_json, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.engine.view import snapshot, watch
from fleetui.model import labels
from fleetui.model.change import Keep
from fleetui.model.message import View
from fleetui.model.session import SessionRef
from fleetui.model.text import count, printable, redact
from fleetui.model.update import Update
from fleetui.sessions.names import find_session, may_be_named
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError
from fleetui.transcripts.message_stream import MessageStream, NestedMessage
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.session_transcripts import NoTranscript, SessionTranscripts


def log(parser: ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("--follow", "-f", action="store_true", help="keep printing what is added")
    parser.add_argument("--last", type=_count, metavar="N", help="begin N messages from the end")
    parser.add_argument("--full", action="store_true", help="unfold tool calls and their output")
    parser.add_argument(
        "--view",
        choices=get_args(View),
        default="all",
        help="all that was said (the default), what a resume would show the model, or raw entries",
    )
    parser.add_argument(
        "--from",
        dest="side",
        choices=get_args(Keep),
        help="the one copy to read (default: all together, or the one that a resume would load)",
    )
    add_json(parser)
    add_examples(
        parser,
        "log 3f2a",
        "log TICKET-101 --follow --last 20",
        "log 3f2a --from store --view resume",
    )
    parser.set_defaults(run=_run)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def _run(context: Context, arguments: Namespace) -> int:
    seen = snapshot(context, show_progress, may_be_named(arguments.session))
    session = find_session(arguments.session, seen.sessions, arguments.harness)
    ref = session.ref
    if session.unread and session.host == context.settings.host:
        from fleetui.actions.local import LocalOperator

        LocalOperator(context).mark_read(session)
    show = _print_json if arguments.json else _Printer(arguments.full).print
    transcripts = SessionTranscripts.of(seen.table, ref)
    with closing(OpenConversation(context, transcripts, arguments.view, arguments.side)) as opened:
        stream, noted = MessageStream(opened, arguments.last), set[str]()
        for changed in chain([None], _changes(context, ref) if arguments.follow else ()):
            try:
                for nested in stream.news(changed):
                    show(nested)
                notes = opened.transcript().notes
            except (NoTranscript, StoreError, FileNotFoundError) as error:
                if not arguments.follow:
                    raise
                notes = [f"{redact(str(error))}; still following"]
            sys.stdout.flush()
            for note in set(notes) - noted:
                warn(f"note: {note}")
            noted = set(notes)
    return 0


def _changes(context: Context, ref: SessionRef) -> Iterator[SessionTranscripts]:
    """The session's transcripts, each time its row changes."""
    changed: SimpleQueue[bool] = SimpleQueue()

    def listen(update: Update) -> None:
        if changed.empty() and any(row.ref == ref for row in update.changed):
            changed.put(True)

    engine = watch(context, listen, on_duty=False)
    engine.finished.add_done_callback(lambda _: changed.put(False))
    try:
        while changed.get():
            yield engine.ask(lambda table: SessionTranscripts.of(table, ref)).result()
    finally:
        engine.stop()
    engine.finished.result()


def _print_json(nested: NestedMessage) -> None:
    print_json(to_builtins(nested.message) | ({"within": nested.within} if nested.within else {}))


class _Printer:
    """Prints messages for a person, each after its time of day."""

    def __init__(self, full: bool) -> None:
        self._full = full
        self._day = self._remark = ""

    def print(self, nested: NestedMessage) -> None:
        message = nested.message
        text = message.text
        if message.cut:
            text += f"\n[{count(message.cut, 'more character')}]"
        if message.kind == "entry":
            print(printable(text))
            return
        if message.is_folded:
            unfolds = self._full and text and message.kind != "subagent"
            text = f"{message.tool or ''}\n{text}".strip() if unfolds else message.headline[:120]
        clock = self._clock(message.time)
        indent = self._mark(nested) + "│ " * len(nested.within)
        label = f"{indent}{'failed' if message.failed else message.kind:<10}"
        margin = " " * (len(clock) + 1) + indent + " " * 11
        print(f"{clock} {label} " + printable(text).rstrip().replace("\n", "\n" + margin))

    def _mark(self, nested: NestedMessage) -> str:
        """The bar beside a turn that is set apart, after a line that says why if it begins here."""
        message = nested.message
        if not nested.within:
            if message.remark and (message.remark != self._remark or message.kind == "prompt"):
                print(f"{'':8} ┏ {message.remark}")
            self._remark = message.remark
        return "┃ " if self._remark else ""

    def _clock(self, when: float | None) -> str:
        """The time of day, after a line with the date if that has changed."""
        if when is None:
            return " " * 8
        day, clock = labels.clock(when, "%Y-%m-%d %H:%M:%S").split()
        if day != self._day:
            self._day = day
            print(day)
        return clock
