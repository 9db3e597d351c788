"""Python's side of the vectors that it shares with clients/typescript."""

import json
import os
from pathlib import Path

import msgspec
import pytest

from fleetui.guard.batch import KeptBatch, in_order, not_landed
from fleetui.guard.fallback import Claim, FallbackBatch, batch_id, witnesses_id
from fleetui.guard.history import StreamHistory
from fleetui.guard.names import StoreNames
from fleetui.guard.spool import Spool
from fleetui.stores.backend import Key
from tests.support.pods.typescript import CLIENT

VECTORS = json.loads((CLIENT / "vectors.json").read_text())
KEY = Key("-srv-shop", "one")


def each(kind):
    return pytest.mark.parametrize("case", VECTORS[kind], ids=lambda case: case.get("about"))


@each("places")
def test_where_a_batch_goes(case, context):
    key = Key(*case["key"])
    assert Spool.of(context, case["store"]).queue(key).folder == context.path(case["folder"])
    assert batch_id(key, case["name"]) == case["batchId"]
    assert witnesses_id(case["store"]) == case["witnessesId"]


@each("files")
def test_a_batchs_file(case):
    batch = KeptBatch.parse(case["name"], case["text"].encode().split(b"\n"))
    if (fields := case["batch"]) is None:
        assert batch is None
        return
    assert batch == KeptBatch(case["name"], **fields | {"key": Key(*fields["key"])})
    assert (batch.content().decode() == case["text"]) == case.get("isWritten", False)


@each("plans")
def test_what_has_landed_and_what_typescript_may_send(case):
    batches = [KeptBatch(store="prod", key=KEY, **fields) for fields in case["batches"]]
    ordered = in_order(batches)
    assert [*map(batches.index, ordered)] == case["order"]
    missing = not_landed(ordered, case["stored"])
    assert [at for at, batch in enumerate(batches) if batch not in missing] == case["landed"]
    fitting = [batch.entries for batch in missing if batches.index(batch) not in case["held"]]
    assert StreamHistory(case["stored"], fitting).rejoin().entries == case["stored"] + case["sent"]


@each("names")
def test_which_names_are_one_stores(case):
    assert (case["one"] in StoreNames(lambda: [case["other"]])) == case["isSame"]


@each("claims")
def test_whose_claim_stands(case):
    claims = msgspec.convert(case["entries"], list[Claim])
    assert FallbackBatch(None, claims).claimant == case["claimant"]


def test_a_lease_keeps_python_out_until_it_runs_out(context):
    queue = Spool.of(context, "prod").queue(KEY)
    queue.put(KeptBatch.new("prod", KEY, None, [{"type": "tag"}]))
    (lease := Path(queue.folder, "lease")).touch()
    with queue.locked() as held:
        assert not held
    os.utime(lease, (0, 0))
    with queue.locked() as held:
        assert held and Path(queue.folder, "flock").exists()
        queue.clear()
    assert not os.path.exists(queue.folder)
