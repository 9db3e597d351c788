"""Adapters as users write them, for `python:` URLs and for `guard`."""

import asyncio
import json
from pathlib import Path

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


class Folder:
    """One file for each stream. It is down while the folder does not exist."""

    def __init__(self, path):
        self.path = Path(path)

    def file(self, key):
        self.path.stat()
        return self.path / "+".join(key.values()).replace("/", "+")

    async def append(self, key, entries):
        with self.file(key).open("a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)

    async def load(self, key):
        file = self.file(key)
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else None


def in_home():
    return Folder(Path.home())
