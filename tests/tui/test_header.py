"""What the header says of the store."""

import pytest

from fleetui.state.incidents import StoreIncidents
from tests.tui.seat import dashboard


@pytest.mark.parametrize(
    ("kind", "said"), [("store.read_only", "REFUSES WRITES"), ("store.lost", "LOST DATA")]
)
async def test_a_store_in_trouble_is_not_called_ok(context, monkeypatch, kind, said):
    monkeypatch.setattr("fleetui.engine.duties.write_gate.review_writes", lambda *_, **__: None)
    StoreIncidents(context).open(kind, "trouble")
    async with dashboard(context) as seat:
        await seat.sees(f"sqlite {said}")
