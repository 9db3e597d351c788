"""The SDK's own suite, on every store and on the plain adapters that the other tests rely on."""

import itertools
from contextlib import AsyncExitStack

import pytest
from claude_agent_sdk.testing import run_session_store_conformance

import fleetui
from tests.support.plain_stores import plain_store

SERVERS = ["redis_server", "postgres_server", "s3_server"]


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(request.param).start()


async def test_servers(server):
    await run_session_store_conformance(lambda: fleetui.open_store(server.fresh_url()))


async def test_typescript_table(postgres_url):
    schemas = (f"t{number}_claude_session_entries" for number in itertools.count())
    await run_session_store_conformance(
        lambda: fleetui.open_store(f"{postgres_url}?table={next(schemas)}")
    )


@pytest.mark.parametrize(
    "url",
    [
        "memory://",
        "sqlite:///{home}/{number}.db",
        "python:claude_agent_sdk:InMemorySessionStore",
        "python:tests.stores.adapters:TwoMethods",
        "python:tests.stores.adapters:connect",
    ],
)
async def test_local_stores(url, home):
    numbers = itertools.count()
    await run_session_store_conformance(
        lambda: fleetui.open_store(url.format(home=home, number=next(numbers)))
    )


async def test_plain_adapters(server):
    async with AsyncExitStack() as stack:
        await run_session_store_conformance(
            lambda: stack.enter_async_context(plain_store(server.fresh_url()))
        )
