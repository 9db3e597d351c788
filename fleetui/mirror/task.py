"""One action on one session, made or only previewed, and its report."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fleetui.harnesses import HARNESSES
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.transfer.backups import Backup
from fleetui.model import reasons
from fleetui.model.change import ChangeOutcome, MirrorAction
from fleetui.model.errors import Refused
from fleetui.observe.homes import Home, named_homes
from fleetui.state.context import Audit, Context
from fleetui.state.locks import lock_session


class MirrorTask:
    """Collects an action's steps in a `Change`. A dry run lists them and takes none."""

    def __init__(
        self, context: Context, target: ActionTarget, action: MirrorAction, dry_run: bool
    ) -> None:
        self.context = context
        self.target = target
        self.dry_run = dry_run
        self.change = target.change(action)
        self.backup = Backup(context, target.ref)

    def step(self, sentence: str) -> bool:
        """Add a step to the report, and say whether to take it."""
        if sentence not in self.change.steps:  # It may be a second try.
            self.change.steps.append(sentence)
        return not self.dry_run

    def hold_back(self, outcome: ChangeOutcome, reason: str) -> None:
        """Some or all of it is not done. A refusal outranks a wait."""
        if self.change.outcome != "refused":
            self.change.outcome, self.change.reason = outcome, reason

    @contextmanager
    def audited(self) -> Iterator[None]:
        change = self.change
        action: AbstractContextManager[Audit] = nullcontext(Audit(None))
        if not self.dry_run:
            action = self.context.action(f"mirror {change.action}", self.target.ref)
        with action as audit:
            yield
            if change.steps and self.dry_run:
                change.outcome = "planned"
            elif change.steps and not change.reason:
                change.outcome = "done"
            change.backup, audit.result = self.backup.folder, change.outcome

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Refuse a live session, and keep it from being started meanwhile."""
        if not (harness := HARNESSES[self.target.ref.harness]).can_mirror:
            raise harness.refusal("change their copies")
        if writer := self.target.writer or self.target.writer_elsewhere(self.context):
            raise Refused(reasons.is_live(writer))
        lock = nullcontext() if self.dry_run else lock_session(self.context, self.target.ref)
        if lock is None:
            raise Refused("this session is being started or changed; try again")
        with lock:
            yield

    def lasting_home(self) -> Home:
        """The home that has the session already, or else the harness's default one."""
        harness, copies = self.target.ref.harness, self.target.copies
        own = (copy.home for copy in reversed(copies.local) if copy.home and copy.home.is_usable)
        return next(own, None) or next(
            home
            for home in named_homes(self.context)
            if home.harness == harness and home.kind == "default"
        )

    def warn_of_loss(self) -> None:
        if self.target.row and self.target.row.losses:
            where = "no copy" if self.target.row.mirror == "lost" else "no copy on this host"
            self.change.warnings.append(f"Some entries are in {where}: a resume may forget them.")
