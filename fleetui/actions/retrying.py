"""Telling failed agents to go on, one at a time, so that a cause that remains costs one turn."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from fleetui.actions.operators import Operators
from fleetui.model.dialogs import NO_DIALOG
from fleetui.model.errors import FAILURES, explain
from fleetui.model.failures import CAUSES
from fleetui.model.plan import Request
from fleetui.model.session import Session, SessionRef

GAP = 3.0
PROMPT = "The last turn got no answer. Continue where you left off."
_TO_SEE_THE_LOGIN_WORK = 240.0
"""An agent tries a refused login for minutes before it gives up, and looks busy meanwhile."""
_LOOK_EVERY = 0.5
_HELD_BACK = "an earlier one's login was refused"
Look = Callable[[SessionRef], Session | None]


class Retry(Struct):
    """What came of one session. `sent` had not been answered yet when the last one was done."""

    harness: str
    id: str
    outcome: Literal["planned", "answered", "sent", "failed", "skipped", "held_back"]
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.outcome not in ("failed", "held_back")


def in_order(sessions: Iterable[Session]) -> list[Session]:
    """The failed ones, with a refused login first, since that would hold back the rest."""
    failed = (session for session in sessions if session.state == "failed")
    return sorted(failed, key=lambda row: (row.failure != "login", row.updated_at or 0))


def retry(
    operators: Operators,
    sessions: Iterable[Session],
    look: Look,
    prompt: str | None = None,
    gap: float = GAP,
) -> Iterator[Retry]:
    """Each one's outcome, as it is known. `look` gives a session's row as it is now."""
    operators.context.require_writable()
    watch, logins_tried = _Watch(look), set[tuple[str, str]]()
    for at, listed in enumerate(in_order(sessions)):
        if at:
            yield from watch.wait(gap)
        if watch.has_met_a_refused_login:
            yield Retry(*listed.ref, "held_back", _HELD_BACK)
            continue
        if (session := look(listed.ref)) is None or session.state != "failed":
            yield Retry(*listed.ref, "skipped", "it has gone on")
            continue
        try:
            _tell_to_go_on(operators, session, prompt or PROMPT)
        except FAILURES as error:
            yield Retry(*session.ref, "failed", explain(error))
            continue
        watch.pending[session.ref] = session
        if (
            session.failure == "login"
            and (login := (session.host, session.harness)) not in logins_tried
        ):
            logins_tried.add(login)
            yield from watch.wait(_TO_SEE_THE_LOGIN_WORK, until_answered=session.ref)
    for ref in list(watch.pending)[-1:]:
        yield from watch.wait(gap, until_answered=ref)
    yield from (Retry(*ref, "sent") for ref in watch.pending)


def _tell_to_go_on(operators: Operators, session: Session, prompt: str) -> None:
    operator = operators.of_agent(session)
    if session.goes_on_by == "send":
        operator.send(session, prompt, expected=NO_DIALOG)
    else:
        harness, session_id = session.ref
        operator.start(
            Request(action="restart", session=session_id, harness=harness, prompt=prompt)
        )


class _Watch:
    """The agents that have been told to go on, each with its row from before."""

    def __init__(self, look: Look) -> None:
        self.pending: dict[SessionRef, Session] = {}
        self.has_met_a_refused_login = False
        self._look = look

    def wait(self, seconds: float, until_answered: SessionRef | None = None) -> Iterator[Retry]:
        deadline = time.monotonic() + seconds
        while not self.has_met_a_refused_login:
            for ref, before in list(self.pending.items()):
                if (now := self._look(ref)) and (outcome := _outcome(before, now)):
                    del self.pending[ref]
                    self.has_met_a_refused_login |= now.failure == "login" and not outcome.ok
                    yield outcome
            left = deadline - time.monotonic()
            if left <= 0 or (until_answered and until_answered not in self.pending):
                return
            time.sleep(min(left, _LOOK_EVERY))


def _outcome(before: Session, now: Session) -> Retry | None:
    if now.failure and now.failed_turns != before.failed_turns:
        return Retry(*now.ref, "failed", CAUSES[now.failure])
    if now.state == "limited":
        return Retry(*now.ref, "failed", "it is at a rate or usage limit")
    if before.pid and not now.pid and now.state != "unknown" and now.run == before.run:
        return Retry(*now.ref, "failed", "its agent has ended")
    used = [row.tokens.output if row.tokens else 0 for row in (before, now)]
    is_answered = used[1] > used[0] or now.failed_turns < before.failed_turns
    return Retry(*now.ref, "answered") if is_answered or now.state == "waiting" else None
