"""Each reported failure is one event: none missed, none repeated."""

import json
import shutil
import sys
from uuid import uuid4

import pytest

from fleetui.harnesses.claude.failures import parse
from fleetui.observe.failure_logs.log_commands import LogCommand
from fleetui.observe.failure_logs.log_files import LogFiles
from fleetui.state.context import Context
from tests.support.command import fleetui
from tests.support.waiting import until

ID = "0b7e676d-43f8-4b43-919f-ec049b068912"


def message(error="boom", **key):
    key = key or {"project_key": "-p", "session_id": ID}
    return {"type": "system", "subtype": "mirror_error", "error": error, "key": key}


def flush_failed(error="boom", part=""):
    return f"[TranscriptMirrorBatcher] flush failed for /h/projects/-p/{ID}{part}.jsonl: {error}"


@pytest.mark.parametrize(
    "line",
    [
        json.dumps(message()),
        json.dumps(message(projectKey="-p", sessionId=ID)),
        "Jan 02 12:00:01 web-1 svc[7]: " + json.dumps(message()),
        '{"pod": "a"} ' + json.dumps(message()),
        json.dumps({"log": json.dumps(message()) + "\n", "stream": "stdout"}),
        json.dumps({"level": "warn", "event": message()}),
        str(message()),
        flush_failed(),
        "ERROR:claude_agent_sdk:" + flush_failed() + "\r",
        json.dumps({"MESSAGE": flush_failed()}),
    ],
)
def test_every_spelling_names_the_session(line):
    report = parse(line)
    assert (report.ref, report.error) == (("claude", ID), "boom")


def test_a_subagents_batch_belongs_to_its_parent():
    report = parse(flush_failed("", "/subagents/agent-a1"))
    assert (report.ref.id, report.part, report.error) == (ID, "subagents/agent-a1", "")


def test_an_agent_that_quotes_a_failure_has_not_had_one():
    quoted = {"type": "user", "message": {"content": json.dumps(message()) + flush_failed()}}
    assert parse(json.dumps(quoted)) is None
    assert parse("grep mirror_error app.log") is None


@pytest.fixture
def log(home, monkeypatch):
    monkeypatch.setenv("FLEETUI_LOGS", str(home / "app.log"))
    return home / "app.log"


def write(path, *errors):
    with path.open("a") as file:
        file.writelines(flush_failed(error) + "\n" for error in errors)


def restart_and_follow():
    context = Context.load()
    LogFiles(context).follow()
    return sorted(event.detail for event in context.events.after())


def test_a_log_that_is_not_there_yet_and_then_grows(log):
    assert restart_and_follow() == []
    write(log, "1", "1")
    assert restart_and_follow() == restart_and_follow() == ["1", "1"]
    with log.open("a") as file:
        file.write(flush_failed("2")[:60])
        file.flush()
        assert restart_and_follow() == ["1", "1"]
        file.write(flush_failed("2")[60:] + "\n")
    assert restart_and_follow() == ["1", "1", "2"]


def rename(log):
    log.rename(log.with_suffix(".log.1"))


def copy_and_truncate(log):
    shutil.copy(log, log.with_suffix(".log.1"))
    log.write_text("")


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
def test_rotation(log, monkeypatch, rotate, pattern):
    monkeypatch.setenv("FLEETUI_LOGS", str(log.parent / pattern))
    write(log, "1")
    restart_and_follow()
    write(log, "2")
    rotate(log)
    write(log, "3", "4", "5")
    assert restart_and_follow() == restart_and_follow() == ["1", "2", "3", "4", "5"]


def test_one_failure_reported_both_ways_is_one_event(log):
    for _ in range(2):
        write(log, "boom")
        with log.open("a") as file:
            print(json.dumps(message() | {"uuid": str(uuid4())}), file=file)
    assert restart_and_follow() == ["boom", "boom"]


def test_a_password_in_an_error_is_not_kept(log):
    write(log, "cannot reach redis://me:hunter2@db:6379")
    assert restart_and_follow() == ["cannot reach redis://me:***@db:6379"]


def test_a_command_that_replays_old_lines_repeats_no_event(context, home):
    source = home / "journal"
    for errors in (["1", "1"], ["2"]):
        write(source, *errors)
        command = LogCommand(context, f"cat {source}; exit 3", lambda: None)
        command.start()
        until(lambda command=command: command.problem)
        command.stop()
    assert [event.detail for event in context.events.after()] == ["1", "1", "2"]
    assert "code 3" in command.problem


def test_stopping_ends_a_command_that_is_still_following(context):
    script = f"print({flush_failed()!r}, flush=True); import signal; signal.pause()"
    command = LogCommand(context, f'{sys.executable} -c "{script}"', lambda: None)
    command.start()
    until(context.events.after)
    command.stop()
    until(lambda: not command.is_running)


def test_a_log_that_is_not_there_is_said_to_be_a_blind_spot(home):
    said = fleetui("check", env={"FLEETUI_LOGS": f"{home}/tpyo/*.log"}).stdout
    assert f"No failure log matches {home}/tpyo/*.log" in said


def test_a_command_is_named_without_its_secrets(context):
    command = LogCommand(context, "KEY=hunter2 curl -H 'Authorization: Bearer hunter2'", print)
    assert command.label == "curl"
    assert LogCommand(context, 'AUTH="Bearer abc123" tailer', print).label == "tailer"
    assert "abc123" not in LogCommand(context, 'AUTH="Bearer abc123 tailer', print).label
