"""An open conversation that stays current, whichever file or store comes to hold it."""

from functools import partial

from fleetui.model.change import Keep
from fleetui.model.message import Message, View
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.transcripts.transcript import Transcript


class OpenConversation:
    """One copy's open transcripts: the copy that has `source_path`, else the fullest on `side`.

    Unless a side is named, the `all` view adds the turns that only other copies hold.
    """

    def __init__(
        self,
        context: Context,
        transcripts: SessionTranscripts,
        view: View = "all",
        side: Keep | None = None,
        source_path: str | None = None,
    ) -> None:
        self._context, self._transcripts, self._view = context, transcripts, view
        self._side, self._source_path = side, source_path
        self._open: dict[str | None, Transcript] = {}

    def transcript(self, subagent: str | None = None) -> Transcript:
        if subagent not in self._open:
            copy = self._transcripts.copy(self._side, self._source_path, self._view)
            self._open[subagent] = self._transcripts.open(
                self._context, self._view, copy, subagent, alone=self._side is not None
            )
        return self._open[subagent]

    def subagents(self) -> dict[str, Message]:
        """Every subagent that this view shows, whether or not a message leads to it."""
        copy = self._transcripts.copy(self._side, self._source_path, self._view)
        return self._transcripts.subagents(copy) if self._view == "all" else {}

    def catch_up(self, transcripts: SessionTranscripts) -> bool:
        """Take in what was appended. False if positions from before no longer hold."""
        self._transcripts = transcripts
        copy = transcripts.copy(self._side, self._source_path, self._view)
        for subagent, transcript in self._open.items():
            transcript.find_subagent = partial(transcripts.find_subagent, copy)
            source = transcripts.source(copy, subagent)
            if not (source and source.path == transcript.source.path):
                self.close()
                return False
            alone, earlier = self._side is not None, transcript.arrangement
            arrangement = transcripts.arrange(
                self._context, self._view, copy, source, alone=alone, earlier=earlier
            )
            if not transcript.catch_up(arrangement):
                self.close()
                return False
        return True

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
