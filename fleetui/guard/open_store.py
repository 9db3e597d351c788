"""`fleetui.open_store`, which is here because its default comes from the settings."""

from fleetui.state.context import Context
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend


def open_store(url: str | None = None) -> SessionStore:
    """A store to pass as the SDK's `session_store`; by default, the one that fleetui watches."""
    url = url or Context.for_service("store", "state_dir").store_url
    # A service writes exactly where its URL says, so no prefix is discovered.
    return SessionStore(open_backend(url, discover=False))
