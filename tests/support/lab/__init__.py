"""The real Claude Code, Codex and Grok CLIs, talking to a stand-in model on loopback."""

from tests.support.lab.lab import CLIS, Lab
from tests.support.lab.model import Model
from tests.support.lab.script import APPROVED_FILE, SUBAGENT_PROMPT, TOOL_FILE, USAGE, Request

__all__ = [
    "APPROVED_FILE",
    "CLIS",
    "SUBAGENT_PROMPT",
    "TOOL_FILE",
    "USAGE",
    "Lab",
    "Model",
    "Request",
]
