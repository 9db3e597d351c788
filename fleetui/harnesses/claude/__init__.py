"""Claude Code, and the Claude Agent SDK that drives it."""
