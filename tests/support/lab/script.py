"""What the stand-in model does, whichever harness asks. Words in the latest prompt decide.

| Word | The model |
|---|---|
| (none) | replies `echo: <prompt>` |
| TOOL | runs `touch lab-tool-ran`, which needs no approval, then replies |
| LOOP | runs a command that fails, again and again |
| LOOP n | does that n times, and then hangs |
| APPROVE | runs `touch lab-approved`, which needs a person's approval, then replies |
| QUESTION | asks `Which database?`, Postgres or Redis, then replies. Codex may only in Plan mode |
| PLAN | proposes a plan, which Codex in Plan mode offers to implement |
| SUBAGENT | hands `SUBAGENT_PROMPT` to one subagent, waits for it, then replies |
| SLOW n | replies after n seconds |
| HANG | replies only after `Model.release()` |
| RATELIMIT | answers HTTP 429 |
| FAIL n | answers HTTP n, or for `FAIL credit` says that credit has run out |
"""

import re
import uuid
from dataclasses import dataclass, field

from fleetui.model.session import Tokens

TOOL_FILE = "lab-tool-ran"
APPROVED_FILE = "lab-approved"
SUBAGENT_PROMPT = "List the modules"
SUMMARY = "Summary of the earlier turns."
TITLE = "Lab session"
USAGE = Tokens(input=100, output=20, cache_read=400)
"""What every reply costs."""
LIMIT_SECONDS = 3_600
FAILURES = {
    "400": (400, "invalid_request_error", "messages: text content blocks must be non-empty"),
    "401": (401, "authentication_error", "The key is not valid"),
    "500": (500, "api_error", "Internal server error"),
    "529": (529, "overloaded_error", "Overloaded"),
    "credit": (400, "invalid_request_error", "Your credit balance is too low to access the API"),
    "quota": (429, "insufficient_quota", "You exceeded your current quota"),
}


@dataclass
class Request:
    """One call to the model, in terms that all harnesses share."""

    harness: str
    prompts: list[str]
    """What the user typed, oldest first, without the context that the harness adds."""
    cwd: str | None
    """The folder that the model was told it works in."""
    tool_results: list[str]
    """The results that have come back since the latest prompt."""
    aside: str | None
    """Set for a call that the harness makes for itself: `title`, `summary` or `other`."""
    body: dict = field(repr=False)

    @property
    def prompt(self):
        return self.prompts[-1] if self.prompts else ""

    def says(self, word):
        return not self.aside and re.search(rf"\b{word}\b", self.prompt)


@dataclass
class Call:
    """A reply that uses a tool. Any other reply is a string."""

    name: str
    arguments: dict
    namespace: str | None = None
    id: str = field(default_factory=lambda: new_id("call"))


def new_id(kind):
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def reply_to(request, cli):
    if request.aside:
        return cli.answer_aside(request)
    if request.says("SUBAGENT") and (step := cli.delegate(request.tool_results)):
        return step
    if request.says("APPROVE") and not request.tool_results:
        return cli.shell(f"touch {APPROVED_FILE}", escalated=True)
    if request.says("QUESTION") and not request.tool_results:
        return question(request.harness)
    if request.says("PLAN"):
        return "<proposed_plan>\n1. Do it\n</proposed_plan>"
    if request.says("LOOP"):
        return cli.shell("ls lab-missing", escalated=False)
    if request.says("TOOL") and not request.tool_results:
        return cli.shell(f"touch {TOOL_FILE}", escalated=False)
    return f"echo: {request.prompt[:200]}"


def question(harness):
    tool, own_fields = {
        "claude": ("AskUserQuestion", {"header": "Database", "multiSelect": False}),
        "codex": ("request_user_input", {"header": "Database", "id": "database"}),
        "grok": ("ask_user_question", {}),
    }[harness]
    options = [{"label": name, "description": "It would do"} for name in ("Postgres", "Redis")]
    asked = {"question": "Which database?", "options": options, **own_fields}
    return Call(tool, {"questions": [asked]})


def texts(content):
    """The text parts of a message, which every API gives as a string or as a list."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if "text" in part]


def last_match(pattern, passages):
    return (re.findall(pattern, "\n".join(passages)) or [None])[-1]
