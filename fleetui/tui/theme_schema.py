"""What a theme's file may hold."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from fleetui.model.errors import UsageError
from fleetui.model.text import suggestion
from fleetui.state.config import read_toml

HexColour = Annotated[str, StringConstraints(pattern=r"^#[0-9a-fA-F]{6}$")]


class ThemeFile(BaseModel):
    """The keys of a theme, all present once its base has been merged in."""

    model_config = ConfigDict(extra="forbid", strict=True)

    dark: bool
    background: HexColour
    surface: HexColour
    cursor: HexColour
    border: HexColour
    text: HexColour
    muted: HexColour
    accent: HexColour
    error: HexColour
    warning: HexColour
    success: HexColour


def read_theme(path: Path, bundled: Path) -> ThemeFile:
    """What the file leaves out comes from the bundled theme that it `extends`."""
    given = read_toml(str(path))
    bases = sorted(path.stem for path in bundled.glob("*.toml"))
    base = given.pop("extends", "light" if given.get("dark") is False else "dark")
    if base not in bases:
        raise UsageError(f"{path}: `extends`: choose from {', '.join(bases)}")
    try:
        return ThemeFile.model_validate(read_toml(str(bundled / f"{base}.toml")) | given)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        raise UsageError(f"{path}: `{key}`: {_fix(key)}") from error


def _fix(key: str) -> str:
    keys = [*ThemeFile.model_fields, "extends"]
    if key not in keys:
        hint = suggestion(key, keys) or f"the keys are {', '.join(keys)}"
        return f"a theme has no such key; {hint}"
    return "write true or false" if key == "dark" else f'write a colour like {key} = "#7fb4ff"'
