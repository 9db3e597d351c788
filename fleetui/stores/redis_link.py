"""A Redis client that times out and never repeats a command by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionPool, Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleetui.stores.address import host_name, take_options
from fleetui.stores.backend import StoreError
from fleetui.stores.store import TIMEOUT


def client(url: str) -> Redis:
    """Does no I/O. Raises `ValueError` for a bad URL."""
    url = take_options(url.replace("redis+unix:", "unix:", 1), "prefix")[0]
    if not url.startswith("unix:") and not (urlsplit(url).path.strip("/") or "0").isdigit():
        raise ValueError("the path is a database's number; a key prefix goes in ?prefix=")
    pool = ConnectionPool.from_url(
        url,
        protocol=2,
        max_connections=2**31,
        socket_timeout=TIMEOUT,
        socket_connect_timeout=TIMEOUT,
        retry=Retry(NoBackoff(), 0),
    )
    try:
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, RedisError) as error:
        raise ValueError(f"an option is not ?prefix= or one of redis-py's: {error}") from None
    return Redis.from_pool(pool)


def location(redis: Redis) -> str:
    """The server and database, without credentials."""
    options: dict[str, Any] = redis.connection_pool.connection_kwargs
    host = f"{host_name(options.get('host', 'localhost'))}:{options.get('port', 6379)}"
    return f"redis://{options.get('path') or host}/{options.get('db', 0)}"


@contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError, UnicodeError) as error:
        raise StoreError(str(error) or type(error).__name__) from error
