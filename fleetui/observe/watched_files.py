"""Which folders the engine watches, and what a change in each of them calls for."""

import os
import re
from collections.abc import Callable

from fleetui.harnesses import HARNESSES
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.homes import OWN_HOMES, Home, temporary_folder
from fleetui.state.context import Context


class WatchedFiles:
    """The watches on every home, registry and failure log, and on the state folder."""

    def __init__(self, context: Context, on_paths: Callable[[set[str]], None]) -> None:
        self._context = context
        # Homes that come and go have their own watch, so the large one is seldom set up again.
        self._lasting = FolderWatch(on_paths, recursive=True)
        self._short_lived = FolderWatch(on_paths, recursive=True)
        self._shallow = FolderWatch(on_paths, recursive=False)
        self._registries: dict[str, str] = {}
        """The harness of each file or folder in which live processes are registered."""
        self._parent_folders: set[str] = set()
        """Those in which a home may appear."""
        self.rescued_folders = {
            os.path.realpath(context.path(OWN_HOMES["rescued"], name)) for name in HARNESSES
        }
        """There may be thousands of homes in these. Whoever changes one touches its folder."""
        self.log_folders: set[str] = set()

    def aim(self, homes: list[Home], logs: list[str]) -> list[str]:
        """Watch these homes and logs. Returns folders in which changes may have been missed."""
        context = self._context
        lasting, short_lived, self._registries = list[str](), list[str](), {}
        for home in homes:
            layout = HARNESSES[home.harness].layout
            self._registries |= {f"{home.path}/{name}": home.harness for name in layout.REGISTRIES}
            folders = [os.path.join(home.path, name) for name in layout.FOLDERS + layout.REGISTRIES]
            if home.kind in ("default", "extra"):
                lasting += filter(os.path.isdir, folders)
            else:
                short_lived += filter(os.path.isdir, folders) if home.lasts else [home.path]
        self._parent_folders = {
            temporary_folder(context),
            *(context.path(own, name) for own in OWN_HOMES.values() for name in HARNESSES),
            *map(_fixed_folder, context.settings.homes),
            *(os.path.dirname(home.path) for home in homes),
        }
        self.log_folders = {*map(_fixed_folder, context.settings.logs), *map(os.path.dirname, logs)}
        tops = [home.path for home in homes if home.lasts]
        shallow = (*self._parent_folders, *self.log_folders, *tops, context.path())
        added = [*self._short_lived.aim(short_lived), *self._lasting.aim(lasting)]
        new = set(self._shallow.aim(shallow))
        return added + [top for top in (*tops, *self.rescued_folders) if top in new]

    def registries_among(self, paths: set[str]) -> set[str]:
        """The harnesses whose registry is, or holds, one of these paths."""
        places = self._registries.keys() & {*paths, *map(os.path.dirname, paths)}
        return {self._registries[place] for place in places}

    def may_be_a_home(self, path: str) -> bool:
        """Whether an agent's home, or an unwatched folder of one, may have come or gone."""
        parent, name = os.path.split(path)
        if parent in self.rescued_folders:
            return False
        if parent in self._parent_folders:
            return not os.path.isfile(path)
        return name in _HOME_FOLDERS or name.startswith(_HOME_NAMES)

    @property
    def notices(self) -> list[str]:
        reasons = {
            watch.polling_because for watch in (self._lasting, self._short_lived, self._shallow)
        }
        return [
            f"Polling for changes, because {reason}." for reason in sorted(filter(None, reasons))
        ]

    def close(self) -> None:
        for watch in (self._lasting, self._short_lived, self._shallow):
            watch.close()


_LAYOUTS = [harness.layout for harness in HARNESSES.values()]
_HOME_FOLDERS = {name for layout in _LAYOUTS for name in layout.FOLDERS + layout.REGISTRIES}
_HOME_NAMES = tuple(
    {os.path.basename(glob).rstrip("*") for layout in _LAYOUTS for glob in layout.TEMPORARY_HOMES}
)


def _fixed_folder(pattern: str) -> str:
    """The deepest folder that every match of a glob is in."""
    return os.path.abspath(os.path.dirname(re.split(r"[*?\[]", pattern)[0]))
