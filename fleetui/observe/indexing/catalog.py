"""Sources, local and stored, grouped into sessions. Subagents go with their parent."""

from collections.abc import Iterator

from fleetui.model.session import SessionRef
from fleetui.observe.indexing.source import Source


class Catalog:
    """Which sources belong to which session, and which sessions have changed."""

    def __init__(self) -> None:
        self.touched: set[SessionRef] = set()
        """Owners whose sources have changed, for the caller to take and clear."""
        self.titles: dict[SessionRef, str] = {}
        self.mirrored_since: dict[tuple[str, str], float] = {}
        """By harness and project, when the first of an SDK's sessions in the store began."""
        self.mirrors_more = False
        """That has changed. It is for the caller to take and clear."""
        self._owned: dict[SessionRef, dict[str, Source]] = {}
        self._parents: dict[SessionRef, SessionRef] = {}
        self._children: dict[SessionRef, list[SessionRef]] = {}

    def add(self, source: Source) -> None:
        owner, facts = source.owner, source.facts
        if facts.titles:
            self._add_titles(source.harness, facts.titles)
        if not owner.id:
            return
        self._owned.setdefault(owner, {})[source.path] = source
        self.touched.add(owner)
        if source.home is None and facts.sdk and facts.created_at:
            self._note_mirrored(source, facts.created_at)
        if facts.parent:
            self._adopt(SessionRef(source.harness, facts.parent), owner)
        if facts.child:
            self._adopt(owner, SessionRef(source.harness, facts.child))
        if owner in self._children:
            self.touched.update(self._children[owner])

    def remove(self, source: Source) -> None:
        owner = source.owner
        owned = self._owned.get(owner, {})
        owned.pop(source.path, None)
        if not owned:
            self._owned.pop(owner, None)
        self.touched.update((owner, *self._children.get(owner, ())))

    def _note_mirrored(self, source: Source, began: float) -> None:
        project = source.harness, source.place.project
        if began < self.mirrored_since.get(project, float("inf")):
            self.mirrored_since[project] = began
            self.mirrors_more = True

    def _add_titles(self, harness: str, titles: dict[str, str]) -> None:
        for session_id, title in titles.items():
            if self.titles.get(ref := SessionRef(harness, session_id)) != title:
                self.titles[ref] = title
                self.touched.add(ref)

    def _adopt(self, parent: SessionRef, child: SessionRef) -> None:
        ancestor = parent
        while ancestor != child and ancestor in self._parents:
            ancestor = self._parents[ancestor]
        if child not in self._parents and ancestor != child:
            self._parents[child] = parent
            self._children.setdefault(parent, []).append(child)
            self.touched.add(child)

    def root(self, ref: SessionRef) -> SessionRef:
        """The session that a subagent belongs to. One whose parent is gone stands alone."""
        while (parent := self._parents.get(ref)) in self._owned:
            ref = parent
        return ref

    def family(self, ref: SessionRef) -> list[Source]:
        """A session's sources, then those of its subagents."""
        sources = list(self._owned.get(ref, {}).values())
        if sources:
            for child in self._children.get(ref, ()):
                sources += self.family(child)
        return sources

    def owners(self) -> Iterator[SessionRef]:
        return iter(self._owned)
