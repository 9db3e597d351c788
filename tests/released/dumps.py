"""Saving what fleetui has stored as text, and putting it back. Nothing here imports fleetui."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from hashlib import sha256
from pathlib import Path

ROOT = Path("/tmp/fuireleased")
"""Where a set is made. A test's scratch folder has a name of the same length, so the one can
replace the other inside binary values too."""
STATE = "home/.local/state/fleetui"


def save_folder(paths, target):
    """Save these files under `ROOT`: each database as SQL, and all others in files.json."""
    files = {}
    for path in sorted(paths):
        name = str(path.relative_to(ROOT))
        if path.suffix == ".db":
            files[name] = {"sql": f"{path.stem}.sql"}
            with closing(sqlite3.connect(path)) as database:
                sql = "\n".join(database.iterdump())
            sql = re.sub(r"X'([0-9A-F]+)'", lambda blob: _legible(blob, "CAST({} AS BLOB)"), sql)
            (target / files[name]["sql"]).write_text(sql + "\n", encoding="utf-8")
        else:
            text = path.read_bytes().decode(errors="surrogateescape")
            files[name] = {"modified": path.stat().st_mtime, "lines": text.splitlines(True)}
    (target / "files.json").write_text(json.dumps(files, indent=1) + "\n")


def restore_folder(source, root):
    """Put the files back under `root`, as if they had been made there."""
    assert len(root.name) == len(ROOT.name)
    swaps = [(_spool_name(ROOT), _spool_name(root)), (str(ROOT), str(root)), (ROOT.name, root.name)]
    hex_swap = [name.encode().hex().upper() for name in (ROOT.name, root.name)]

    def moved(text):
        for old, new in (*swaps, hex_swap):
            text = text.replace(old, new)
        return text

    for name, saved in json.loads(moved((source / "files.json").read_text())).items():
        path = root / name
        for folder in reversed(path.parents):
            folder.mkdir(0o700, exist_ok=True)
        path.touch(0o600)
        if "sql" in saved:
            with closing(sqlite3.connect(path)) as database:
                sql = moved((source / saved["sql"]).read_text(encoding="utf-8"))
                database.executescript(f"PRAGMA journal_mode=WAL; {sql}")
        else:
            path.write_bytes("".join(saved["lines"]).encode(errors="surrogateescape"))
            os.utime(path, (saved["modified"], saved["modified"]))


def _spool_name(root):
    """The embedded store's spool is named after that store's path."""
    return sha256(f"sqlite://{root}/{STATE}/store.db".encode()).hexdigest()[:24]


def _legible(blob, as_bytes):
    """The SQL for a value that was dumped in hexadecimal: as text, if it is plain text."""
    text = bytes.fromhex(blob[1]).decode(errors="surrogateescape")
    quoted = "'" + text.replace("'", "''") + "'"
    return as_bytes.format(quoted) if text.isprintable() else blob[0]


def save_redis(url, target):
    import redis

    with redis.Redis.from_url(url, decode_responses=True, encoding_errors="surrogateescape") as db:
        readers = {
            "hash": lambda key: ["HSET", key, *_flat(sorted(db.hgetall(key).items()))],
            "list": lambda key: ["RPUSH", key, *db.lrange(key, 0, -1)],
            "set": lambda key: ["SADD", key, *sorted(db.smembers(key))],
            "zset": lambda key: [
                *("ZADD", key),
                *_flat(map(reversed, db.zrange(key, 0, -1, withscores=True))),
            ],
        }
        commands = [readers[db.type(key)](key) for key in sorted(db.keys())]
    (target / "redis.json").write_text(json.dumps(commands, indent=1) + "\n")


def restore_redis(source, url):
    import redis

    with redis.Redis.from_url(url, encoding_errors="surrogateescape") as database:
        for command in json.loads((source / "redis.json").read_text()):
            database.execute_command(*command)


def _flat(pairs):
    return [value for pair in pairs for value in pair]


def save_postgres(pg_dump, url, target):
    dump = subprocess.check_output([pg_dump, "--inserts", "--no-owner", url], encoding="utf-8")
    # Leave out comments, and the settings and psql commands that differ between versions.
    sql = re.sub(r"(?m)^(--|SET |SELECT pg_catalog.set_config|\\|$).*\n", "", dump)
    sql = re.sub(r"'\\x([0-9a-f]+)'", lambda blob: _legible(blob, "convert_to({}, 'UTF8')"), sql)
    (target / "postgres.sql").write_text(sql, encoding="utf-8")


def restore_postgres(source, url):
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute((source / "postgres.sql").read_bytes())
