"""Proxies on loopback: one whose link can be cut or hung, and one that answers S3's errors."""

import re
import socket
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy:
    """`url` is the given URL with the proxy in place of its loopback server."""

    def __init__(self, url):
        self._target = "127.0.0.1", int(re.search(r"127\.0\.0\.1:(\d+)", url)[1])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._target[1]}", f":{self._listener.getsockname()[1]}")
        self.sent = self.received = 0
        """Bytes to the server, and from it."""
        self._sockets = set()
        self._lock = threading.Lock()
        self._is_cut = self._loses_replies = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Close every connection, and each new one."""
        with self._lock:
            self._is_cut = True
        for end in list(self._sockets):
            self._close(end)
        self._flowing.set()

    def hang(self):
        """Accept connections and pass nothing on. What was sent arrives late, on `heal`."""
        self._flowing.clear()

    def lose_replies(self):
        """Pass requests on, and close the connection in place of the reply."""
        self._loses_replies = True

    def heal(self):
        self._is_cut = self._loses_replies = False
        self._flowing.set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._close(self._listener)
        self.cut()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except ConnectionAbortedError:
                continue
            except OSError:  # The listener has been closed.
                return
            try:
                self._connect(client)
            except OSError:
                self._close(client)

    def _connect(self, client):
        with self._lock:  # So that `cut` either finds this connection or prevents it.
            if self._is_cut:
                raise ConnectionRefusedError
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server = socket.create_connection(self._target)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
        for ends in ((client, server, "sent"), (server, client, "received")):
            threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, counter):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if self._loses_replies and counter == "received":
                    break
                setattr(self, counter, getattr(self, counter) + len(data))
                sink.sendall(data)
        self._close(source)
        self._close(sink)

    def _close(self, end):
        self._sockets.discard(end)
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()


class S3Faults(ThreadingHTTPServer):
    """Passes requests on, except where `fault(method, path)` gives a status and S3's code."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _S3Handler)
        self.target = int(re.search(r"127\.0\.0\.1:(\d+)", url)[1])
        self.url = url.replace(f":{self.target}", f":{self.server_port}")
        self.fault = lambda method, path: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _S3Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := self.server.fault(self.command, self.path):
            status, headers = fault[0], []
            body = f"<Error><Code>{fault[1]}</Code><Message>mocked</Message></Error>".encode()
        else:
            server = HTTPConnection("127.0.0.1", self.server.target)
            server.request(self.command, self.path, sent, dict(self.headers))
            reply = server.getresponse()
            status, headers, body = reply.status, reply.getheaders(), reply.read()
            server.close()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = answer
