"""Which of its open sessions a Codex terminal shows."""

import os
from types import SimpleNamespace

import pytest

from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.codex.layout import OPENED
from fleetui.harnesses.codex.terminals import of_process
from fleetui.harnesses.liveness import WriterClaim

START = 1_700_000_000


@pytest.mark.parametrize(
    ("history", "of_a", "of_b"),
    [
        ("open a, prompt a, open b, reply a", "left", "shown"),
        ("open a, prompt a, open b, prompt b, reply a", "left", "shown"),
        ("open a, prompt a, open b, prompt b, open a, reply b", "shown", "left"),
        ("open a, prompt a, open b, prompt a, reply a", "doubt", "doubt"),
        ("open a, prompt a, open b, prompt a, prompt b", "left", "shown"),
        ("prompt a, prompt b, reply a", "left", "shown"),  # A release that marks no opening.
    ],
)
def test_only_what_a_person_does_brings_a_session_to_the_front(write, history, of_a, of_b):
    stamper = EntryStamper(now=START)
    authors = {name: write("codex", stamper=stamper) for name in "ab"}
    home = authors["a"].home
    (home / OPENED).mkdir(parents=True)
    for verb, name in map(str.split, history.split(", ")):
        stamper.now += 10
        if verb == "open":
            (mark := home / OPENED / authors[name].id).touch()
            os.utime(mark, (stamper.now, stamper.now))
        else:
            getattr(authors[name], verb)("a long text " * 30_000)
    files = [str(path) for path in home.glob("sessions/**/*.jsonl")]
    process = SimpleNamespace(argv=["codex"], tty="/dev/pts/9", open_files=files, started=START)
    claims = [WriterClaim(author.id, process) for author in authors.values()]
    found = of_process(str(home), process, claims, [])
    told = ["doubt" if it.doubt else "left" if it.is_left else "shown" for it in found]
    assert told == [of_a, of_b]
