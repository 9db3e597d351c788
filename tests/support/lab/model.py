"""One HTTP server that speaks each harness's model API and remembers what it was asked."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.lab import claude, codex, grok
from tests.support.lab.script import FAILURES, reply_to

CLIS = {"claude": claude, "codex": codex, "grok": grok}


class Model(ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, a busy machine drops connections.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.limited = set()
        """Harnesses whose account is at its limit, whatever the prompt says."""
        self.failure = None
        """A word of `FAILURES` with which every turn is answered, whatever the prompt says."""
        self._released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release()
        self.shutdown()
        self.server_close()

    def release(self):
        """Let every HANG and SLOW turn that is under way finish."""
        released, self._released = self._released, threading.Event()
        released.set()

    def take(self, request):
        """Record a request, and hold it for as long as its prompt asks."""
        released = self._released
        self.requests.append(request)
        if request.says("HANG") or request.says(f"LOOP {len(request.tool_results)}"):
            released.wait()
        elif slow := request.says(r"SLOW ([\d.]+)"):
            released.wait(float(slow[1]))


class _Exchange(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = self.path.partition("?")[0]
        cli = next((cli for cli in CLIS.values() if route == cli.ROUTE), None)
        with contextlib.suppress(ConnectionError):  # An interrupted turn hangs up.
            if cli:
                self._answer(cli, cli.parse(json.loads(body)))
            else:
                self.send_error(404)

    def _answer(self, cli, request):
        self.server.take(request)
        if request.says("RATELIMIT") or request.harness in self.server.limited:
            headers, error = cli.rate_limit()
            self._send(429, {"Content-Type": "application/json", **headers}, json.dumps(error))
        elif (failing := request.says(r"FAIL (\w+)")) or self.server.failure:
            status, kind, message = FAILURES[failing[1] if failing else self.server.failure]
            error = {"type": "error", "error": {"type": kind, "code": kind, "message": message}}
            headers = {"Content-Type": "application/json", "X-Should-Retry": "false"}
            self._send(status, headers, json.dumps(error))
        else:
            events = cli.stream(request, reply_to(request, cli))
            self._send(200, {"Content-Type": "text/event-stream"}, "".join(map(_framed, events)))

    def _send(self, status, headers, text):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format, *arguments):
        pass


def _framed(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
