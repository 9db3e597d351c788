"""Plain SDK adapters in the layouts of the SDKs' examples, sharing no code with fleetui's.

As those do, they take no lock, keep duplicates and have no summaries.
"""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qsl, urlsplit


@asynccontextmanager
async def plain_store(url, *, typescript=False, made=False):
    """The adapter for a `fresh_url`.

    `typescript` picks that example's Postgres table. With `made`, it does not try to make it.
    """
    server, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    if url.startswith("redis"):
        import redis.asyncio

        async with redis.asyncio.Redis.from_url(server, decode_responses=True) as client:
            yield PlainRedis(client, options.get("prefix", ""))
    elif url.startswith("postgres"):
        import asyncpg

        kind = PlainTypeScriptPostgres if typescript else PlainPostgres
        async with asyncpg.create_pool(server, min_size=1, max_size=10) as pool:
            store = kind(pool, options.get("table", kind.TABLE))
            if not made:
                await pool.execute(kind.SCHEMA.format(table=store.table))
            yield store
    else:
        parts = urlsplit(url)
        yield PlainS3(s3_client(url), parts.hostname, parts.path.strip("/"))


def plain_call(url, method, *arguments, **options):
    """One call on the plain adapter, from code that is not async."""

    async def call():
        async with plain_store(url, **options) as store:
            return await getattr(store, method)(*arguments)

    return asyncio.run(call())


def s3_client(url):
    import boto3
    from botocore.config import Config

    parts = urlsplit(url)
    return boto3.client(
        "s3",
        endpoint_url=dict(parse_qsl(parts.query))["endpoint"],
        aws_access_key_id=parts.username,
        aws_secret_access_key=parts.password,
        region_name="us-east-1",
        config=Config(max_pool_connections=32),
    )


def _names(key):
    return [key["project_key"], key["session_id"], *filter(None, [key.get("subpath")])]


def _parsed(lines):
    entries = []
    for line in lines:
        with suppress(ValueError):
            entries.append(json.loads(line))
    return entries or None


def _now():
    return time.time_ns() // 1_000_000


class PlainRedis:
    def __init__(self, client, prefix=""):
        self.client, self.prefix = client, prefix

    def name(self, *names):
        return ":".join(filter(None, (self.prefix, *names)))

    async def append(self, key, entries):
        project, session, *subpath = _names(key)
        if entries:
            steps = self.client.pipeline().rpush(self.name(*_names(key)), *map(json.dumps, entries))
            if subpath:
                steps.sadd(self.name(project, session, "__subkeys"), *subpath)
            else:
                steps.zadd(self.name(project, "__sessions"), {session: _now()})
            await steps.execute()

    async def load(self, key):
        return _parsed(await self.client.lrange(self.name(*_names(key)), 0, -1))

    async def list_sessions(self, project):
        scores = await self.client.zrange(self.name(project, "__sessions"), 0, -1, withscores=True)
        return [{"session_id": session, "mtime": int(score)} for session, score in scores]

    async def list_subkeys(self, key):
        return list(await self.client.smembers(self.name(*_names(key)[:2], "__subkeys")))

    async def delete(self, key):
        project, session, *subpaths = _names(key)
        steps = self.client.pipeline()
        if not subpaths:
            steps.delete(self.name(project, session)).zrem(
                self.name(project, "__sessions"), session
            )
        for subpath in subpaths or await self.list_subkeys(key):
            steps.delete(self.name(project, session, subpath))
            steps.srem(self.name(project, session, "__subkeys"), subpath)
        await steps.execute()


class PlainPostgres:
    TABLE, ORDER, MAIN = "claude_session_store", "seq", ""
    CLOCK, NOW, MTIME = "mtime", "extract(epoch FROM clock_timestamp()) * 1000", "max(mtime)"
    SUBPATH_IS = "="
    SCHEMA = """CREATE TABLE IF NOT EXISTS {table} (
        project_key text NOT NULL, session_id text NOT NULL, subpath text NOT NULL DEFAULT '',
        seq bigserial, entry jsonb NOT NULL, mtime bigint NOT NULL,
        PRIMARY KEY (project_key, session_id, subpath, seq));
        CREATE INDEX IF NOT EXISTS {table}_list_idx ON {table} (project_key, session_id)
        WHERE subpath = ''"""

    def __init__(self, pool, table):
        self.pool, self.table = pool, table
        self.session = f"{table} WHERE project_key = $1 AND session_id = $2"
        self.stream = f"{self.session} AND subpath {self.SUBPATH_IS} $3"

    def values(self, key):
        return key["project_key"], key["session_id"], key.get("subpath") or self.MAIN

    async def append(self, key, entries):
        await self.pool.execute(
            f"""INSERT INTO {self.table} (project_key, session_id, subpath, entry, {self.CLOCK})
            SELECT $1, $2, $3, line::jsonb, {self.NOW}
            FROM unnest($4::text[]) WITH ORDINALITY batch (line, place) ORDER BY place""",
            *self.values(key),
            [json.dumps(entry) for entry in entries],
        )

    async def load(self, key):
        query = f"SELECT entry FROM {self.stream} ORDER BY {self.ORDER}"
        return [
            json.loads(row[0]) for row in await self.pool.fetch(query, *self.values(key))
        ] or None

    async def list_sessions(self, project):
        query = f"""SELECT session_id, floor({self.MTIME}) FROM {self.table}
            WHERE project_key = $1 AND subpath {self.SUBPATH_IS} $2 GROUP BY 1"""
        rows = await self.pool.fetch(query, project, self.MAIN)
        return [{"session_id": session, "mtime": int(mtime)} for session, mtime in rows]

    async def list_subkeys(self, key):
        query = f"SELECT DISTINCT subpath FROM {self.session} AND subpath <> ''"
        return [row[0] for row in await self.pool.fetch(query, *_names(key)[:2])]

    async def delete(self, key):
        rows = self.stream if key.get("subpath") else self.session
        await self.pool.execute(f"DELETE FROM {rows}", *_names(key))


class PlainTypeScriptPostgres(PlainPostgres):
    TABLE, ORDER, MAIN = "claude_session_entries", "id", None
    CLOCK, NOW, MTIME = "created_at", "now()", "extract(epoch FROM max(created_at)) * 1000"
    SUBPATH_IS = "IS NOT DISTINCT FROM"
    SCHEMA = """CREATE TABLE IF NOT EXISTS {table} (
        id bigserial PRIMARY KEY, project_key text NOT NULL, session_id text NOT NULL,
        subpath text, entry jsonb NOT NULL, created_at timestamptz NOT NULL DEFAULT now());
        CREATE INDEX IF NOT EXISTS {table}_key_idx
        ON {table} (project_key, session_id, subpath, id)"""


class PlainS3:
    def __init__(self, client, bucket, prefix=""):
        self.client, self.bucket, self.prefix = client, bucket, prefix
        self.last = 0

    def folder(self, *names):
        return "/".join(filter(None, (self.prefix, *names))) + "/"

    async def names(self, folder, **options):
        """The paths under a folder, each as a list of names."""
        pages = self.client.get_paginator("list_objects_v2")
        found = await asyncio.to_thread(
            list, pages.paginate(Bucket=self.bucket, Prefix=folder, **options)
        )
        keys = (listed["Key"] for page in found for listed in page.get("Contents", ()))
        return [key.removeprefix(folder).split("/") for key in sorted(keys)]

    async def append(self, key, entries):
        if entries:
            self.last = max(_now(), self.last + 1)
            name = f"{self.folder(*_names(key))}part-{self.last:013d}-{os.urandom(3).hex()}.jsonl"
            body = "".join(json.dumps(entry) + "\n" for entry in entries).encode()
            await asyncio.to_thread(self.client.put_object, Bucket=self.bucket, Key=name, Body=body)

    async def load(self, key):
        def get(name):
            return self.client.get_object(Bucket=self.bucket, Key=folder + name)["Body"].read()

        folder = self.folder(*_names(key))
        names = await self.names(folder, Delimiter="/")
        bodies = await asyncio.gather(*(asyncio.to_thread(get, name) for (name,) in names))
        return _parsed(line for body in bodies for line in body.split(b"\n") if line)

    async def list_sessions(self, project):
        paths = await self.names(self.folder(project))
        latest = {path[0]: int(path[1].split("-")[1]) for path in paths if len(path) == 2}
        return [{"session_id": session, "mtime": mtime} for session, mtime in latest.items()]

    async def list_subkeys(self, key):
        paths = await self.names(self.folder(*_names(key)[:2]))
        return sorted({"/".join(path[:-1]) for path in paths} - {""})

    async def delete(self, key):
        folder = self.folder(*_names(key))
        for path in await self.names(folder, **({"Delimiter": "/"} if key.get("subpath") else {})):
            name = folder + "/".join(path)
            await asyncio.to_thread(self.client.delete_object, Bucket=self.bucket, Key=name)
