"""Adapters as users write them, for `python:` URLs and for `guard`."""

import asyncio

from claude_agent_sdk import InMemorySessionStore, SessionStore


class TwoMethods(SessionStore):
    """Inherits the optional methods, which only raise."""

    def __init__(self):
        self.streams = {}

    async def append(self, key, entries):
        self.streams.setdefault(tuple(key.values()), []).extend(entries)

    async def load(self, key):
        return self.streams.get(tuple(key.values()))


async def connect():
    await asyncio.sleep(0)
    return InMemorySessionStore()
