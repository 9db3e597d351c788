import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcwidth

from fleetui.model.text import printable
from fleetui.terminal.emulator import BACKLOG_LIMIT, Emulator
from fleetui.terminal.modes import Modes
from fleetui.terminal.screen import Screen, Span, Style
from fleetui.terminal.sequences import LONGEST, Splitter

SIZE = (12, 5)


def after(*pieces, size=SIZE):
    emulator = Emulator(size)
    for piece in pieces:
        emulator.feed(piece if isinstance(piece, bytes) else piece.encode())
    return emulator


@pytest.mark.parametrize(
    "sequence",
    [
        "\x1b[<u",
        "\x1b[>4;2m",
        "\x1b[>4m",
        "\x1b[=1;1u",
        "\x1b[?1007$p",
        "\x1b[0 q",
        "\x1b_Gi=31,s=1,v=1,a=q;AAAA\x1b\\",
        "\x1bP+q544e\x1b\\",
        "\x1b]52;c;aGk=\x07",
        "\x1b]8;;https://example.invalid\x1b\\",
        "\x1b[?3h\x1b[?5h\x1b[?6h",
        "\x1b[9K\x1b[9J\x1b[3J",
        "\x1b(B",
        "\x9b\x00\x7f\u202e",
    ],
)
def test_a_sequence_that_draws_nothing_leaves_no_trace(sequence):
    assert after(f"a{sequence}b").screen() == after("ab").screen()


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("⚠\ufe0f after", "⚠\ufe0f after"),
        ("한글\rx", "x 글"),
        ("한글\x1b[2Gx", " x글"),
        ("12345678901한", "12345678901\n한"),
        ("a\x1b[3b", "aaaa"),
        ("1\r\n2\r\n3\x1b[S", "2\n3"),
        ("1\x1b[T", "\n1"),
        ("1\x1b[H\x1b[M", ""),
        ("main\x1b[?1049h\x1b[Hother\x1b[?1049l!", "main!"),
        ("\x1b7abc\x1b8X\x1b8Y", "Ybc"),
        ("ab\x1b[sc\x1b[uX", "abX"),
        ("\x1b[2;3r\x1b[r" + "\r\n".join("123456"), "2\n3\n4\n5\n6"),
        ("abc\x1b[1;2;3;4DX", "abX"),
        ("x" * 1_001 + "y", "\n".join(["x" * 12] * 4 + ["xxxxxy"])),
    ],
)
def test_what_pyte_alone_gets_wrong(output, text):
    assert after(output).screen().text == text


@pytest.mark.parametrize(
    ("codes", "style"),
    [
        ("1;2;3;4;7;9", Style(None, None, True, True, True, True, True, True)),
        ("1;2;22;31;104", Style(1, 12)),
        ("38;5;2;48;2;1;2;255", Style(2, "#0102ff")),
        ("38:2::1:2:3;4:3", Style("#010203", underline=True)),
        ("58;5;1;4;4:0;32", Style(2)),
        ("38;5;999;1;48;2;1", Style(bg="#010000", bold=True)),
    ],
)
def test_styles(codes, style):
    assert after(f"\x1b[{codes}mx").screen().lines[0] == [Span("x", style)]


def test_erasing_paints_the_background_and_nothing_else():
    assert after("\x1b[4;44m\x1b[2J").screen().lines[4] == [Span(" " * 12, Style(bg=4))]


def test_questions_are_answered_in_order_and_from_where_they_were_asked():
    replies = []
    questions = b"ab\x1b[6ncd\x1b[?2004h\x1b[?2004$p\x1b[?77$p\x1b]11;?\x07\x1b[?u\x1b[c"
    Emulator(SIZE).feed(questions, replies.append)
    assert replies == [
        b"\x1b[1;3R",
        b"\x1b[?2004;1$y",
        b"\x1b[?77;0$y",
        b"\x1b]11;rgb:0000/0000/0000\x1b\\",
        b"\x1b[?62;22c",
    ]


def test_a_flood_is_skipped_but_its_modes_and_its_end_are_kept():
    lines = ("".join(f"{n}\r\n" for n in range(at, at + 500)) for at in range(0, 100_000, 500))
    emulator = after("\x1b[?2004h\x1b]0;busy\x07", *lines)
    assert emulator._backlog_size <= BACKLOG_LIMIT
    assert emulator.screen().text.split() == ["99996", "99997", "99998", "99999"]
    assert emulator.skipped_at and emulator.modes.is_on(2004) and emulator.modes.title == "busy"


def test_an_endless_string_takes_no_memory_and_is_never_shown():
    splitter = Splitter()
    shown = splitter.feed(b"a\x1b]52;") + "".join(splitter.feed(b"A" * 4096) for _ in range(100))
    assert shown == "a" and len(splitter.held) <= LONGEST
    assert after("a\x1b]52;", *["A" * 4096] * 100, "\x1b", "\\b").screen().text == "ab"


def test_the_last_screen_has_what_a_full_screen_program_wiped():
    emulator = after("\x1b[?1049hthe answer\x1b[2J\x1b[?1049lbye")
    assert emulator.last_screen().text == "the answer\nbye"


def test_shrinking_keeps_the_rows_around_the_cursor():
    short, full = after("1\r\n2"), after("\r\n".join("12345"))
    for emulator in (short, full):
        emulator.resize((4, 3))
    assert (short.screen().text, full.screen().text) == ("1\n2", "3\n4\n5")


def test_each_screen_has_its_own_keyboard_modes_undone():
    modes = Modes()
    modes.follow("\x1b[>7u\x1b[?1049h\x1b[>1u\x1b[>3u\x1b[<u\x1b[?1000h")
    assert modes.replay() == "\x1b[>7u\x1b[?1049h\x1b[>1u\x1b[?1000h"
    assert modes.undo().endswith("\x1b[?1000l\x1b[<u\x1b[?1049l\x1b[<u")


numbers = st.lists(
    st.sampled_from(
        [*map(str, range(8)), "", "25", "38", "48", "1049", "99999", "9" * 5_000, "2:1"]
    ),
    max_size=4,
).map(";".join)
commands = st.builds(
    "\x1b[{}{}{}".format,
    st.sampled_from(["", "", "", "?", ">", "<", "="]),
    numbers,
    st.sampled_from([*"@ABCDEFGHJKLMPSTX`abcdefghlmnrstu", " q", "$p"]),
)
scraps = st.sampled_from(
    [*"\r\n\t\b\x07\x18\x1b[]_P\\;78DEMc#", "\x1b]0;", "\x1b7", "\x1b8", "\x1bM", "\x1b[?1049h"]
)
words = st.sampled_from(
    ["plain text ", "한", "😀", "e\u0301", "\ufe0f", "\u200d", "\u202e", "\u0903"]
)
output = st.lists(
    (commands | scraps | words | st.text(max_size=3)).map(str.encode) | st.binary(max_size=3),
    min_size=10,
    max_size=60,
).map(b"".join)
sizes = st.tuples(st.integers(2, 20), st.integers(2, 8))


@given(st.lists(st.tuples(output, sizes), min_size=1, max_size=3))
def test_any_output_gives_a_harmless_screen_of_the_right_size(steps):
    emulator = Emulator(SIZE)
    for data, (columns, rows) in steps:
        emulator.resize((columns, rows))
        emulator.feed(data, lambda reply: None)
        screen = emulator.screen()
        assert len(screen.lines) == rows
        for line in screen.lines:
            text = "".join(span.text for span in line)
            assert printable(text) == text and sum(map(wcwidth, text)) <= columns
        assert msgspec.json.decode(msgspec.json.encode(screen), type=Screen) == screen


@given(output, st.integers(1, 9))
def test_how_output_is_cut_makes_no_difference(data, step):
    data = re.sub(rb"9{99,}", b"99", data)
    whole, cut = after(data), after(*(data[at : at + step] for at in range(0, len(data), step)))
    assert (cut.screen(), cut.replay()) == (whole.screen(), whole.replay())


@given(output)
def test_a_replay_gives_the_same_screen_and_modes(data):
    original = after(data, "\x1b[?7h")
    copy = after(original.replay())
    assert copy.screen().lines == original.screen().lines
    assert copy.screen().cursor == original.screen().cursor
    assert copy.modes.replay() == original.modes.replay()
