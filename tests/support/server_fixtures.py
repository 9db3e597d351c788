"""One server of each kind for the whole run, and an empty store in it for each test."""

from contextlib import ExitStack

import pytest

from tests.support.proxy import Proxy
from tests.support.servers import NotInstalled, PostgresServer, RedisCluster, RedisServer, S3Server


def installed(kind, *arguments, **options):
    """A server for `with`. Without its program, the test is skipped."""
    try:
        return kind(*arguments, **options)
    except NotInstalled as install:
        pytest.skip(f"install with: {install}")


def _serve(kind, driver):
    pytest.importorskip(driver, reason='install with: pip install ".[dev]"')
    with installed(kind) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    yield from _serve(RedisServer, "redis")


@pytest.fixture(scope="module")
def redis_cluster(redis_server):
    yield from _serve(RedisCluster, "redis")


@pytest.fixture(scope="session")
def postgres_server():
    yield from _serve(PostgresServer, "psycopg")


@pytest.fixture(scope="session")
def s3_server():
    yield from _serve(S3Server, "boto3")


@pytest.fixture
def redis_url(redis_server):
    """Each of these starts the server again if an earlier test left it stopped."""
    return redis_server.start().fresh_url()


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.start().fresh_url()


@pytest.fixture
def s3_url(s3_server):
    return s3_server.start().fresh_url()


@pytest.fixture
def sqlite_url(home):
    return f"sqlite:///{home}/stores/store.db"


@pytest.fixture(params=["redis", "postgres", "s3"])
def server_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["sqlite", "redis", "postgres", "s3"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def proxy():
    """`proxy(url)` is a `Proxy` in front of that URL's server."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(Proxy(url))
