import json
import shutil
import subprocess
import sys
import time

from tests.support.command import fleetui, fleetui_json
from tests.support.reading import store_transcript
from tests.support.waiting import until


def test_log_folds_tools_and_nests_subagents(write, each_harness):
    author = write(each_harness)
    author.prompt("Fix \x1b]52;c;evil\x07[bold]it")
    author.result(author.call("run", "pytest"), "x" * 500 + "\nthe last line")
    with author.subagent("Look around") as helper:
        helper.reply("Nothing here.")
    author.reply("One\nTwo")

    folded = fleetui("log", author.id[:8]).stdout
    lines = [line[9:] for line in folded.splitlines()]
    assert "prompt     Fix [bold]it" in lines
    assert "│ reply      Nothing here." in lines
    assert lines[-2:] == ["reply      One", "           Two"]
    assert "the last line" not in folded and "\x1b" not in folded
    assert "the last line" in fleetui("log", author.id, "--full").stdout


def test_last_json_and_sides(context, write):
    author = write("claude").turn("One", "1")
    assert fleetui("log", author.id, "--from", "store").returncode == 1
    store_transcript(context, "claude", author)
    author.turn("Two", "2")

    def texts(*options):
        printed = fleetui("log", author.id, "--json", *options).stdout
        return [json.loads(line)["text"] for line in printed.splitlines()]

    assert texts("--last", 3) == ["1", "Two", "2"]
    assert texts("--last", 0) == []
    assert texts("--from", "store") == ["One", "1"]
    assert fleetui("log", author.id, "--view", "raw").stdout == author.path.read_text()
    assert fleetui("log", author.id, "--last", "-1").returncode == 2
    assert fleetui("log", "nothing").returncode == 3


def test_follow_prints_each_message_once_through_a_rewrite(write, each_harness, home):
    author, printed = write(each_harness).turn("One", "1"), home / "printed"

    def texts():
        messages = map(json.loads, printed.read_text().split("\n")[:-1])
        return [message["text"] for message in messages if message["kind"] in ("prompt", "reply")]

    command = [sys.executable, "-m", "fleetui", "log", author.id, "--follow", "--json"]
    with printed.open("w") as output, subprocess.Popen(command, stdout=output) as follower:
        try:
            until(lambda: texts() == ["One", "1"])
            author.stamper.now = time.time() + 10
            author.prompt("Two")
            with author.subagent("Task") as helper:
                until(lambda: "Task" in texts())
                helper.reply("Nested")
                until(lambda: "Nested" in texts())
            draft = home / "draft"
            draft.write_bytes(author.path.read_bytes())
            draft.replace(author.path)
            author.reply("2")
            until(lambda: "2" in texts())
        finally:
            follower.terminate()
    assert texts() == ["One", "1", "Two", "Task", "Nested", "2"]


def test_a_synced_session_is_the_same_from_the_store_alone(write, each_harness, postgres_url):
    env = {"FLEETUI_STORE": postgres_url}
    author = write(each_harness, bookkeeping=True)
    author.prompt("결제 One")
    with author.subagent("Task") as helper:
        helper.reply("A wombat")
    author.reply("1")
    local = fleetui("log", author.id, env=env).stdout
    assert fleetui("mirror", "sync", author.id, env=env).returncode == 0
    shutil.rmtree(author.home)

    assert "A wombat" in local and fleetui("log", author.id, env=env).stdout == local
    (hit,) = fleetui_json("search", "womb", "제", env=env)
    assert (hit["id"], hit["authority"]) == (author.id, "store")


def test_with_the_store_down_the_local_copy_is_read_and_called_short(write, redis_url, proxy):
    link = proxy(redis_url)
    env = {"FLEETUI_STORE": link.url}
    author = write("claude").turn("One")
    start = author.path.read_bytes()
    fleetui("mirror", "sync", author.turn("Two").id, env=env)
    author.path.write_bytes(start)
    assert "Two" in fleetui("log", author.id, env=env).stdout

    link.cut()
    done = fleetui("log", author.id, env=env)
    assert "One" in done.stdout and "The store holds more" in done.stderr
    assert "only in the store" in fleetui("search", "two", env=env).stderr
