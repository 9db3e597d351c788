"""A store that answers reads and takes no writes says so, with the server's cause."""

import json

import psycopg
import pytest
import redis

from fleetui.stores.backend import StoreError, StoreRefusesWrites
from fleetui.stores.urls import open_backend
from tests.stores.test_backends import MAIN, lines, names
from tests.support.servers import PASSWORD, RedisServer, S3Server, free_ports


def assert_refuses(url, cause):
    store = open_backend(url)
    page = store.read(MAIN)
    assert names(page) == "a"
    with pytest.raises(StoreRefusesWrites, match=cause):
        store.append(MAIN, lines("b"))
    with pytest.raises(StoreRefusesWrites, match=cause):
        store.replace(MAIN, lines("ba"), page.version)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("REPLICAOF 127.0.0.1 {unused_port}", "read only replica"),
        ("CONFIG SET maxmemory 1", "maxmemory"),
        ("CONFIG SET min-replicas-to-write 1", "replicas"),
        ("ACL SETUSER default -@scripting", "no permissions"),
        ("ACL SETUSER default -@write", "permissions|can't run"),
    ],
)
def test_redis(redis_server, command, cause):
    with RedisServer() as server:
        open_backend(server.url()).append(MAIN, lines("a"))
        client = redis.Redis.from_url(server.url())
        client.execute_command(command.format(unused_port=free_ports()[0]))
        assert_refuses(server.url(), cause)


def test_one_bad_key_or_a_stopped_server_is_not_a_refusal(redis_server):
    with RedisServer() as server:
        store = open_backend(server.url())
        redis.Redis.from_url(server.url()).set("-srv-shop:one", "not a list")
        for _ in range(2):
            with pytest.raises(StoreError) as raised:
                store.append(MAIN, lines("a"))
            assert not isinstance(raised.value, StoreRefusesWrites)
            server.stop()


def test_postgres(postgres_url):
    open_backend(postgres_url).append(MAIN, lines("a"))
    assert_refuses(f"{postgres_url}?options=-c%20default_transaction_read_only%3Don", "read-only")
    role = postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres_url) as owner:
        owner.execute(f"""CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';
            GRANT SELECT ON claude_session_store TO {role}""")
    assert_refuses(postgres_url.replace("fleetui:", f"{role}:"), "permission denied")


def test_sqlite(home):
    path = home / "store.db"
    store = open_backend(f"sqlite://{path}")
    store.append(MAIN, lines("a"))
    store.close()
    with path.open("r+b") as file:  # An unknown write version makes it read-only, even to root.
        file.seek(18)
        file.write(b"\3")
    assert_refuses(f"sqlite://{path}", "readonly")


class S3WithAReader(S3Server):
    def command(self):
        command, path = super().command(), self.folder / "s3.json"
        config = json.loads(path.read_text())
        keys = [{"accessKey": "reader", "secretKey": PASSWORD}]
        config["identities"] += [{"name": "r", "credentials": keys, "actions": ["Read", "List"]}]
        path.write_text(json.dumps(config))
        return command


def test_s3(s3_server):
    with S3WithAReader() as server:
        open_backend(url := server.fresh_url()).append(MAIN, lines("a"))
        assert_refuses(reader := url.replace("fleetui:", "reader:"), "AccessDenied")
        with pytest.raises(StoreRefusesWrites, match="AccessDenied"):
            open_backend(reader).delete(MAIN)
