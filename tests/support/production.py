"""A service's store, filled in bulk in the layouts of the SDKs' examples, and its server's load."""

import json
import time
from random import Random
from uuid import UUID

import psutil

from tests.support.plain_stores import PlainPostgres

DAY = 86_400
PROJECTS = 4_000
_AT_ONCE = 5_000


def conversation(chance, session, cwd, written, prompt):
    """One finished turn, as an SDK's CLI writes it."""
    asked, answered = (str(UUID(int=chance.getrandbits(128))) for _ in range(2))
    when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(written))
    common = {"sessionId": session, "cwd": cwd, "timestamp": when, "entrypoint": "sdk-py"}
    reply = {
        "id": f"msg_{answered}",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "text", "text": "Done."}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": 20},
    }
    question = {"role": "user", "content": prompt}
    return [
        json.dumps(common | entry)
        for entry in (
            {"type": "user", "uuid": asked, "parentUuid": None, "message": question},
            {"type": "assistant", "uuid": answered, "parentUuid": asked, "message": reply},
        )
    ]


class Production:
    """The store at a `fresh_url` of a `RedisServer` or a `PostgresServer`."""

    def __init__(self, server, url, seed=0):
        self.url, self._chance = url, Random(seed)
        self._server = psutil.Process(server.process.pid)
        self._is_redis = url.startswith("redis")
        if self._is_redis:
            import redis

            self.client = redis.Redis.from_url(url)
        else:
            import psycopg

            self.client = psycopg.connect(url, autocommit=True)
            self.client.execute(PlainPostgres.SCHEMA.format(table=PlainPostgres.TABLE))

    def close(self):
        self.client.close()

    def fill(self, number, *, oldest=90 * DAY, newest=2 * 3_600, prompt=None, projects=PROJECTS):
        """Sessions written between so many seconds ago, the oldest first. Returns their keys."""
        chance, now, keys = self._chance, time.time(), []
        for start in range(0, number, _AT_ONCE):
            sessions = []
            for at in range(start, min(start + _AT_ONCE, number)):
                written = now - oldest + (oldest - newest) * at / number
                session, tenant = str(UUID(int=chance.getrandbits(128))), chance.randrange(projects)
                said = prompt or f"Where is order {at}?"
                lines = conversation(chance, session, f"/srv/t{tenant}", written, said)
                sessions.append((f"-srv-t{tenant}", session, int(written * 1000), lines))
            self.write(sessions)
            keys += (session[:2] for session in sessions)
        if number >= _AT_ONCE and not self._is_redis:
            self.client.execute(f"VACUUM ANALYZE {PlainPostgres.TABLE}")
        return keys

    def write(self, sessions):
        """Each is a project, an id, a time in milliseconds, and lines to append."""
        if self._is_redis:
            pipeline = self.client.pipeline(transaction=False)
            for project, session, written, lines in sessions:
                pipeline.rpush(f"{project}:{session}", *lines)
                pipeline.zadd(f"{project}:__sessions", {session: written})
            pipeline.execute()
            return
        columns = f"{PlainPostgres.TABLE} (project_key, session_id, mtime, entry)"
        with self.client.cursor().copy(f"COPY {columns} FROM STDIN") as copy:
            for *key, lines in sessions:
                for line in lines:
                    copy.write_row((*key, line))

    def delete(self, keys):
        for project, session in keys:
            if self._is_redis:
                self.client.delete(f"{project}:{session}")
                self.client.zrem(f"{project}:__sessions", session)
            else:
                where = "WHERE project_key = %s AND session_id = %s"
                self.client.execute(
                    f"DELETE FROM {PlainPostgres.TABLE} {where}", [project, session]
                )

    def commands(self):
        """Redis's commands, or Postgres's transactions, which it counts up to a second late."""
        if self._is_redis:
            return self.client.info("stats")["total_commands_processed"]
        ended = "SELECT xact_commit + xact_rollback FROM pg_stat_database"
        return self.client.execute(f"{ended} WHERE datname = current_database()").fetchone()[0]

    def cpu_seconds(self):
        """The server's, with its children's."""
        children = self._server.children()
        living = (sum(child.cpu_times()[:2]) for child in children if child.is_running())
        return sum(self._server.cpu_times()[:4]) + sum(living)
