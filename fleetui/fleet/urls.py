"""From the `fleet` setting to its server. Only the driver that it needs is imported."""

from fleetui.fleet.server import FleetServer
from fleetui.model.errors import UsageError


def open_server(url: str) -> FleetServer:
    scheme = url.partition("://")[0].lower()
    try:
        if scheme in ("postgres", "postgresql"):
            driver = '"psycopg[binary]"'
            from fleetui.fleet.postgres import PostgresServer

            return PostgresServer(url)
        if scheme in ("redis", "rediss", "unix", "redis+unix"):
            driver = "redis"
            from fleetui.fleet.redis import RedisServer

            return RedisServer(url)
    except ModuleNotFoundError as error:
        raise UsageError(f"`fleet` needs a driver: run `pip install {driver}`") from error
    except ValueError as error:
        raise UsageError(f"`fleet`: {error}") from error
    raise UsageError("`fleet` must be a URL that starts with postgresql:// or redis://")
