import pytest

from fleetui.model.errors import Refused, UsageError
from fleetui.state.config import load_settings
from fleetui.state.context import Context
from tests.support.command import fleetui, fleetui_json


@pytest.fixture
def file(home, monkeypatch):
    monkeypatch.setenv("FLEETUI_CONFIG", str(home / "settings.toml"))
    return home / "settings.toml"


def test_flags_beat_variables_which_beat_the_file(file):
    file.write_text('grace = 1\nhost = "file"\ntheme = "light"\n')
    shown = fleetui_json("config", "--grace", "3", env={"FLEETUI_GRACE": "2"})
    assert shown["grace"] == {"value": 3, "source": "--grace"}
    assert shown["host"] == {"value": "testhost", "source": "FLEETUI_HOST"}
    assert shown["theme"] == {"value": "light", "source": str(file)}
    assert shown["rescue"] == {"value": True, "source": "default"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stor = 'x'", "did you mean `store`"),
        ("grace = 'soon'", "grace = 10"),
        ("grace = -1", "`grace`"),
        ("logs = [1]", "`logs`"),
        ("store = ", "line 1"),
        ("[[services]]\ncwd = 'a'", "command"),
    ],
)
def test_a_bad_file_exits_2_with_file_key_and_fix(file, text, named):
    file.write_text(text + "\n")
    done = fleetui("ls")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and str(file) in done.stderr and named in done.stderr


def test_a_file_as_an_editor_saves_it(file):
    file.write_bytes(b'\xef\xbb\xbfgrace = "5"\r\nlogs = "~/a.log"\r\n')
    settings = Context.load().settings
    assert (settings.grace, settings.logs) == (5, (str(file.parent / "a.log"),))
    file.write_text("grace = 5", encoding="utf-16")
    with pytest.raises(UsageError, match="save it as UTF-8"):
        Context.load()


@pytest.mark.parametrize("text", ["/a/*:/b", '["/a/*", "/b"]'])
def test_a_list_in_a_variable(text):
    assert load_settings({"FLEETUI_HOMES": text}).settings.homes == ("/a/*", "/b")


def test_passwords_are_not_shown():
    env = {"FLEETUI_STORE": "redis://u:s3cr@t@h/0", "FLEETUI_ALERTS": "slack://s3cr/b/c"}
    assert "s3cr" not in fleetui("config", env=env).stdout


def test_an_action_is_audited_and_read_only_stops_it(context):
    with pytest.raises(Refused), context.action("stop"):
        raise Refused("not running")
    assert context.events.after()[0].detail.endswith("stop: refused: not running")
    with pytest.raises(Refused, match="read-only"), Context.load({"read_only": True}).action("x"):
        pytest.fail("the action ran")
