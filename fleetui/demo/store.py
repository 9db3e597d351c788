"""What the demo does to its SQLite store behind fleetui's back."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from fleetui.demo.sandbox import Sandbox


@contextmanager
def outage(sandbox: Sandbox) -> Iterator[None]:
    """Every process's queries fail, with an error that says why."""
    _change(
        sandbox,
        "ALTER TABLE fleetui_streams RENAME TO set_aside",
        'CREATE VIEW fleetui_streams AS SELECT * FROM "simulated outage, over in seconds"',
    )
    try:
        yield
    finally:
        _change(
            sandbox, "DROP VIEW fleetui_streams", "ALTER TABLE set_aside RENAME TO fleetui_streams"
        )


def backdate(sandbox: Sandbox, session_id: str, when: float) -> None:
    _change(
        sandbox,
        "UPDATE fleetui_streams SET mtime = :mtime WHERE session = :id",
        mtime=int(when * 1000),
        id=session_id,
    )


def _change(sandbox: Sandbox, *statements: str, **values: object) -> None:
    with closing(sqlite3.connect(sandbox.store, timeout=30)) as database, database:
        database.execute("BEGIN IMMEDIATE")
        for statement in statements:
            database.execute(statement, values)
