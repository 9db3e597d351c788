"""The SDK does not document how it reports a dropped batch, so that is measured."""

import json

import pytest
from claude_agent_sdk import InMemorySessionStore

from fleetui.harnesses.claude.failures import parse


@pytest.mark.parametrize("harness", ["claude"])
def test_each_form_of_the_sdks_report_is_understood(lab, harness, caplog):
    service = lab.sdk_turns(lab.repo(), ["one"], InMemorySessionStore(), fail_turns=[1])
    message = next(
        message for message in service.messages if getattr(message, "subtype", "") == "mirror_error"
    )
    logged = next(filter(None, map(parse, caplog.messages)))
    assert logged.path.endswith(f"/{service.id}.jsonl")
    for report in (logged, parse(json.dumps(message.data)), parse(str(message))):
        assert report.ref == ("claude", service.id)
        assert "the store is unavailable" in report.error
