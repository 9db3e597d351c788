"""A harness is a folder of modules, one for each facet, each imported when first used.

Only `layout` and `reader` are required. With no more than those, fleetui can only watch it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fleetui import system
from fleetui.model.errors import Refused

Facet = Literal[
    "layout",
    "reader",
    "liveness",
    "conversation",
    "launching",
    "mirroring",
    "recall",
    "authoring",
    "screens",
]

if TYPE_CHECKING:
    from fleetui.harnesses.authoring import Authoring
    from fleetui.harnesses.conversation import Conversation, ConversationOf
    from fleetui.harnesses.launching import Launching
    from fleetui.harnesses.layout import Layout
    from fleetui.harnesses.liveness import Liveness
    from fleetui.harnesses.mirroring import Mirroring
    from fleetui.harnesses.reading import Reader
    from fleetui.harnesses.recall import Recall
    from fleetui.harnesses.screens import Screens
    from fleetui.model.settings import Profile

    E = TypeVar("E")

    def check_facets(
        layout: Layout,
        reader: Reader,
        liveness: Liveness = ...,
        conversation: ConversationOf[E] = ...,
        launching: Launching = ...,
        mirroring: Mirroring = ...,
        authoring: Authoring = ...,
        recall: Recall = ...,
        screens: Screens = ...,
    ) -> None:
        """Have mypy check a harness's modules against their protocols.

        mypy cannot follow an import by name, so each harness's `__init__.py` calls this, under
        `TYPE_CHECKING`. A test fails if a facet is left out of that call.
        """


class Harness:
    """One kind of coding agent, and the way to its facets."""

    def __init__(self, name: str, title: str) -> None:
        self.name = name
        self.title = title

    def home(self, env: Mapping[str, str]) -> str:
        """The home that the harness would use in this environment."""
        user_home = env.get("HOME") or os.path.expanduser("~")
        named = env.get(self.layout.HOME_VARIABLE)
        return system.real_path(named or os.path.join(user_home, self.layout.HOME_FOLDER))

    def home_of(self, profile: Profile) -> str | None:
        """The home that a profile names, as for a second account."""
        named = profile.variables.get(self.layout.HOME_VARIABLE)
        return system.real_path(os.path.expandvars(named)) if named else None

    def has(self, facet: Facet) -> bool:
        """Whether its folder has this module. Asking does not import it."""
        return _exists(f"{__package__}.{self.name}.{facet}")

    @property
    def can_launch(self) -> bool:
        return self.has("launching")

    @property
    def can_mirror(self) -> bool:
        return self.has("mirroring")

    @property
    def can_see_writers(self) -> bool:
        """If not, a session with no known writer may be running all the same."""
        return self.has("liveness")

    @property
    def dialogs_show_only_on_screen(self) -> bool:
        return self.has("screens") and not self.screens.HABITS.reports_dialogs

    @cached_property
    def layout(self) -> Layout:
        layout: Layout = self._import("layout")
        return layout

    @cached_property
    def reader(self) -> Reader:
        reader: Reader = self._import("reader")
        return reader

    @cached_property
    def liveness(self) -> Liveness:
        from fleetui.harnesses.liveness import NoLiveness

        liveness: Liveness = self._import("liveness") if self.has("liveness") else NoLiveness()
        return liveness

    @cached_property
    def conversation(self) -> Conversation:
        from fleetui.harnesses.conversation import RawConversation

        if self.has("conversation"):
            conversation: Conversation = self._import("conversation")
            return conversation
        return RawConversation(self.title)

    @cached_property
    def launching(self) -> Launching:
        launching: Launching = self._import_or_refuse("launching", "start them")
        return launching

    @cached_property
    def mirroring(self) -> Mirroring:
        mirroring: Mirroring = self._import_or_refuse("mirroring", "copy them to or from a store")
        return mirroring

    @cached_property
    def recall(self) -> Recall | None:
        recall: Recall | None = self._import("recall") if self.has("recall") else None
        return recall

    @cached_property
    def authoring(self) -> Authoring:
        authoring: Authoring = self._import_or_refuse("authoring", "write them")
        return authoring

    @cached_property
    def screens(self) -> Screens:
        screens: Screens = self._import_or_refuse("screens", "read their screens")
        return screens

    def refusal(self, wanted: str) -> Refused:
        """Why fleetui cannot do what is wanted, such as `start them`, with its sessions."""
        return Refused(f"fleetui can only watch {self.title} sessions; it cannot {wanted}")

    def _import_or_refuse(self, facet: Facet, purpose: str) -> Any:
        if not self.has(facet):
            raise self.refusal(purpose)
        return self._import(facet)

    def _import(self, facet: Facet) -> Any:
        return import_module(f"{__package__}.{self.name}.{facet}")


@cache
def _exists(module: str) -> bool:
    return find_spec(module) is not None
