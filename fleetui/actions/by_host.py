"""Choosing the operator for a host."""

from fleetui.actions.operator import Operator
from fleetui.engine.loop import Engine
from fleetui.model.session import Session
from fleetui.state.context import Context


class Operators:
    """The way to each host, and to this one's live engine."""

    def __init__(self, context: Context, engine: Engine) -> None:
        self.context = context
        self.engine = engine

    def on(self, host: str) -> Operator:
        if host != self.context.settings.host:
            from fleetui.actions.remote import RemoteOperator

            return RemoteOperator(self.context, host)
        from fleetui.actions.local import LocalOperator

        return LocalOperator(self.context, self.engine)

    def of_copies(self, session: Session) -> Operator:
        """On the host whose copy the verdict is about, which need not be where it runs."""
        return self.on(session.judged_on or session.host)
