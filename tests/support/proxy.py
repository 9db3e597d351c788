"""A TCP proxy on loopback whose link can be cut or hung."""

import re
import socket
import threading
from contextlib import suppress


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
