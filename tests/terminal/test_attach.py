import pytest

from fleetui.model.errors import UsageError
from fleetui.terminal.keys import detach_pattern
from tests.support.waiting import until

MODES = "#{alternate_on} #{mouse_any_flag} #{mouse_sgr_flag} #{keypad_cursor_flag} #{cursor_flag}"
FULL_SCREEN = r"""
    out("\x1b[?1049h\x1b[?1003h\x1b[?1006h\x1b[?1h\x1b[?25l\x1b[?2004h\x1b[32mgreen\x1b[m\n")
    signal.signal(signal.SIGWINCH, lambda *_: out("size %d %d\r\n" % tuple(os.get_terminal_size())))
    show_keys()"""


@pytest.fixture
def attached(keep, tmux):
    kept, terminal = keep(FULL_SCREEN), tmux()
    kept.shows("ready")
    terminal.enter("echo was $((1+1)) here")
    terminal.fleetui(f"attach {kept.id}")
    terminal.shows("size 100")
    return kept, terminal


def is_as_before(terminal):
    terminal.enter("echo typed $((2+2))")
    return "was 2 here" in terminal.shows("typed 4") and terminal.ask(MODES) == "0 0 0 0 1"


def test_screen_modes_keys_paste_and_size_go_in_and_the_terminal_comes_back(attached):
    kept, terminal = attached
    assert terminal.ask(MODES) == "1 1 1 1 0"
    assert "\x1b[32mgreen" in terminal("capture-pane", "-p", "-e")
    terminal("send-keys", "C-c")
    terminal.shows(r"'\x03'")
    terminal("set-buffer", "한글", ";", "paste-buffer", "-p")
    terminal.shows(r"\ud55c\uae00")
    assert r"\x1b[200~" in terminal.text
    terminal("resize-window", "-x", 70, "-y", 20)
    terminal.shows("size 70 20")
    terminal("send-keys", "C-]")
    terminal.shows("code=0")
    assert is_as_before(terminal)
    assert kept.run.ended_at is None and r"\x1d" not in kept.text


@pytest.mark.parametrize(("who", "said"), [("agent", "killed by signal 9"), ("keeper", "has gone")])
def test_the_terminal_comes_back_when_either_dies(attached, who, said):
    kept, terminal = attached
    getattr(kept, who).kill()
    terminal.shows(said)
    assert is_as_before(terminal)


def test_the_way_out_is_shown_for_a_moment(attached):
    kept, terminal = attached
    terminal.shows("ctrl+] detaches")
    until(lambda: terminal.text.rstrip() == kept.text)


def test_a_second_terminal_takes_over(attached, tmux):
    kept, first = attached
    second = tmux()
    second.fleetui(f"attach {kept.id}")
    first.shows("another terminal has attached")
    second.shows("green")
    second("send-keys", "x")
    kept.shows("'x'")


def test_the_agent_outlives_the_terminal(attached):
    kept, terminal = attached
    terminal("respawn-pane", "-k", "sh")
    terminal.fleetui(f"attach {kept.id}")
    terminal.shows("green")


def test_a_program_on_the_main_screen_leaves_what_was_there_in_the_scrollback(keep, tmux):
    kept, terminal = keep("out('inline\\nbelow\\x1b[A'); signal.pause()"), tmux()
    terminal.enter("echo was $((1+1)) here")
    terminal.fleetui(f"attach {kept.id}")
    terminal.shows("below")
    terminal("send-keys", "C-]")
    first, second, *_ = terminal.shows("code=0").split("\n")
    assert first.startswith("inline") and second.startswith("fleetui: detached")
    assert "was 2 here" in terminal("capture-pane", "-p", "-S", "-")


def test_only_the_attached_terminal_answers_questions(keep, tmux):
    kept, terminal = keep("out('asleep'); input(); show_keys(ask='\\x1b[c\\x1b[5n')"), tmux()
    terminal.fleetui(f"attach {kept.id}")
    terminal.shows("asleep")
    terminal("send-keys", "Enter")
    assert "62;22c" not in kept.shows(r"\x1b[0n") and r"\x1b[?" in kept.text


@pytest.mark.parametrize(
    ("keys", "detaches"),
    [
        (b"\x1d", True),
        (b"\x1b[93;5u", True),
        (b"\x1b[93::93;133:1u", True),
        (b"\x1b[27;5;93~", True),
        (b"]", False),
        (b"\x1b[93u", False),
        (b"\x1b[93;5:3u", False),
    ],
)
def test_the_detach_key_in_each_keyboard_protocol(keys, detaches):
    assert bool(detach_pattern("Ctrl+]").search(keys)) == detaches


@pytest.mark.parametrize("name", ["f12", "ctrl+m", ""])
def test_an_impossible_detach_key_names_the_setting(name):
    with pytest.raises(UsageError, match="detach_key"):
        detach_pattern(name)
