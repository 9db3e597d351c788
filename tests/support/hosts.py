"""Hosts of a fleet, each a home of its own on this machine."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import get_args

from fleetui.engine.view import snapshot, watch
from fleetui.fleet.server import Put, Topic
from fleetui.fleet.urls import open_server
from fleetui.harnesses import HARNESSES
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from tests.support.command import fleetui, fleetui_json
from tests.support.waiting import until


class Fleet(ExitStack):
    def __init__(self, root, url, **settings):
        super().__init__()
        self.root, self.url = Path(root), url
        self.settings = {"fleet": url, **settings} if url else settings

    def host(self, name, env=None, **settings):
        """`env` is that of a lab, where the real CLIs are needed."""
        return Host(self, name, env, self.settings | settings)

    def age(self, seconds, *topics):
        """Make every record of these topics older, as the server's clock has it."""
        if self.url.startswith("postgres"):
            import psycopg

            with psycopg.connect(self.url, autocommit=True) as connection:
                sql = "UPDATE fleetui_fleet SET at = at - %s WHERE topic = ANY(%s)"
                connection.execute(sql, [seconds, list(topics)])
            return
        import redis

        with redis.Redis.from_url(self.url) as client:
            for field, held in client.hgetall("fleetui.fleet.records").items():
                if field.decode().partition("/")[0] in topics:
                    revision, at, value = held.split(b" ", 2)
                    older = b"%s %f %s" % (revision, float(at) - seconds, value)
                    client.hset("fleetui.fleet.records", field, older)

    def wipe(self):
        """As a server that has come back empty."""
        everything = (server := self.server()).changes(get_args(Topic)).records
        server.write([Put(record.topic, record.key, None) for record in everything])

    def server(self):
        return self.enter_context(closing(open_server(self.url)))


class Host:
    def __init__(self, fleet, name, env, settings):
        self.fleet, self.name, self.root = fleet, name, fleet.root / name
        own = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp")}
        self.env = {**os.environ, **(env or own), "FLEETUI_HOST": name}
        settings = {"state_dir": self.root / "state", **settings}
        self.env |= {f"FLEETUI_{key.upper()}": str(value) for key, value in settings.items()}
        for folder in (self.root / "work", self.env["HOME"], self.env["TMPDIR"]):
            os.makedirs(folder, exist_ok=True)
        self.context = Context.load(env=self.env)

    def write(self, harness="claude", id=None, cwd=None, **options):
        """An `Author` for a session in this host's home."""
        its = HARNESSES[harness]
        return its.authoring.Author(its.home(self.env), cwd or self.root / "work", id, **options)

    def store(self, author, skip=()):
        """Mirror a Claude session as the SDK would, less the lines that hold a text in `skip`."""
        lines = Path(author.path).read_bytes().splitlines()
        kept = [line for line in lines if not any(text.encode() in line for text in skip)]
        self.context.store.append(Key(Path(author.path).parent.name, author.id), kept)

    def copy(self, author):
        """Copy a Claude session of another host's to this one, and return its `Author` here."""
        source = Path(author.path)
        target = Path(self.env["HOME"], ".claude", "projects", source.parent.name, source.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
        return self.write(id=author.id, cwd=author.cwd)

    def run(self, *arguments, **options):
        return fleetui(*arguments, env=self.env, **options)

    def json(self, *arguments, **options):
        return fleetui_json(*arguments, env=self.env, **options)

    def rows(self):
        """What `ls` would list, by id."""
        return {row.id: row for row in snapshot(self.context).sessions}

    def row(self, session_id, **wanted):
        """Wait until the fleet's row for a session, seen from here, has these values."""
        seen = []

        def matches():
            seen[:] = [row := self.rows().get(session_id)]
            return row and all(getattr(row, key) == value for key, value in wanted.items()) and row

        return until(matches, what=(wanted, seen))

    def watch(self, **options):
        """A dashboard's engine, or with `is_node` a node's, in this process."""
        return self.fleet.enter_context(Watcher(self.context, **options))

    def node(self, *arguments):
        """`fleetui node`, as a process."""
        with open(self.root / "node.log", "ab") as log:
            command = [sys.executable, "-m", "fleetui", "node", *map(str, arguments)]
            node = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stderr=log)
        self.fleet.callback(node.wait)
        self.fleet.callback(node.kill)
        return node


class Watcher:
    """What a screen would have been told."""

    def __init__(self, context, **options):
        self.rows, self.events, self.raised, self.healths = {}, [], [], []
        self.engine = watch(context, self._hear, **options)
        until(lambda: self.healths or self.engine.finished.done(), what="the first update")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        self.engine.stop()
        self.engine.finished.result()

    @property
    def health(self):
        return self.healths[-1]

    def status(self, name):
        return next((host.status for host in self.health.hosts if host.name == name), None)

    def _hear(self, update):
        self.rows.update({row.id: row for row in update.changed})
        for ref in update.removed:
            self.rows.pop(ref.id, None)
        self.events += update.events
        self.raised += update.raised
        self.healths.append(update.health)


class Webhook(ThreadingHTTPServer):
    """Keeps what apprise posts to `url`. While `refusing`, it answers 500.

    It answers only while `answering` is set.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.messages, self.refusing, self.refused = [], False, 0
        self.answering = threading.Event()
        self.answering.set()
        self.url = f"json://127.0.0.1:{self.server_port}/?:incident={{key}}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.answering.set()
        self.shutdown()
        self.server_close()

    @property
    def titles(self):
        return [message["title"].removeprefix("fleetui: ") for message in self.messages]


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, message = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if refusing := hook.refusing:
            hook.refused += 1
        else:
            hook.messages.append(json.loads(message))
        hook.answering.wait()
        self.send_response(500 if refusing else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass
