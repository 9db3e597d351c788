"""The SDK's optional store methods: whether a store has them, and what it costs if not."""

import sys

COSTS = {
    "list_sessions": "continue fails, sessions that are only in the store are not seen, "
    "and every refresh loads every session",
    "list_session_summaries": "a listing loads every session",
    "list_subkeys": "a resume from the store loses its subagents",
    "delete": "nothing can be deleted, and the SDK's delete silently does nothing",
}


def has_method(store: object, name: str) -> bool:
    """A method inherited from the SDK's `SessionStore` only raises, so it does not count."""
    method = getattr(store, name, None)
    # The SDK is slow to import, and a store that inherits from it has already imported it.
    protocol = getattr(sys.modules.get("claude_agent_sdk"), "SessionStore", None)
    inherited = getattr(protocol, name, None)
    return method is not None and getattr(method, "__func__", method) is not inherited


def missing_methods(store: object) -> frozenset[str]:
    return frozenset(name for name in COSTS if not has_method(store, name))
