"""`search`: find sessions by what was said and done in them."""

import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from functools import partial

from msgspec.structs import asdict

from fleetui.cli.listing import short_ids
from fleetui.cli.output import print_json, print_table, show_progress, warn
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import Snapshot, snapshot
from fleetui.model import labels
from fleetui.model.errors import UsageError
from fleetui.model.filters import Filter
from fleetui.model.message import Match
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.sessions.refresh import Refresh, Scope
from fleetui.state.context import Context
from fleetui.transcripts.search import Search, searchable

_TITLE_WIDTH = 30


def search(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="+",
        metavar="WORD",
        help="any part of a title, prompt, reply, command or edited path; or a filter of `ls`",
    )
    add_json(parser)
    add_examples(
        parser,
        "search checkout totals",
        "search cartTotal harness:codex 'age:<7d'",
        "search -- --force",
    )
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    wanted = Filter.parse(arguments.words)
    if not (words := wanted.words):
        raise UsageError("give a word to search for; with filters alone, use `fleetui ls`")
    since = None if wanted.oldest is None else time.time() - wanted.oldest
    seen = snapshot(context, show_progress, scope=Scope(since))
    table = seen.table
    with closing(Search(context, lambda question: question(table))) as texts:
        texts.catch_up(partial(show_progress, what="indexing"))
        found = texts.find(wanted, seen.rows)
        # Text that has been redacted in the store must not be printed from the index.
        stored = searchable(table, (row.ref for row in found if row.store_entries)).values()
        if Refresh(table).look_for_edits({one.session for one in stored if not one.source.home}):
            texts.catch_up()
            found = texts.find(wanted, (seen := Snapshot(table)).rows)
        hits = [(session, texts.match(session, words)) for session in found]
    if arguments.json:
        print_json([asdict(session) | {"match": match} for session, match in hits])
    elif hits:
        _print(hits, short_ids(found, seen.rows))
    else:
        warn("No session matches.")
    if error := texts.store_error or seen.health.store_error:
        warn(f"note: what is only in the store may be left out: {error}")
    return 0


def _print(hits: list[tuple[Session, Match]], ids: dict[str, str]) -> None:
    now = time.time()
    rows = [
        [
            ids[session.id],
            session.harness,
            labels.place_label(session),
            labels.age_label(session, now),
            one_line(session.title or "", _TITLE_WIDTH),
            match.snippet,
        ]
        for session, match in hits
    ]
    header = ["ID", "HARNESS", "WORKTREE", "AGE", "TITLE", "MATCH"]
    print_table(header, rows, shrink=("WORKTREE", "TITLE", "MATCH"))
