"""Finding and reading themes: the bundled ones, and the user's own in the config folder."""

from pathlib import Path
from typing import Any

from textual.theme import Theme

from fleetui.model.errors import UsageError
from fleetui.state.config import config_folder, read_toml

_IN_WHEEL = Path(__file__).with_name("bundled_themes")
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "themes"


def user_folder() -> Path:
    return Path(config_folder(), "themes")


def theme_files() -> dict[str, Path]:
    """By name. A user's theme replaces a bundled one of the same name."""
    folders = (BUNDLED, user_folder())
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


def load_theme(name: str) -> Theme:
    """Raises a `UsageError` that names the file, the key and the fix."""
    files = theme_files()
    if name not in files:
        raise UsageError(f"there is no theme {name!r}; choose from {', '.join(sorted(files))}")
    path = files[name]
    if path.parent == BUNDLED:
        # The tests validate these, so that the first paint need not wait for pydantic.
        return _textual_theme(name, read_toml(str(path)))
    from fleetui.tui.theme_schema import read_theme

    return _textual_theme(name, read_theme(path, BUNDLED).model_dump())


def _textual_theme(name: str, file: dict[str, Any]) -> Theme:
    return Theme(
        name=name,
        dark=file["dark"],
        primary=file["accent"],
        accent=file["accent"],
        foreground=file["text"],
        background=file["background"],
        surface=file["surface"],
        panel=file["surface"],
        error=file["error"],
        warning=file["warning"],
        success=file["success"],
        variables={
            "text": file["text"],
            "text-muted": file["muted"],
            "border-blurred": file["border"],
            "block-cursor-background": file["cursor"],
            "block-cursor-foreground": file["text"],
            "block-cursor-blurred-background": file["cursor"],
            "scrollbar": file["border"],
            "scrollbar-background": file["background"],
        },
    )
