"""One request of a service, in a process of its own: the real SDK, on an example adapter."""

import asyncio
import json
import logging
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import claude_agent_sdk as sdk

import fleetui
from tests.support.lab.claude import ALLOWED_TOOLS
from tests.support.plain_stores import plain_store


@dataclass
class Request:
    env: dict
    cwd: str
    url: str
    guarded: bool
    report: Path
    """Gets one line of JSON for each answer, and for each batch that is to land later."""
    prompts: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    faults: dict = field(default_factory=dict)
    """By the number of the prompt."""
    probe: str | None = None
    """Store nothing, and load as an adapter does in which the `first` or `last` repeat wins."""


class Network:
    """Stands between a writer and its store."""

    def __init__(self, store, request):
        self.fault, self._store, self._request, self._held = None, store, request, []

    async def append(self, key, entries):
        if self.fault in ("delay", "repeat") and (key, entries) not in self._held:
            self._held.append((key, entries))
            tell(self._request, later=[key, entries])
        if self.fault in ("drop", "delay"):
            # The SDK does not retry after a time-out, since the batch may still land.
            raise TimeoutError("the store did not answer")
        await self._store.append(key, entries)

    def __getattr__(self, name):
        return getattr(self._store, name)


class Probe:
    def __init__(self, store, wins):
        self._store, self._wins = store, wins

    async def append(self, key, entries):
        pass

    async def load(self, key):
        entries, first = await self._store.load(key), {}
        if self._wins == "first" and entries:
            return [e for e in entries if "uuid" not in e or first.setdefault(e["uuid"], e) is e]
        return entries

    def __getattr__(self, name):
        return getattr(self._store, name)


def tell(request, **news):
    with request.report.open("a") as file:
        file.write(json.dumps(news) + "\n")


def main(request):
    os.setsid()
    os.environ.clear()
    os.environ.update(request.env)
    tempfile.tempdir = None
    logging.disable(logging.CRITICAL)
    asyncio.run(serve(request))


async def serve(request):
    async with plain_store(request.url) as plain:
        store = network = Network(plain, request)
        if request.guarded:
            store = guard = fleetui.guard(network, url=request.url)
        if not request.prompts:  # A service that starts up, and delivers what it has kept.
            assert await guard.flush()
            return
        options = sdk.ClaudeAgentOptions(
            cwd=request.cwd,
            session_store=Probe(store, request.probe) if request.probe else store,
            permission_mode="default",
            allowed_tools=ALLOWED_TOOLS,
            stderr=lambda line: None,
            **request.options,
        )
        try:
            await converse(request, options, network)
        except sdk.ClaudeSDKError as error:
            tell(request, error=str(error))


async def converse(request, options, network):
    async with sdk.ClaudeSDKClient(options) as client:
        for number, prompt in enumerate(request.prompts):
            network.fault, answer = request.faults.get(number), None
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, sdk.AssistantMessage) and not message.parent_tool_use_id:
                    answer = message.uuid
            if not message.is_error:
                tell(request, answered=prompt, uuid=answer, session=message.session_id)
