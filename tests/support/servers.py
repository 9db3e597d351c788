"""Real Redis, Postgres and S3 servers on loopback, for tests and benchmarks."""

import glob
import itertools
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.waiting import until

PASSWORD = "made-up-password"
_ROOT = Path(__file__).parents[2]
_reservations = []
_names = (f"store{number}" for number in itertools.count())


class NotInstalled(Exception):
    """The message is the line that would install the server."""


def free_ports(count=1):
    """TCP ports that no other test is given while this process lives, even if a server is stopped.

    Each is reserved by holding the UDP port of the same number. They are below the range that the
    kernel hands to clients, so that a restart finds them free.
    """
    ports = []
    while len(ports) < count:
        address = "127.0.0.1", 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            ports.append(address[1])
    return ports


def program(install, *candidates):
    for candidate in filter(None, candidates):
        if path := shutil.which(str(candidate)):
            return path
    raise NotInstalled(install)


class Server:
    """Started by `with`. Its data outlasts `stop`, and `start` takes the same port again."""

    stop_signal = signal.SIGKILL
    account = {}
    env = {}

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fuisrv", dir="/tmp"))
        [self.port] = free_ports()
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        if self.process is None:
            command = self.command()
            with open(self.folder / "log", "ab") as log:
                self.process = self.spawn(command, stdout=log, stderr=log)
            until(self.is_ready, 120, f"{command[0]} to start")
        return self

    def stop(self):
        """As in a crash."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None

    def spawn(self, command, **options):
        env = {"PATH": os.defpath, "HOME": str(self.folder), "TMPDIR": str(self.folder), **self.env}
        arguments = list(map(str, command))
        return subprocess.Popen(
            arguments, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, **self.account, **options
        )

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
        try:
            self.ping()
        except Exception:
            return False
        return True


class RedisServer(Server):
    def __init__(self, *arguments, newest=False):
        """Debian's or, with `newest`, conda-forge's, which has what Redis 7.2 added."""
        if newest:
            install = "micromamba create -y -p .tools/redis -c conda-forge redis-server"
            self.program = program(install, _ROOT / ".tools/redis/bin/redis-server")
        else:
            install = "sudo apt-get install redis-server"
            self.program = program(install, "redis-server", "valkey-server")
        self.arguments = arguments
        self.databases = itertools.count()
        super().__init__()
        self.socket = self.folder / "redis.sock"

    def command(self):
        return [
            *(self.program, "--bind", "127.0.0.1", "--port", self.port, "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "no", "--databases", 4096),
            *("--requirepass", PASSWORD, "--unixsocket", self.socket, *self.arguments),
        ]

    def url(self, database=0):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def call(self, *command):
        import redis

        with redis.Redis.from_url(self.url(), protocol=2) as client:
            return client.execute_command(*command)

    def ping(self):
        self.call("DBSIZE")

    def fresh_url(self):
        """An empty database."""
        return self.url(next(self.databases))


class RedisCluster(ExitStack):
    """Three primaries. Started by `with`."""

    def __enter__(self):
        self.nodes = []
        for bus in free_ports(3):
            options = "--cluster-enabled", "yes", "--cluster-port", bus, "--databases", 1
            self.nodes.append(self.enter_context(RedisServer(*options)))
            self.nodes[-1].bus = bus
        first = self.nodes[0]
        for at, node in enumerate(self.nodes):
            slots = 16384 * at // 3, 16384 * (at + 1) // 3 - 1
            node.call("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.call("CLUSTER", "SET-CONFIG-EPOCH", at + 1)
            node.call("CLUSTER", "MEET", "127.0.0.1", first.port, first.bus)
        for node in self.nodes:
            until(lambda node=node: b"cluster_state:ok" in node.call("CLUSTER", "INFO"), 120)
        return self

    def fresh_url(self):
        """An empty prefix."""
        return f"{self.nodes[0].url()}?prefix={next(_names)}"


class RedisSentinel(Server):
    """Watches a `RedisServer`, under the name `agents`."""

    def __init__(self, primary):
        self.program = program("sudo apt-get install redis-sentinel", "redis-sentinel")
        self.primary = primary
        super().__init__()

    def command(self):
        (self.folder / "sentinel.conf").write_text(f"""
            bind 127.0.0.1
            port {self.port}
            sentinel monitor agents 127.0.0.1 {self.primary.port} 1
            sentinel auth-pass agents {PASSWORD}
            """)
        return [self.program, "sentinel.conf"]

    def url(self):
        return f"redis+sentinel://:{PASSWORD}@127.0.0.1:{self.port}/agents"

    def call(self, *command):
        import redis

        with redis.Redis("127.0.0.1", self.port, protocol=2) as client:
            return client.execute_command(*command)

    def ping(self):
        self.call("PING")


class UnprivilegedServer(Server):
    """One that refuses to run as root."""

    def __init__(self):
        super().__init__()
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)


class PostgresServer(UnprivilegedServer):
    stop_signal = signal.SIGQUIT

    def __init__(self, *, durable=False):
        installed = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)
        self.initdb = Path(program("sudo apt-get install postgresql", *installed, "initdb"))
        self.durable = durable
        super().__init__()

    def command(self):
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(PASSWORD)
            (self.folder / "password").chmod(0o644)
            options = "-D data -U fleetui -A password --pwfile password -E UTF8 --no-locale -N"
            made = self.spawn([self.initdb, *options.split()], stdout=subprocess.DEVNULL)
            assert made.wait() == 0
        return [
            *(self.initdb.resolve().with_name("postgres"), "-D", "data", "-h", "127.0.0.1"),
            *("-p", self.port, "-k", "", "-c", f"fsync={self.durable}", "-N", 300),
        ]

    def url(self, database="postgres"):
        return f"postgresql://fleetui:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def ping(self):
        self.execute("SELECT 1")

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def fresh_url(self):
        """An empty database."""
        self.execute(f"CREATE DATABASE {(name := next(_names))}")
        return self.url(name)


class PostgresStandby(PostgresServer):
    """A streaming replica of a `PostgresServer`."""

    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def command(self):
        if not (self.folder / "data").exists():
            options = "-D", "data", "-R", "-N", "-c", "fast", "-d", self.primary.url()
            copying = self.spawn([self.initdb.resolve().with_name("pg_basebackup"), *options])
            assert copying.wait() == 0
        return super().command()


class PgBouncer(UnprivilegedServer):
    """Pools the connections to a `PostgresServer`, in "transaction" or "session" mode."""

    def __init__(self, server, mode):
        self.program = program("sudo apt-get install pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
        self.server, self.mode = server, mode
        super().__init__()

    def command(self):
        settings = [
            *("[databases]", f"* = host=127.0.0.1 port={self.server.port}", "[pgbouncer]"),
            *("listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="),
            *("auth_type = plain", "auth_file = users", f"pool_mode = {self.mode}"),
            "server_round_robin = 1",
        ]
        for name, lines in (("ini", settings), ("users", [f'"fleetui" "{PASSWORD}"'])):
            (self.folder / name).write_text("\n".join([*lines, ""]))
            (self.folder / name).chmod(0o644)
        return [self.program, "ini"]

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def fresh_url(self):
        return self.server.fresh_url().replace(f":{self.server.port}/", f":{self.port}/")


class S3Server(Server):
    """SeaweedFS."""

    BUCKET = "sessions"
    env = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}

    def __init__(self):
        self.program = program(
            "micromamba create -y -p .tools/seaweedfs -c conda-forge seaweedfs",
            os.environ.get("WEED_BIN"),
            *sorted(_ROOT.glob(".tools/*/bin/weed")),
            *(_ROOT / ".tools/bin/weed", _ROOT / ".tools/weed", "weed"),
        )
        super().__init__()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        services = ("master.port", "volume.port", "filer.port")
        names = [*services, *(f"{name}.grpc" for name in (*services, "s3.port"))]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))

    def command(self):
        keys = {"accessKey": "fleetui", "secretKey": PASSWORD}
        user = {"name": "fleetui", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        return [
            *(self.program, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-s3", f"-s3.port={self.port}", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=4096", "-volume.max=64"),
            "-volume.minFreeSpace=0",
            f"-filer.localSocket={self.folder}/filer.sock",
            f"-s3.localSocket={self.folder}/s3.sock",
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]

    def stop(self):
        super().stop()
        for port in self.ports.values():  # It puts these here whatever it is told.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink(missing_ok=True)

    def url(self, prefix):
        return f"s3://fleetui:{PASSWORD}@{self.BUCKET}/{prefix}?endpoint={self.endpoint}"

    def ping(self):
        from tests.support.plain_stores import s3_client

        socket.create_connection(("127.0.0.1", self.port)).close()
        client = s3_client(self.url(""))
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=self.BUCKET)
        for attempt in range(3):  # Writes after the first wait until the server is 15 seconds old.
            client.put_object(Bucket=self.BUCKET, Key=f"ready/{attempt}", Body=b"ready")

    def fresh_url(self):
        """An empty prefix."""
        return self.url(next(_names))
