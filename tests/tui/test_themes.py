import pytest
from rich.color import Color, ColorSystem

from fleetui.model.errors import UsageError
from fleetui.state.config import read_toml
from fleetui.tui.theme_schema import ThemeFile
from fleetui.tui.themes import BUNDLED, load_theme, user_folder

THEMES = {path.stem: read_toml(str(path)) for path in sorted(BUNDLED.glob("*.toml"))}
TONES = ("text", "muted", "accent", "error", "warning", "success")
GROUNDS = ("background", "surface", "cursor")
DEFICIENCIES = {
    # Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
    "protanopia": ((0.152, 1.053, -0.205), (0.115, 0.786, 0.099), (-0.004, -0.048, 1.052)),
    "deuteranopia": ((0.367, 0.861, -0.228), (0.280, 0.673, 0.047), (-0.012, 0.043, 0.969)),
}


def linear(colour, system=ColorSystem.TRUECOLOR):
    channels = Color.parse(colour).downgrade(system).get_truecolor().normalized
    return [
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in channels
    ]


def weigh(weights, channels):
    return sum(weight * channel for weight, channel in zip(weights, channels, strict=True))


def contrast(*colours):
    darker, lighter = sorted(weigh((0.2126, 0.7152, 0.0722), colour) for colour in colours)
    return (lighter + 0.05) / (darker + 0.05)


def write_theme(text, name="mine"):
    user_folder().mkdir(parents=True, exist_ok=True)
    path = user_folder() / f"{name}.toml"
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", THEMES)
def test_every_ink_can_be_read_on_every_ground(name):
    theme = ThemeFile.model_validate(THEMES[name]).model_dump()
    wanted = {
        ColorSystem.TRUECOLOR: 7 if name == "high-contrast" else 4.5,
        ColorSystem.EIGHT_BIT: 3,
    }
    weak = [
        (tone, ground, system.name, round(ratio, 1))
        for system, least in wanted.items()
        for tone in TONES
        for ground in GROUNDS
        if (ratio := contrast(linear(theme[tone], system), linear(theme[ground], system))) < least
    ]
    assert not weak


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
def test_the_colour_blind_theme_keeps_trouble_and_health_apart(deficiency):
    def seen(tone):
        channels = linear(THEMES["colour-blind"][tone])
        return [max(weigh(row, channels), 0) ** (1 / 2.2) for row in DEFICIENCIES[deficiency]]

    for first, other in (("error", "success"), ("warning", "success"), ("error", "warning")):
        assert max(abs(a - b) for a, b in zip(seen(first), seen(other), strict=True)) > 0.2


def test_a_theme_takes_what_it_leaves_out_from_the_one_that_it_extends():
    write_theme('\ufeffextends = "paper"\r\nsurface = "#ffd0d0"\r\n')
    theme = load_theme("mine")
    assert (theme.surface, theme.background) == ("#ffd0d0", THEMES["paper"]["background"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('acent = "#ffffff"', "`acent`: a theme has no such key; did you mean `accent`?"),
        ('error = "red"', "`error`: write a colour like"),
        ("text = 7", "`text`: write a colour like"),
        ('dark = "yes"', "`dark`: write true or false"),
        ("extends = []", "`extends`: choose from"),
        ("text = ", "fix the TOML syntax"),
    ],
)
def test_a_bad_theme_names_its_file_its_key_and_the_fix(text, said):
    path = write_theme(text)
    with pytest.raises(UsageError) as raised:
        load_theme("mine")
    assert str(path) in str(raised.value) and said in str(raised.value)


async def test_a_theme_reloads_on_save_and_a_bad_save_keeps_the_last_good_one(stage, home):
    target = home / "dotfiles.toml"
    target.write_text('background = "#101010"')
    write_theme("", "other")
    (user_folder() / "mine.toml").symlink_to(target)
    async with stage.dashboard(theme="mine") as seat:

        def ground():
            return list(seat.strips()[4])[1].style.bgcolor.get_truecolor().hex

        await seat.until(lambda: ground() == "#101010")
        await seat.sees("Round half up")
        target.write_text('background = "#202020"')
        await seat.until(lambda: ground() == "#202020")
        target.write_text('background = "blackish"')
        await seat.sees("Theme not loaded", "`background`")
        assert ground() == "#202020"


async def test_the_picker_previews_a_theme_and_esc_takes_it_back(stage):
    async with stage.dashboard() as seat:
        await seat.press("T", *"light")
        await seat.until(lambda: seat.app.theme == "light")
        await seat.press("escape")
        await seat.until(lambda: seat.app.theme == "dark")


async def test_without_colour_the_cursor_is_in_reverse_video(stage, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with stage.dashboard() as seat:
        await seat.sees("Round half up")
        styles = [segment.style for strip in seat.strips() for segment in strip if segment.style]
        colours = {colour for style in styles for colour in (style.color, style.bgcolor) if colour}
        assert all(colour.is_default for colour in colours)
        assert [bool(list(strip)[1].style.reverse) for strip in seat.strips()[2:4]] == [True, False]
