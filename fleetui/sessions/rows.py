"""Describing a session from its copies: all of its row but the state and the verdict."""

import os

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.reading import Facts
from fleetui.model.session import Session
from fleetui.model.text import count, entries
from fleetui.observe.homes import Home
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.prices import Prices
from fleetui.observe.indexing.source import Source
from fleetui.observe.paths import Folder, describe_folder, on_host
from fleetui.state.context import Context
from fleetui.verdicts.copies import Copies, Copy

NO_CONVERSATION = "It holds no conversation, so it cannot be resumed."
FOLDER_IS_GONE = "Its folder no longer exists."
NO_TRANSCRIPT = "Its transcript is gone. Only what the model was last sent may be left."
_FOLDERS_KEPT = 20_000


class RowBuilder:
    """Fills in rows, remembering what it learns of folders and prices between them."""

    def __init__(self, context: Context, index: Index) -> None:
        self._settings = context.settings
        self.prices = Prices(index)
        self._folders: dict[str, Folder] = {}
        self._retention: dict[Home, float | None] = {}

    def review(self) -> set[str]:
        """Look at folders and the harnesses' settings afresh. Returns the folders that changed."""
        before, self._folders, self._retention = self._folders, {}, {}
        return {was.path for cwd, was in before.items() if self.folder(cwd) != was}

    def folder(self, cwd: str) -> Folder:
        if (folder := self._folders.get(cwd)) is None:
            if len(self._folders) >= _FOLDERS_KEPT:
                self._folders = {}
            folder = self._folders[cwd] = describe_folder(on_host(cwd, self._settings.path_map))
        return folder

    def describe(
        self, copies: Copies, lead: Copy | None, facts: Facts, title: str | None, cwd: str | None
    ) -> Session:
        """`lead` is the fullest copy and `facts` are its. `title` and `cwd` come from elsewhere."""
        ref = copies.ref
        row = Session(
            harness=ref.harness,
            id=ref.id,
            host=self._settings.host,
            title=title_of(facts, title),
            branch=None if facts.branch == "HEAD" else facts.branch or None,
            model=facts.model,
            pull_request=facts.pull_request,
            sdk=facts.sdk,
            failed_turns=facts.failed_turns,
            exited_cleanly=facts.exited_cleanly,
            created_at=facts.created_at or None,
            resets_at=facts.resets_at if facts.turn == "limited" else None,
            context_tokens=facts.context_tokens,
            context_window=facts.context_window,
        )
        problems = self._locate(row, facts.moved_to or cwd or facts.cwd, facts.later_cwd)
        if lead:
            row.updated_at = (copies.local[-1] if copies.local else lead).modified or None
            if lead.home is None:
                row.updated_at = lead.modified or row.updated_at
            self._count(row, lead)
            if (damage := _damage(copies, facts)) or facts.has_conversation:
                problems += damage
            elif lead.main is None and row.title is not None:
                problems.append(NO_TRANSCRIPT)
            else:
                problems.append(NO_CONVERSATION)
                row.empty = not facts.unknown
        if local := copies.fullest_local:
            problems += self._describe_local(row, copies, local)
        row.problems = tuple(problems)
        return row

    def _locate(self, row: Session, cwd: str | None, later_cwd: str | None) -> list[str]:
        if not cwd:
            return []
        folder = self.folder(cwd)
        if not folder.exists and later_cwd and self.folder(later_cwd).exists:
            folder = self.folder(later_cwd)
        row.cwd, _, row.worktree, row.repo = folder
        if not folder.exists:
            return [FOLDER_IS_GONE]
        return ["Its folder is no longer a git worktree."] if row.worktree and not row.repo else []

    def _count(self, row: Session, lead: Copy) -> None:
        main = lead.main
        if main is None:
            return
        facts, usage = main.facts, main.facts.usage
        if len(lead.sources) > 1:
            streams = lead.streams
            row.subagents = sum(name.startswith(SUBAGENTS) for name in streams)
            if not facts.counts_subagents:
                total = Facts()
                for source in streams.values():
                    for model, used in (source.facts.usage or {}).items():
                        total.spend(model, used)
                usage = total.usage
        if not usage:
            return
        first, *rest = usage.values()
        row.tokens = sum(rest, first)
        # A fork's own figure starts from what its parent had spent.
        row.cost_usd = facts.cost if facts.forked_from is None else None
        if row.cost_usd is None:
            row.cost_usd = self.prices.estimate(usage, row.model)
            row.cost_estimated = row.cost_usd is not None

    def _describe_local(self, row: Session, copies: Copies, local: Copy) -> list[str]:
        home, main = local.home, local.main
        assert home is not None
        row.home, row.temporary = home.path, not home.lasts
        row.path = main.path if main else os.path.dirname(local.sources[0].path)
        if main:
            row.entries = main.facts.entries if len(local.sources) == 1 else local.entries
            row.digest = main.facts.digest
        if main and main.modified and home.lasts:
            if home not in self._retention:
                self._retention[home] = HARNESSES[home.harness].layout.retention(home.path)
            if (retention := self._retention[home]) is not None:
                row.expires_at = main.modified + retention
        if len(copies.local) == 1:
            row.rescued = home.kind == "rescued"
            return []
        row.rescued = any(copy.home and copy.home.kind == "rescued" for copy in copies.local)
        return [
            f"The same id is also at {copy.sources[0].path}."
            for copy in copies.local
            if copy is not local and home.lasts and copy.home and copy.home.lasts
        ]


def title_of(facts: Facts, from_elsewhere: str | None) -> str | None:
    named = facts.given_title or from_elsewhere or facts.generated_title
    return named or (facts.first_prompt and _unwrapped(facts.first_prompt))


def _unwrapped(text: str) -> str:
    return text.rstrip() if text.isprintable() else " ".join(text.split())


def _damage(copies: Copies, facts: Facts) -> list[str]:
    problems = [
        _describe_damage(source)
        for copy in (*copies.local, *copies.stored)
        for source in copy.sources
        if source.facts.damaged or source.facts.error
    ]
    # A gap at the very start cuts off nothing that is there. The verdict says why it is missing.
    if facts.gaps and (cut_off := max(facts.gaps.values())):
        forgotten = entries(cut_off)
        problems.append(f"Its chain of parents is broken: a resume may forget {forgotten}.")
    return problems


def _describe_damage(source: Source) -> str:
    facts = source.facts
    if source.home is None:
        where = f"The store's {source.place.part or 'transcript'}"
        if facts.error:
            return f"{where} cannot be read: {facts.error}."
        return f"{where} is damaged: {count(facts.damaged, 'row')} cannot be read."
    if facts.error:
        return f"A file cannot be read ({facts.error}): {source.path}"
    lines = count(facts.damaged, "line")
    return f"It is damaged: {lines} cannot be read, from byte {facts.damaged_at:,} of {source.path}"
