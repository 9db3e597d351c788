"""What each coding agent writes and how it is started. Nothing else knows them by name."""

from fleetui.harnesses.harness import Harness

HARNESSES = {
    harness.name: harness
    for harness in (
        Harness("claude", "Claude Code"),
        Harness("codex", "Codex"),
        Harness("grok", "Grok"),
    )
}
