"""The real Claude Agent SDK, as a service uses it, with a store that fails on cue."""

import asyncio
import os
import tempfile
from dataclasses import dataclass, field
from unittest import mock

from tests.support.lab.claude import ALLOWED_TOOLS


class FlakyStore:
    """Any SDK store, whose appends fail while `down`, or when `drops(key, entries)` says so."""

    def __init__(self, store, drops=lambda key, entries: False):
        self.down = False
        self._store, self._drops = store, drops

    async def append(self, key, entries):
        if self.down or self._drops(key, entries):
            raise ConnectionError("the store is unavailable")
        await self._store.append(key, entries)

    def __getattr__(self, name):
        return getattr(self._store, name)


@dataclass
class Service:
    """One SDK client with one session. Use it with `async with`."""

    env: dict
    options: dict
    id: str | None = None
    messages: list = field(default_factory=list, repr=False)

    async def __aenter__(self):
        from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

        options = {"permission_mode": "default", "allowed_tools": ALLOWED_TOOLS, **self.options}
        self.client = ClaudeSDKClient(ClaudeAgentOptions(**options))
        # The SDK reads its homes from this process's environment, not from its options.
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch.object(tempfile, "tempdir", self.env["TMPDIR"]),
        ):
            await self.client.connect()
        return self

    async def __aexit__(self, *error):
        await self.client.disconnect()

    async def turn(self, prompt):
        await self.client.query(prompt)
        self.messages += [message async for message in self.client.receive_response()]
        self.id = self.messages[-1].session_id

    @property
    def mirror_errors(self):
        """The data of each `mirror_error`, as a stream-json log has it."""
        return [
            message.data
            for message in self.messages
            if getattr(message, "subtype", "") == "mirror_error"
        ]


def run_turns(service, prompts, flaky, fail_turns):
    async def converse():
        async with service:
            for number, prompt in enumerate(prompts, 1):
                if fail_turns:
                    flaky.down = number in fail_turns
                await service.turn(prompt)
        if fail_turns:
            flaky.down = False

    asyncio.run(converse())
    return service
