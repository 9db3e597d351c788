"""A session goes on with the program, arguments, profile and endpoint that it was launched with."""

import json
import shlex
import shutil

import pytest

from fleetui import launch
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.arguments import MAYBE_A_PROMPT, parse, to_remember
from fleetui.launch import Request
from fleetui.state.runs import LaunchRecord, LaunchRecords, Runs
from tests.support.command import fleetui, fleetui_json
from tests.support.lab import Model
from tests.support.lab.script import APPROVED_FILE
from tests.support.launching import launched, runs, until_idle
from tests.support.looking import rows
from tests.support.waiting import until

SKIP = "--dangerously-skip-permissions"


@pytest.fixture
def configure(home, monkeypatch):
    def save(text):
        (home / "fleetui.toml").write_text(text)
        monkeypatch.setenv("FLEETUI_CONFIG", str(home / "fleetui.toml"))

    return save


@pytest.fixture
def replan(lab, write, harness, context):
    """Plan a launch of a session that was last launched as the record says."""
    session = write(harness, lab.repo()).turn("first", "one")

    def plan(action, record, **options):
        LaunchRecords(context.database).put(f"{harness}/{session.id}", record)
        return launch.plan(Request(action=action, session=session.id, **options))

    return plan


def failures(plan):
    return {check.name: check for check in plan.failures}


def without_id(plan):
    return [word.replace(plan.id or "ID", "ID") for word in plan.argv]


def tools(request):
    return {tool["name"] for tool in request.body["tools"]}


@pytest.mark.parametrize(
    ("harness", "action", "kept", "given", "wanted"),
    [
        ("claude", "resume", "--model a --verbose", "--model=b", "--verbose --model=b"),
        ("claude", "fork", "--disallowedTools A B", "--disallowed-tools C", "=both"),
        ("claude", "resume", f"{SKIP} --tools A", "", "--tools A"),
        ("claude", "fork", "--permission-mode=bypassPermissions --name x", "", ""),
        ("claude", "fork", "--permission-mode plan", "", "--permission-mode plan"),
        ("claude", "restart", SKIP, "--verbose", "=both"),
        ("claude", "restart", SKIP, "--permission-mode plan", "--permission-mode plan"),
        ("codex", "resume", "-m a -c x=1 -c y=1", "--model b -c y=2", "-c x=1 --model b -c y=2"),
        ("codex", "resume", "-anever -c 'sandbox_mode=\"danger-full-access\"' -i a.png", "", ""),
        ("codex", "restart", "-a untrusted --search", "--yolo", "--search --yolo"),
        ("grok", "fork", "--yolo --deny Bash --restore-code", "", "--deny Bash"),
        ("grok", "resume", f"{SKIP} --trust-folder --no-memory", "", "--no-memory"),
    ],
)
def test_which_arguments_are_inherited(replan, action, kept, given, wanted):
    kept, given = tuple(shlex.split(kept)), tuple(shlex.split(given))
    wanted = [*kept, *given] if wanted == "=both" else shlex.split(wanted)
    inheriting = replan(action, LaunchRecord(extra=kept), extra=given)
    afresh = replan(action, LaunchRecord(extra=kept), extra=tuple(wanted), reset_args=True)
    assert without_id(inheriting) == without_id(afresh)


@pytest.mark.parametrize("harness", ["claude"])
def test_a_bypass_in_a_profile_or_in_settings_is_not_inherited_either(replan, configure):
    configure(f'[profiles.a]\ncommand = "claude {SKIP}"\n[profiles.b]\nargs = ["{SKIP}"]')
    for name in "ab":
        record = LaunchRecord(profile=name)
        assert SKIP not in replan("resume", record).argv
        assert SKIP in replan("restart", record).argv
        assert SKIP in replan("resume", record, profile=name).argv
        assert SKIP not in replan("restart", record, profile="none").argv
        resumed = LaunchRecord(profile=name, is_profile_restrained=True)
        assert SKIP not in replan("restart", resumed).argv
    settings = '{"permissions": {"defaultMode": "bypassPermissions", "deny": ["Bash"]}}'
    plan = replan("resume", LaunchRecord(extra=("--settings", settings)))
    assert plan.argv[-4:] == ["--settings", settings, "--permission-mode", "default"]


@pytest.mark.parametrize("harness", ["grok"])
def test_a_restart_leaves_out_a_bypass_that_may_have_had_a_sandbox(replan):
    plan = replan("restart", LaunchRecord(extra=(SKIP, "--no-plan"), may_have_been_confined=True))
    assert plan.ok and SKIP not in plan.argv and "--no-plan" in plan.argv
    assert any(check.warning and "sandbox" in check.detail for check in plan.checks)


@pytest.mark.parametrize("harness", ["grok"])
def test_a_word_that_may_have_been_the_prompt_is_asked_for(replan):
    record = LaunchRecord(extra=("--agent", "a", "--brand-new", MAYBE_A_PROMPT))
    assert "--brand-new" in failures(replan("restart", record))["arguments"].detail
    plan = replan("restart", record, extra=("--brand-new",))
    assert plan.ok and plan.argv[-3:] == ["--agent", "a", "--brand-new"]


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize(
    "given",
    [
        ("--settings", '{"env": {"ANTHROPIC_AUTH_TOKEN": "made-up"}}'),
        ("--mcp-config", '{"mcpServers": {"g": {"headers": {"Authorization": "Bearer made-up"}}}}'),
    ],
)
def test_a_login_in_an_argument_is_not_remembered(replan, given):
    flags = HARNESSES["claude"].launching.FLAGS
    record = LaunchRecord(extra=to_remember(parse(given, flags), flags))
    assert "made-up" not in repr(record)
    assert given[0] in failures(replan("resume", record))["arguments"].detail
    assert replan("resume", record, extra=given).ok


@pytest.mark.parametrize("harness", ["grok"])
def test_the_program_is_kept_whatever_the_path_finds(lab, replan):
    (program := lab.home / "grok").symlink_to(lab.bin / "grok")
    assert replan("fork", LaunchRecord(program=str(program))).argv[0] == str(program)
    program.unlink()
    plan = replan("fork", LaunchRecord(program=str(program)))
    assert plan.argv[0] == "grok"
    assert any(check.warning and "is gone" in check.detail for check in plan.checks)


@pytest.mark.parametrize("harness", ["claude"])
def test_a_profile_that_cannot_be_used_is_refused_by_name(lab, replan, configure):
    configure("""
        profiles.other.harness = "codex"
        profiles.needy.env.ANTHROPIC_AUTH_TOKEN = "${GATEWAY_TOKEN}"
        profiles.alias.command = "cc-not-a-program"
        profiles.headless.args = ["-p"]
        profiles.gateway.env.ANTHROPIC_BASE_URL = "http://gateway.invalid/secret"
    """)
    own = {"env": {"ANTHROPIC_BASE_URL": lab.model.url}}
    (lab.home / ".claude/settings.json").write_text(json.dumps(own))
    for name, check, said in (
        ("gone", "profile", "with which it was launched"),
        ("other", "profile", "is for codex"),
        ("needy", "profile", "GATEWAY_TOKEN"),
        ("alias", "installed", "profile alias"),
        ("headless", "arguments", "-p makes"),
        ("gateway", "endpoint", "overrule"),
    ):
        assert said in failures(replan("resume", LaunchRecord(profile=name)))[check].detail
    shown = fleetui("config", "--json").stdout
    assert "ANTHROPIC_BASE_URL" in shown and "secret" not in shown
    for mistake in ('profiles.a.command = "\'open"', "profiles.a.arg = []", "[profiles.none]"):
        configure(mistake)
        done = fleetui("config")
        assert done.returncode == 2 and "`profiles`" in done.stderr


@pytest.mark.parametrize("harness", ["claude"])
def test_a_tool_that_was_taken_away_stays_away(lab, harness, context):
    extra = ["--disallowedTools", "Bash"]
    session = launched("new", harness, "--cwd", lab.repo(), "--prompt", "first", extra=extra)["id"]
    assert "Read" in tools(lab.shown("first"))
    until_idle(session)
    assert fleetui("stop", session).returncode == 0
    Runs(context.database).put(runs()[0].id, None)  # As it is after a month.
    assert (
        "keeps its arguments: --disallowedTools Bash"
        in fleetui("resume", session, "--dry-run").stdout
    )
    launched("resume", session, "--prompt", "second", extra=["--model", "lab-other"])
    launched("fork", session, "--prompt", "third")
    for prompt in ("second", "third"):
        asked = lab.shown(prompt)
        assert tools(asked) & {"Bash", "Read"} == {"Read"} and asked.body["model"] == "lab-other"
    assert "disallowed" not in fleetui("events", "--json").stdout + fleetui("ls", "--json").stdout


def test_a_bypass_is_inherited_by_a_restart_and_not_by_a_resume(lab, harness, monkeypatch):
    monkeypatch.setenv("IS_SANDBOX", "1")
    accepted = ["--settings", '{"skipDangerousModePermissionPrompt": true}']
    extra = [SKIP, *accepted] if harness == "claude" else ["--yolo"]
    repo = lab.repo()
    session = launched("new", harness, "--cwd", repo, "--prompt", "first", extra=extra)["id"]
    until_idle(session)
    assert extra[0] in fleetui_json("restart", session, "--dry-run")["argv"]
    assert fleetui("stop", session).returncode == 0
    said = fleetui("resume", session, "--dry-run").stdout
    assert f"permissions It was launched with {extra[0]}" in said
    launched("resume", session, "--prompt", "second APPROVE")
    lab.shown("second")
    until(lambda: rows()[session].state == "waiting", what="it to ask for approval")
    assert not (repo / APPROVED_FILE).exists()
    assert extra[0] not in fleetui_json("restart", session, "--dry-run")["argv"]


@pytest.mark.parametrize("harness", ["claude"])
def test_another_endpoint_is_refused_unless_a_profile_supplies_it(lab, harness, configure):
    first = launched("new", harness, "--cwd", lab.repo(), "--prompt", "first")
    session = until_idle(first["id"]).id
    with Model() as gateway:
        shell = {"ANTHROPIC_BASE_URL": gateway.url}
        done = fleetui("restart", session, "--detach", env=shell)
        assert done.returncode == 3 and rows()[session].pid == first["pid"]
        assert f"ANTHROPIC_BASE_URL was {lab.model.url}, and is now {gateway.url}" in done.stderr
        assert gateway.url not in fleetui("events", "--json").stdout

        configure(f'profiles.gateway.env.ANTHROPIC_BASE_URL = "{gateway.url}"')
        launched("restart", session, "--profile", "gateway")
        assert launched("restart", session, "--prompt", "second")["profile"] == "gateway"
        until(lambda: any(asked.prompts == ["first", "second"] for asked in gateway.requests))
        assert [asked.prompt for asked in lab.requests()] == ["first"]


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_wrapper_that_logs_in_and_sets_the_home(lab, harness, configure, monkeypatch, is_named):
    repo, second = lab.repo(), lab.home / "second"
    second.mkdir()
    shutil.copy(lab.home / ".claude.json", second)
    exports = f"ANTHROPIC_API_KEY={lab.env['ANTHROPIC_API_KEY']} CLAUDE_CONFIG_DIR={second}"
    (wrapper := lab.home / "wrapper").write_text(f'#!/bin/sh\n{exports} exec claude "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    named = 'env.CLAUDE_CONFIG_DIR = "~/second"' if is_named else ""
    configure(f'[profiles.w]\ncommand = "~/wrapper"\nargs = ["--model", "lab-w"]\n{named}')
    plan = launched("new", harness, "--cwd", repo, "--profile", "w", "--prompt", "first")
    assert plan["home"] == until_idle(plan["id"]).home == str(second)
    assert fleetui("stop", plan["id"]).returncode == 0
    assert launched("resume", plan["id"], "--prompt", "second")["argv"][0] == str(wrapper)
    asked = lab.shown("second")
    assert (asked.prompts, asked.body["model"]) == (["first", "second"], "lab-w")
