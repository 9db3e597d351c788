"""Everything that an operation needs to know about where it runs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from fleetui import log
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import SessionRef
from fleetui.model.settings import Settings
from fleetui.state.config import load_settings
from fleetui.state.database import Database
from fleetui.state.events import EventLog

if TYPE_CHECKING:
    from fleetui.stores.store import Store

ASKED_BY = "FLEETUI_ASKED_BY"
"""The variable that names who, on another host, asked for what this process does."""


class Audit(Struct):
    """What an action's audit event will say. The action fills in what it learns."""

    ref: SessionRef | None
    result: str = "done"


class Context:
    """The settings, the environment, and the state and store that they name, opened on first use.

    Data that cannot be rebuilt is in `database` and in folders under `path`. Whatever is under
    `path("cache")` may be deleted at any time.
    """

    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        self.settings = settings
        self.env = env
        self.role: Literal["node", "guard"] | None = None
        """Set where what this process does is no person's doing."""
        log.keep_in(settings.state_dir)

    @classmethod
    def load(
        cls, flags: Mapping[str, object] | None = None, env: Mapping[str, str] | None = None
    ) -> "Context":
        env = dict(os.environ) if env is None else env
        return cls(load_settings(env, flags).settings, env)

    @classmethod
    def for_service(cls, *keys: str) -> "Context":
        """Inside a user's service, which only a mistake in one of these settings may stop."""
        env = dict(os.environ)
        context = cls(load_settings(env, only=keys).settings, env)
        context.role = "guard"
        return context

    def path(self, *names: str) -> str:
        return os.path.join(self.settings.state_dir, *names)

    @cached_property
    def database(self) -> Database:
        return Database(self.path("state.db"))

    @property
    def events(self) -> EventLog:
        return EventLog(self.database, self.settings.host)

    @property
    def store_url(self) -> str:
        return self.settings.store or f"sqlite:///{self.path('store.db')}"

    @cached_property
    def store(self) -> "Store":
        from fleetui.state.store_places import LastingPlaceMemory
        from fleetui.stores.urls import open_backend

        return open_backend(self.store_url, memory=LastingPlaceMemory(lambda: self.database))

    def require_writable(self) -> None:
        if self.settings.read_only:
            raise Refused("fleetui is read-only here; drop --read-only or the read_only setting")

    @contextmanager
    def action(self, command: str, ref: SessionRef | None = None) -> Iterator[Audit]:
        """Wrap whatever changes something: `read_only` stops it, and it leaves an audit event.

        `command` is recorded, so it must hold no prompt or other conversation text.
        """
        self.require_writable()
        audit = Audit(ref)
        try:
            yield audit
        except BaseException as error:
            outcome = "refused" if isinstance(error, Refused) else "failed"
            said = error.recorded if isinstance(error, FleetuiError) else str(error)
            audit.result = f"{outcome}: {said or type(error).__name__}"
            raise
        finally:
            self.events.record("audit", audit.ref, f"{self.actor}: {command}: {audit.result}")

    @property
    def actor(self) -> str:
        if self.role:
            return f"{self.role} on {self.settings.host}"
        user = self.env.get("SUDO_USER") or self.env.get("USER") or f"uid {os.getuid()}"
        origin = self.env.get("SSH_CONNECTION", "").partition(" ")[0]
        asker = self.env.get(ASKED_BY)
        behalf = f" for {asker}" if asker else ""
        return f"{user}@{self.settings.host}{behalf}" + (f" (ssh from {origin})" if origin else "")
