"""Acting on many sessions, without waiting for one's round trips before the next begins."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from fleetui.mirror.subject import Subject
from fleetui.mirror.survey import Survey
from fleetui.model.change import Change
from fleetui.model.session import SessionRef

_LANES = 4


def side_by_side(
    survey: Survey, refs: Iterable[SessionRef], act: Callable[[Subject], Change]
) -> Iterator[tuple[SessionRef, Change]]:
    """A project's sessions take turns, newest last: an SDK continues the one stored last."""
    lanes = [ThreadPoolExecutor(1) for _ in range(_LANES)]
    lane_of: dict[str, ThreadPoolExecutor] = {}
    futures = {}
    try:
        for ref in sorted(refs, key=lambda ref: survey.sessions[ref].updated_at or 0):
            subject = Subject.of(survey, ref)
            project = (*subject.copies.stored, *subject.copies.local)[0].project
            lane = lane_of.setdefault(project, lanes[len(lane_of) % _LANES])
            futures[ref] = lane.submit(act, subject)
        yield from ((ref, future.result()) for ref, future in futures.items())
    finally:
        for lane in lanes:
            lane.shutdown(wait=False, cancel_futures=True)
