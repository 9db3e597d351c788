"""Every kind of damaged transcript at once, for each harness, as a person meets them."""

import json
import os

import zstandard

from fleetui.harnesses.authoring import USAGE
from tests.support.command import fleetui, fleetui_json
from tests.tui.seat import dashboard

NASTY = "[/] [bold] \x1b]52;c;aGk=\x07 \u202e 한글 🎉\nnext"


def in_the_middle(junk):
    def damage(data):
        at = data.index(b"\n", data.index(b"first reply")) + 1
        return data[:at] + junk + data[at:]

    return damage


def in_a_reply(text):
    return lambda data: data.replace(b"first reply", b"first " + text + b" reply")


def respell_numbers(data):
    entries = (json.loads(line, parse_int=float) for line in data.splitlines())
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


HARMLESS = {
    "half a line": lambda data: data + '{"text": "한'.encode()[:-1],
    "surrogate": in_a_reply(rb"\ud83d \u0000"),
    "separators": in_a_reply("\u2028\u2029\u0085".encode()),
    "escapes": in_a_reply(json.dumps(NASTY)[1:-1].encode()),
    "edited": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
    "respelt": respell_numbers,
    "unknown": in_the_middle(b'{"type": "new", "message": null, "payload": 3, "params": []}\n'),
}
DAMAGING = {
    "torn": in_the_middle(b'{"type": "user", "mess'),
    "zeroed": in_the_middle(b"\0" * 4_096),
    "nested": in_the_middle(b"[" * 99_999 + b"\n"),
}


def write_them_all(write, harness):
    authors = {}
    for name, damage in (HARMLESS | DAMAGING).items():
        author = write(harness).turn(name, "first reply").turn("more", f"the end of {name}")
        author.path.write_bytes(damage(author.path.read_bytes()))
        authors[name] = author
    return authors


def test_on_the_command_line(write, each_harness):
    authors = write_them_all(write, each_harness)
    listed = {row["id"]: row for row in fleetui_json("ls")}
    marked = {line.split()[-1] for line in fleetui("ls").stdout.splitlines() if line[0] == "~"}
    assert marked == {*DAMAGING, "line"}  # Half a line is marked once its writer has gone.
    assert {row["id"] for row in fleetui_json("search", "the end of")} == listed.keys()
    for name, author in authors.items():
        row, log = listed[author.id], fleetui("log", author.id).stdout
        assert (row["title"], row["tokens"]["output"]) == (name, 2 * USAGE.output)
        assert f"the end of {name}" in log and not set("\x1b\x07\0\u202e") & set(log)


async def test_on_the_dashboard(context, write, each_harness):
    authors = write_them_all(write, each_harness)
    before = [author.path.read_bytes() for author in authors.values()]
    async with dashboard(context) as seat:
        await seat.press("3")
        for name, author in authors.items():
            await seat.go_to(author.id)
            await seat.sees(f"the end of {name}")
            assert ("A damaged line" in seat.text) == (name in DAMAGING), seat.text
            assert not set("\x1b\x07\0\u202e") & set(seat.text)
    assert before == [author.path.read_bytes() for author in authors.values()]


async def test_a_file_is_cut_replaced_and_emptied_under_the_cursor(context, write, each_harness):
    author = write(each_harness).turn("one", "early reply")
    short = author.path.read_bytes()
    whole = author.turn("two", "late reply").path.read_bytes()
    async with dashboard(context) as seat:
        await seat.press("3")
        await seat.sees("late reply")
        os.truncate(author.path, len(short))
        await seat.row(lambda row: row.tokens == USAGE)
        await seat.until(lambda: "early reply" in seat.text and "late reply" not in seat.text)
        (draft := author.path.with_name("draft")).write_bytes(whole)
        draft.replace(author.path)
        await seat.row(lambda row: row.tokens == USAGE + USAGE)
        await seat.sees("late reply")
        await seat.press(".")  # With no conversation left, it would be hidden.
        os.truncate(author.path, 0)
        await seat.sees("cannot be resumed")


async def test_what_is_no_session_hides_none(context, write, each_harness, home):
    author = write(each_harness, cwd=home / "gone 한글 🎉").turn("orphan")
    os.rmdir(author.cwd)
    os.symlink(author.path.parent, author.path.parent / "loop")
    piped = write(each_harness).turn("piped")
    piped.path.unlink()
    os.mkfifo(piped.path)
    async with dashboard(context) as seat:
        await seat.go_to(author.id)
        await seat.sees("no longer exists")
        write(each_harness, cwd=home / "later").turn("newcomer")
        await seat.sees("newcomer")


def test_a_file_that_expands_without_end_is_refused_by_name(write):
    bomb, fine = write("codex").turn("bomb"), write("codex").turn("fine")
    packed = bomb.path.rename(bomb.path.with_suffix(".jsonl.zst"))
    line = json.dumps({"padding": "x" * 50_000}).encode() + b"\n"
    packed.write_bytes(zstandard.compress(line * 1_000) * 20)
    done = fleetui("log", bomb.id)
    assert done.returncode == 1 and f"{packed} cannot be read: it expands" in done.stderr
    assert [row["id"] for row in fleetui_json("search", "fine")] == [fine.id]
