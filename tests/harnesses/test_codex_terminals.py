"""Which of its open sessions a Codex terminal shows, and what its daemon is told."""

import json
import os
from threading import Thread
from types import SimpleNamespace

import pytest
from websockets.sync.server import unix_serve

from fleetui import __version__
from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.codex.daemon import unload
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


def test_fleetui_gives_the_daemon_its_own_name(home):
    asked = {}

    def answer(connection):
        for request in map(json.loads, connection):
            if "id" in request:
                asked[request["method"]] = request["params"]
                idle = {"thread": {"status": {"type": "idle"}}}
                connection.send(json.dumps({"id": request["id"], "result": idle}))

    (folder := home / "app-server-control").mkdir()
    with unix_serve(answer, str(folder / "app-server-control.sock")) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        unload(str(home), "one")
    assert asked["initialize"]["clientInfo"] == {"name": "fleetui", "version": __version__}
