"""An open conversation that stays current, whichever file or store comes to hold it."""

from functools import partial

from fleetui.model.change import Keep
from fleetui.model.message import View
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts, hidden_entries, subagent_of
from fleetui.transcripts.transcript import Transcript


class OpenConversation:
    """One copy's open transcripts: the copy that has `source_path`, else the fullest on `side`."""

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
            copy = self._transcripts.copy(self._side, self._source_path)
            self._open[subagent] = self._transcripts.open(self._context, self._view, copy, subagent)
        return self._open[subagent]

    def catch_up(self, transcripts: SessionTranscripts) -> bool:
        """Take in what was appended. False if positions from before no longer hold."""
        self._transcripts, copy = transcripts, transcripts.copy(self._side, self._source_path)
        for subagent, transcript in self._open.items():
            transcript.find_subagent = partial(subagent_of, copy)
            source = copy.streams.get(subagent) if subagent else copy.main
            if not source or source.path != transcript.source.path or not transcript.catch_up():
                self.close()
                return False
            hidden = hidden_entries(self._context, source, self._view)
            if self._view == "resume" and hidden != transcript.hidden:  # A rewind or a compaction.
                self.close()
                return False
            transcript.hidden = hidden
        return True

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
