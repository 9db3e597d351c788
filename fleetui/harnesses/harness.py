"""A harness is a folder of modules, one for each facet, each imported when first used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from fleetui.harnesses.authoring import Authoring
    from fleetui.harnesses.conversation import Conversation
    from fleetui.harnesses.launching import Launching
    from fleetui.harnesses.layout import Layout
    from fleetui.harnesses.liveness import Liveness
    from fleetui.harnesses.mirroring import Mirroring
    from fleetui.harnesses.reading import Reader


class Harness:
    def __init__(self, name: str, title: str) -> None:
        self.name = name
        self.title = title

    def home(self, env: Mapping[str, str]) -> str:
        """The home that the harness would use in this environment."""
        user_home = env.get("HOME") or os.path.expanduser("~")
        named = env.get(self.layout.HOME_VARIABLE)
        return os.path.realpath(named or os.path.join(user_home, self.layout.HOME_FOLDER))

    @cached_property
    def layout(self) -> Layout:
        return cast("Layout", self._facet("layout"))

    @cached_property
    def reader(self) -> Reader:
        return cast("Reader", self._facet("reader"))

    @cached_property
    def liveness(self) -> Liveness:
        return cast("Liveness", self._facet("liveness"))

    @cached_property
    def conversation(self) -> Conversation:
        return cast("Conversation", self._facet("conversation"))

    @cached_property
    def launching(self) -> Launching:
        return cast("Launching", self._facet("launching"))

    @cached_property
    def mirroring(self) -> Mirroring:
        return cast("Mirroring", self._facet("mirroring"))

    @cached_property
    def authoring(self) -> Authoring:
        return cast("Authoring", self._facet("authoring"))

    def _facet(self, name: str) -> object:
        return import_module(f"fleetui.harnesses.{self.name}.{name}")
