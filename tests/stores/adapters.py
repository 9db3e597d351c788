"""Adapters as users write them, for `python:` URLs and for `guard`."""

import asyncio
import json
import os
from pathlib import Path

import psycopg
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


class ListedFolder(Folder):
    """It can list too, but it still cannot delete."""

    def __init__(self, path=None):
        super().__init__(path or os.environ["STORE_FOLDER"])

    def _streams(self, *start):
        named = ((file.name.split("+"), file) for file in self.path.iterdir())
        return [(parts, file) for parts, file in named if tuple(parts[: len(start)]) == start]

    async def list_sessions(self, project_key):
        mains = ((parts, file) for parts, file in self._streams(project_key) if len(parts) == 2)
        return [
            {"session_id": parts[1], "mtime": file.stat().st_mtime * 1000} for parts, file in mains
        ]

    async def list_subkeys(self, key):
        return ["/".join(parts[2:]) for parts, _ in self._streams(*key.values()) if parts[2:]]


class Overtaken(ListedFolder):
    """A service's write, in the file `lands first`, gets in just ahead of the first join."""

    async def append(self, key, entries):
        if (first := self.path.parent / "lands first").exists() and "fleetui.join" in str(entries):
            await super().append(key, map(json.loads, first.read_text().splitlines()))
            first.unlink()
        await super().append(key, entries)


class OneProject(InMemorySessionStore):
    """Ignores the project key."""

    async def append(self, key, entries):
        await super().append(key | {"project_key": "all"}, entries)

    async def load(self, key):
        return await super().load(key | {"project_key": "all"})

    async def list_sessions(self, project_key):
        return await super().list_sessions("all")


class OwnTable:
    """Postgres, with a team's own names and types, and `extra` columns that it fills too."""

    COLUMNS = "project:tenant,session:conversation,subpath:lane,position:n,entry:Body,time:at"

    def __init__(self, url, extra=""):
        self.url = f"{url}?table=turns&columns={self.COLUMNS}"
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.execute(f"""CREATE TABLE turns (
            n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant varchar(200) NOT NULL,
            conversation uuid NOT NULL, lane text, "Body" text NOT NULL,
            at timestamp NOT NULL DEFAULT now() {extra});
            CREATE INDEX ON turns (conversation, n)""")

    async def append(self, key, entries):
        insert = 'INSERT INTO turns (tenant, conversation, lane, "Body") VALUES (%s, %s, %s, %s)'
        for entry in entries:
            self.connection.execute(insert, (*self._place(key), json.dumps(entry)))

    async def load(self, key):
        query = """SELECT "Body" FROM turns WHERE tenant = %s AND conversation = %s
            AND lane IS NOT DISTINCT FROM %s ORDER BY n"""
        rows = self.connection.execute(query, self._place(key))
        return [json.loads(body) for (body,) in rows] or None

    def _place(self, key):
        return key["project_key"], key["session_id"], key.get("subpath")
