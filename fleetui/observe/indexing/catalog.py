"""Sources, local and stored, grouped into sessions. Subagents go with their parent."""

from collections.abc import Iterable
from typing import NamedTuple

from fleetui.model.session import SessionRef
from fleetui.model.text import is_encodable
from fleetui.observe.homes import Home
from fleetui.observe.indexing.index import Index, starting_with
from fleetui.observe.indexing.source import Source

_KEPT_IN_MEMORY = 4_000


class _Relations(NamedTuple):
    """What the sources say of one session, or of one subagent with an id of its own."""

    sources: list[Source]
    parent: SessionRef | None
    children: list[SessionRef]


class Catalog:
    """Answers from the index, and remembers its answers until `forget`. For one thread."""

    def __init__(self, index: Index, store: str) -> None:
        self._index = index
        self._store = store
        self._homes: dict[tuple[str, str], Home] | None = None
        self._nodes: dict[SessionRef, _Relations] = {}
        self._titles: dict[str, dict[str, str]] = {}

    def exchange_homes(self, gone: Iterable[Home], come: Iterable[Home]) -> None:
        """Only these are seen: the index also has those that another process's settings name."""
        self._homes = self._homes or {}
        for home in gone:
            self._homes.pop((home.harness, home.path), None)
        self._homes |= {(home.harness, home.path): home for home in come}
        self.forget()

    def forget(self) -> None:
        self._nodes, self._titles = {}, {}

    def root(self, ref: SessionRef) -> SessionRef:
        """The session that a subagent belongs to. One whose parent is gone stands alone."""
        line = [ref]
        while (parent := self._node(line[-1]).parent) and self._node(parent).sources:
            if parent in line:
                return min(line[line.index(parent) :])
            line.append(parent)
        return line[-1]

    def children(self, ref: SessionRef) -> list[SessionRef]:
        return [child for child in self._node(ref).children if self._node(child).parent == ref]

    def family(self, ref: SessionRef) -> list[Source]:
        """A session's sources, then those of its subagents."""
        node = self._node(ref)
        if not node.children:
            return node.sources
        sources, members = [], [ref]
        for member in members:
            if own := self._node(member).sources:
                sources += own
                members += (child for child in self.children(member) if child not in members)
        return sources

    def title(self, ref: SessionRef) -> str | None:
        """From a file that describes many sessions, or else from the store's copy of one."""
        if (titles := self._titles.get(ref.harness)) is None:
            titles = self._titles[ref.harness] = {}
            for source in self._node(SessionRef(ref.harness, "")).sources:
                titles |= source.facts.titles or {}
        if ref.id in titles:
            return titles[ref.id]
        stored = (source.facts.titles for source in self._node(ref).sources)
        return next((found[ref.id] for found in stored if found and ref.id in found), None)

    def starting_with(self, prefix: str, most: int) -> list[SessionRef]:
        """The owners whose id starts so, in either case."""
        where = "id >= ? AND id < ? AND +scope IN ('', ?) LIMIT ?"
        saved = self._index.sessions(where, *starting_with(prefix), self._store, most)
        unsaved = self._index.unsaved_owners()
        return [*saved, *(ref for ref in unsaved if ref.id.lower().startswith(prefix.lower()))]

    def in_homes(self, paths: Iterable[str]) -> list[SessionRef]:
        found = (
            self._index.sessions("home = ? AND path > ? AND path < ?", home, *starting_with(home))
            for home in filter(is_encodable, paths)
        )
        return [ref for refs in found for ref in refs]

    def at_a_limit(self) -> list[SessionRef]:
        """Those whose last turn ended at a rate or usage limit."""
        return self._index.sessions("is_limited AND scope IN ('', ?)", self._store)

    def borrowers(self) -> list[SessionRef]:
        """The forks whose history begins in another session's files."""
        return self._index.sessions("borrows AND scope IN ('', ?)", self._store)

    def _node(self, ref: SessionRef) -> _Relations:
        if (node := self._nodes.get(ref)) is None:
            if len(self._nodes) >= _KEPT_IN_MEMORY:
                self._nodes = {}
            node = self._nodes[ref] = self._load(ref)
        return node

    def _load(self, ref: SessionRef) -> _Relations:
        sources, parents, children = [], [], set()
        for source in self._index.related(ref, self._store):
            if source.home and self._homes is not None:
                home = self._homes.get((source.harness, source.home.path))
                if home is None or not source.is_in_reach:
                    continue
                source.home = home
            owner, parent, child = source.place.id, source.facts.parent, source.facts.child
            if owner == ref.id:
                sources.append(source)
                parents.append(parent)
                children.add(child)
            if parent == ref.id:
                children.add(owner)
            if child == ref.id:
                parents.append(owner)
        sources.sort(key=lambda source: source.path)
        parent = min((id for id in parents if id and id != ref.id), default=None)
        return _Relations(
            sources,
            SessionRef(ref.harness, parent) if parent else None,
            sorted(SessionRef(ref.harness, id) for id in children if id and id != ref.id),
        )
