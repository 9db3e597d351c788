"""The SDK's optional store methods: whether a store has them, and what it costs if not."""

COSTS = {
    "list_sessions": "continue fails, sessions that are only in the store are not seen, "
    "and every refresh loads every session",
    "list_session_summaries": "a listing loads every session",
    "list_subkeys": "a resume from the store loses its subagents, whose copies cannot be checked",
    "delete": "nothing can be deleted, and the SDK's delete silently does nothing",
}


def missing_methods(store: object) -> frozenset[str]:
    """A method inherited from the SDK's protocol only raises, so it counts as missing."""
    methods = {name: getattr(store, name, None) for name in COSTS}
    return frozenset(
        name
        for name, method in methods.items()
        if method is None or getattr(method, "__module__", "") == "claude_agent_sdk.types"
    )
