"""Redis clients that time out and never repeat a command: for one server, Sentinel or Cluster."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Lock
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import ConnectionPool, Redis, RedisError, ResponseError, exceptions
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from fleetui.stores.address import host_name, take_options
from fleetui.stores.backend import StoreError
from fleetui.stores.store import TIMEOUT

Command = Sequence[Any]
"""Its name, then its key if it has one, except in EVAL."""

_COMMANDS_AT_ONCE = 500
_SENTINEL_FORM = "redis+sentinel://:password@host:26379,host:26379/name/0"
_LIMITS: dict[str, Any] = {
    "protocol": 2,
    "max_connections": 2**31,
    "socket_timeout": TIMEOUT,
    "socket_connect_timeout": TIMEOUT,
}


def client(url: str, *, is_watcher: bool = False) -> Redis:
    """Does no I/O. Raises `ValueError` for a bad URL. A watcher leaves keys' idle times alone."""
    url = url.replace("redis+unix:", "unix:", 1)
    url, ours = take_options(url, "prefix", "sentinel_username", "sentinel_password")
    options = _LIMITS | {"retry": Retry(NoBackoff(), 0)}
    options["redis_connect_func"] = _greet_as_watcher if is_watcher else _greet
    if "+sentinel:" in url.partition("/")[0]:
        pool: Any = _sentinel_pool(url, ours, options)
    elif url.startswith("unix:") or (urlsplit(url).path.strip("/") or "0").isdigit():
        pool = ConnectionPool.from_url(url, **options)
    else:
        raise ValueError("the path is a database's number; a key prefix goes in ?prefix=")
    try:
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, RedisError) as error:
        raise ValueError(f"an option is not ?prefix= or one of redis-py's: {error}") from None
    return Redis.from_pool(pool)


def _sentinel_pool(url: str, ours: dict[str, str], options: dict[str, Any]) -> Any:
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    if not (hosts and name and (database or "0").isdigit()):
        raise ValueError(f"name the sentinels and their service, as in {_SENTINEL_FORM}")
    scheme = parts.scheme.removesuffix("+sentinel")
    given: dict[str, Any] = parse_url(f"{scheme}://{login}{at}/{database}?{parts.query}")  # type: ignore[no-untyped-call]
    tls = {option: value for option, value in given.items() if option.startswith("ssl_")}
    tls["ssl"] = given.pop("connection_class", None) is not None
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    asking = _LIMITS | tls | {"retry": options["retry"], "socket_connect_timeout": TIMEOUT / 4}
    asking |= {word: ours.get(f"sentinel_{word}") for word in ("username", "password")}
    places = [(address.hostname or "", address.port or 26379) for address in addresses]
    sentinels = Sentinel(places, sentinel_kwargs=asking)
    return SentinelConnectionPool(unquote(name), sentinels, **options | given | tls)  # type: ignore[no-untyped-call]


def _greet(connection: Any) -> None:
    """Refuse a server that would read as an empty store."""
    connection.on_connect()
    hello = _hello(_try(connection, "HELLO", 2))
    if hello.get(b"mode") == b"sentinel":
        raise exceptions.ConnectionError(f"that is a Redis Sentinel; use {_SENTINEL_FORM}")
    if hello.get(b"role") == b"replica" and hello.get(b"mode") != b"cluster":
        is_linked = b"master_link_status:up" in (_try(connection, "INFO", "replication") or b"")
        if not is_linked and not _try(connection, "DBSIZE"):
            raise exceptions.ConnectionError(
                "that is an empty replica, and nothing shows that it has copied its primary"
            )


def _greet_as_watcher(connection: Any) -> None:
    _greet(connection)
    _try(connection, "CLIENT", "NO-TOUCH", "ON")  # Redis 7.2 and later have it.


def _try(connection: Any, *command: object) -> Any:
    """None if the server does not have the command, or this user may not send it."""
    connection.send_command(*command)
    try:
        return connection.read_response()
    except ResponseError:
        return None


def _hello(reply: Any) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True)) if reply else {}


def location(redis: Redis) -> str:
    """The server and database, without credentials."""
    pool: Any = redis.connection_pool
    options: dict[str, Any] = pool.connection_kwargs
    if isinstance(pool, SentinelConnectionPool):
        hosts = sorted(_host(sentinel) for sentinel in pool.sentinel_manager.sentinels)
        return f"redis+sentinel://{','.join(hosts)}/{pool.service_name}/{options.get('db', 0)}"
    return f"redis://{options.get('path') or _host(redis)}/{options.get('db', 0)}"


def _host(redis: Redis) -> str:
    options: dict[str, Any] = redis.connection_pool.connection_kwargs
    return f"{host_name(options.get('host', 'localhost'))}:{options.get('port', 6379)}"


_SCRIPT_PLACE = re.compile(
    r" ?script: \w+, on @user_script:\d+\.?|Error running script \(.*?\): |@?user_script: ?\d+: -?"
)
"""Where in fleetui's own Lua a command failed, as Redis 7 and 6 say it."""


@contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except (RedisError, exceptions.RedisClusterException, OSError, UnicodeError) as error:
        raise StoreError(_SCRIPT_PLACE.sub("", str(error)) or type(error).__name__) from error


class RedisLink:
    """Sends commands to a server or, if that proves to be in a cluster, to each key's own node.

    Making one does no I/O, and raises `ValueError` for a bad URL. Its calls raise `StoreError`.
    """

    def __init__(self, url: str, *, is_watcher: bool) -> None:
        self._server: Any = client(url, is_watcher=is_watcher)
        self.location = location(self._server)
        self.sent = 0
        self._url = url
        self._finding = Lock()
        self._is_cluster: bool | None = None
        self._cluster: Any = None
        self._is_map_stale = False

    @property
    def is_cluster(self) -> bool:
        with self._errors():
            return self._find_cluster() is not None

    def nodes(self, *, afresh: bool = False) -> dict[str, Any]:
        """A client for each server that holds a share of the keys, by its location."""
        self._is_map_stale |= afresh
        with self._errors():
            if (cluster := self._find_cluster()) is None:
                return {self.location: self._server}
            primaries = sorted(cluster.get_primaries(), key=lambda node: node.name)
            return {node.name: cluster.get_redis_connection(node) for node in primaries}

    def node_of(self, key: str) -> Any:
        with self._errors():
            if (cluster := self._find_cluster()) is None:
                return self._server
            return cluster.get_redis_connection(cluster.get_node_from_key(key))

    def ask(self, node: Any, *command: object) -> Any:
        """A command that has no key."""
        self.sent += 1
        with self._errors():
            return node.execute_command(*command)

    def info(self, node: Any, section: str) -> dict[str, Any]:
        """Empty if this user may not ask."""
        self.sent += 1
        with self._errors(), suppress(ResponseError):
            return dict(node.info(section))
        return {}

    def call(self, *command: object) -> Any:
        with self._errors():
            [reply] = self._send([command])
            if isinstance(reply, Exception):
                raise reply
        return reply

    def each(self, commands: Iterable[Command], *, atomic: bool = False) -> list[Any]:
        """The replies to commands sent together. A key of a foreign type reads as absent.

        A cluster cannot be `atomic`, but still takes them in order.
        """
        replies: list[Any] = []
        waiting = iter(commands)
        at_once = None if atomic else _COMMANDS_AT_ONCE
        with self._errors():
            while some := list(islice(waiting, 1 if atomic and self.is_cluster else at_once)):
                for reply in self._send(some, atomic=atomic):
                    if isinstance(reply, Exception) and "WRONGTYPE" not in str(reply):
                        raise reply
                    replies.append(None if isinstance(reply, Exception) else reply)
        return replies

    def in_order(self, *commands: Command) -> list[Any]:
        """Like `each`, but even in a cluster none runs before the one ahead of it."""
        if self.is_cluster:
            return [self.each([command])[0] for command in commands]
        return self.each(commands)

    def close(self) -> None:
        self._server.close()
        if self._cluster:
            self._cluster.disconnect_connection_pools()

    def _send(self, commands: Sequence[Command], *, atomic: bool = False) -> list[Any]:
        self.sent += len(commands)
        if (cluster := self._find_cluster()) is None:
            return _pipelined(self._server, commands, atomic=atomic)
        by_node: dict[str, list[int]] = {}
        for at, command in enumerate(commands):
            node = cluster.get_node_from_key(command[3 if command[0] == "EVAL" else 1])
            by_node.setdefault(node.name, []).append(at)
        replies: dict[int, Any] = {}
        for name, places in by_node.items():
            node = cluster.get_redis_connection(cluster.get_node(node_name=name))
            replies.update(
                zip(places, _pipelined(node, [commands[at] for at in places]), strict=True)
            )
        for at, reply in replies.items():
            if isinstance(reply, exceptions.AskError):  # Its slot has moved, or is moving.
                self._is_map_stale = True
                try:
                    replies[at] = cluster.execute_command(*commands[at])
                except ResponseError as error:
                    replies[at] = error
        return [replies[at] for at in range(len(commands))]

    def _find_cluster(self) -> Any:
        with self._finding:
            if self._is_cluster is None:
                try:
                    hello = _hello(self._server.execute_command("HELLO", 2))
                except ResponseError as error:
                    if "cluster mode" in str(error):  # The URL names a database other than 0.
                        raise
                    hello = {}
                self._is_cluster = hello.get(b"mode") == b"cluster"
            if self._is_cluster and self._cluster is None:
                greet = self._server.connection_pool.connection_kwargs["redis_connect_func"]
                url = take_options(self._url, "prefix")[0]
                self._cluster = RedisCluster.from_url(
                    url, retry=Retry(NoBackoff(), 0), redis_connect_func=greet, **_LIMITS
                )
            elif self._cluster and self._is_map_stale:
                self._cluster.nodes_manager.initialize()
            self._is_map_stale = False
        return self._cluster

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with errors():
                yield
        except StoreError:
            self._is_map_stale = True  # Another node may have taken over.
            raise


def _pipelined(node: Any, commands: Sequence[Command], *, atomic: bool = False) -> list[Any]:
    """An error is a reply like any other."""
    if len(commands) == 1:
        try:
            return [node.execute_command(*commands[0])]
        except ResponseError as error:
            return [error]
    pipeline = node.pipeline(transaction=atomic)
    for command in commands:
        pipeline.execute_command(*command)
    return list(pipeline.execute(raise_on_error=False))
