"""Hosts of different releases. The JSON here is as fleetui 0.1.0 sends and expects it."""

import json
from base64 import b64decode, b64encode

import msgspec
import pytest

from fleetui.actions.copy_map import CopyCoverage, CopyMap
from fleetui.actions.relay import ANSWER, VERSION, RelayRequest, RemoteCall
from fleetui.model.session import SessionRef
from tests.support.command import fleetui


def relay(request):
    return fleetui("relay", b64encode(json.dumps(request).encode()).decode())


def test_a_call_is_sent_as_the_first_release_expects():
    call = RemoteCall("mend", [SessionRef("claude", "id")], action="repair", dry_run=True)
    assert json.loads(b64decode(RelayRequest(call=call, asked_by="me").pack())) == {
        "call": {
            "method": "mend",
            "sessions": [["claude", "id"]],
            "chore": "repair",
            "dry_run": True,
        },
        "asked_by": "me",
    }


def test_the_first_release_is_answered_as_it_expects(write):
    author = write("claude").turn("a")
    done = relay({"call": {"method": "copy_map", "sessions": [["claude", author.id]]}})
    answer = done.stdout.removeprefix(ANSWER.decode())
    [strand] = json.loads(answer)["strands"]  # It passes over fields that it does not know.
    assert strand.items() >= {"keeping": "lasting", "entries": 2, "holes": []}.items()
    assert msgspec.json.decode(answer, type=CopyMap).copies == [CopyCoverage("lasting", 2)]


@pytest.mark.parametrize(
    "request_",
    [{"argv": ["ls"], "version": VERSION + 1}, {"novelty": 1}, {"call": {"method": "novelty"}}],
)
def test_a_request_from_a_later_release_says_to_upgrade(request_):
    done = relay(request_)
    assert (done.returncode, done.stdout) == (2, "") and "upgrade it" in done.stderr
