"""What is remembered of a command line: never a login, and never a prompt."""

import shlex

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.arguments import MAYBE_A_PROMPT, less_its_prompt, to_remember


def remembered(harness, words):
    flags = HARNESSES[harness].launching.FLAGS
    return to_remember(less_its_prompt(words, flags), flags)


@pytest.mark.parametrize(
    ("harness", "typed", "kept"),
    [
        ("grok", "--no-memory 'fix it'", ["--no-memory"]),
        ("grok", "--dangerously-skip-permissions fix", ["--dangerously-skip-permissions"]),
        ("grok", "--load 1234 -m fast", ["-m", "fast"]),
        ("claude", "--ax-screen-reader fix", ["--ax-screen-reader"]),
        ("claude", "--model opus", ["--model", "opus"]),
        ("codex", "--new fix", ["--new", MAYBE_A_PROMPT]),
        ("codex", "--new 'fix it' --search", ["--new", MAYBE_A_PROMPT, "--search"]),
        ("codex", "--new high 'fix it'", ["--new", "high"]),
        ("codex", "--new high -- fix", ["--new", "high"]),
        ("codex", "--new=high", ["--new=high"]),
    ],
)
def test_a_prompt_is_not_taken_for_a_value(harness, typed, kept):
    assert list(remembered(harness, shlex.split(typed))) == kept


@pytest.mark.parametrize(
    ("harness", "flag", "value"),
    [
        ("claude", "--mcp-config", '{"g": {"headers": {"Authorization": "Bearer s3cr"}}}'),
        ("claude", "--mcp-config", '{"g": {"env": {"GITHUB_TOKEN": "s3cr"}}}'),
        ("claude", "--mcp-config", '{"g": {"args": ["--api-key", "s3cr"]}}'),
        ("claude", "--mcp-config", '{"g": {"args": ["--header", "Authorization: Bearer s3cr"]}}'),
        ("claude", "--mcp-config", '{"g": {"args": ["postgres://me:s3cr@db/shop"]}}'),
        ("claude", "--settings", '{"env": {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: s3cr"}}'),
        ("codex", "-c", 'mcp_servers.g.http_headers={"X-Team"="s3cr"}'),
        ("codex", "-c", "mcp_servers.g.http_headers.Authorization=s3cr"),
        ("codex", "-c", "model_providers.p.experimental_bearer_token=s3cr"),
        ("codex", "-c", "mcp_servers.g.url=https://example.invalid/?api_key=s3cr"),
        ("grok", "--agents", '{"a": {"mcpServers": {"g": {"headers": {"X-Api-Key": "s3cr"}}}}}'),
    ],
)
def test_a_login_is_withheld(harness, flag, value):
    for words in ([flag, value], [f"{flag}={value}"]):
        kept = remembered(harness, words)
        assert kept and "s3cr" not in repr(kept)


@pytest.mark.parametrize(
    ("harness", "flag", "value"),
    [
        ("claude", "--mcp-config", '{"g": {"headers": {"Authorization": "Bearer ${TOKEN}"}}}'),
        ("claude", "--settings", '{"apiKeyHelper": "get-key", "env": {"MAX_TOKENS": "9"}}'),
        ("claude", "--append-system-prompt", "Check authorization: bearer-less calls. Secret: no"),
        ("codex", "-c", 'mcp_servers.g.env_http_headers={"Authorization"="MY_TOKEN"}'),
        ("codex", "-c", "mcp_servers.g.bearer_token_env_var=MY_TOKEN"),
        ("codex", "-c", "model_providers.p.env_key=MY_KEY"),
        ("codex", "-c", "model_providers.p.requires_openai_auth=true"),
    ],
)
def test_what_only_speaks_of_a_login_is_kept(harness, flag, value):
    assert remembered(harness, [flag, value]) == (flag, value)
