"""Many quick schedules on simulated runs, which load a session as fleetui's model of the CLI does.

test_loader_contract.py holds that model to the real CLI, and test_schedules.py needs no model.
"""

import json
from datetime import UTC, datetime
from itertools import count
from random import Random

import pytest

from fleetui.harnesses.claude import checkpoints, mirroring, recall
from fleetui.harnesses.claude.intent import Intent
from fleetui.harnesses.claude.loader import loaders
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, StreamName
from fleetui.mirror.transfer.merging import mended
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home

pytestmark = pytest.mark.quick
SEEDS = 150
MAIN, RESCUED = StreamName("s"), Home("claude", "/rescued", "rescued")


def entry(**fields):
    return mirroring.parse(json.dumps(fields, separators=(",", ":")).encode())


def views(entries):
    return [view.finish() for view in loaders(ledger_of(entries))]


class Service:
    """`local` has what each run's home held, as a node would have rescued it."""

    def __init__(self, seed, can_rewrite, monkeypatch):
        self.random, self.can_rewrite = Random(seed), can_rewrite
        self.now, self.ids, self.story = 1e9, count(1), []
        self.stored, self.local, self.late, self.rewinds = [], [], [], []
        self.answered, self.rewound, self.either_way = set(), set(), set()
        self.summarised = {}
        """The answers that each compaction's run had before it."""
        monkeypatch.setattr("time.time", lambda: self.now)

    def link(self, kind, parent, **fields):
        self.now += 0.1
        at = datetime.fromtimestamp(self.now, UTC).isoformat()
        uuid = f"e{next(self.ids)}"
        return entry(
            type=kind, uuid=uuid, parentUuid=parent, timestamp=at, entrypoint="sdk-py", **fields
        )

    def recalled(self, view):
        """Takes what a summary covers from its writer, and not from fleetui."""
        names = set()
        for name in view.chain(view.tip()):
            if name in view.compactions:
                return names | self.summarised[view.compactions[name].took]
            names |= {view.answers[name].name} if name in view.answers else set()
        return names

    def begin(self, rewinds=False, stays_open=False):
        """A client that stays open goes on from its own copy, and loads nothing."""
        self.now += 1
        loaded = list(self.local[-1] if stays_open else self.stored)
        view = views(loaded)[0]
        parent, shown = view.tip(), view.shown_entries()
        answers = [name for name in view.chain(parent) if name in view.answers and name in shown]
        answers = [name for name in answers if view.positions[name] > view.cleared_before]
        if rewinds and len(answers) > 1:
            back = self.random.randrange(1, len(answers))
            left = {view.answers[name].name for name in answers[:back]}
            self.either_way |= self.answered - view.shown_answers()
            self.either_way -= left
            self.rewound |= left
            self.rewinds.append(left)
            parent = answers[back]
            self.story.append(f"rewinds {sorted(left)}")
        seen = {view.answers[name].name for name in view.chain(parent) if name in view.answers}
        # A turn that is built on a rewound one undoes that rewind.
        self.either_way.update(*(left for left in self.rewinds if left & seen & self.rewound))
        start = [
            entry(type=kind) for kind in ("queue-operation", "call-started", "api-request-route")
        ]
        return loaded, parent, [] if stays_open else start

    def turn(self, rewinds=False, stays_open=False):
        loaded, parent, batch = self.begin(rewinds, stays_open)
        batch.append(last := self.link("user", parent, message={"content": "go"}))
        if self.random.random() < 0.4:
            call = {"id": f"m{next(self.ids)}", "stop_reason": "tool_use", "content": []}
            batch.append(last := self.link("assistant", last.id, message=call))
            result = {"content": [{"type": "tool_result"}]}
            batch.append(last := self.link("user", last.id, message=result))

        def finish():
            self.now += 2
            self.answered.add(name := f"m{next(self.ids)}")
            reply = {"id": name, "stop_reason": "end_turn", "content": []}
            batch.append(self.link("assistant", last.id, message=reply))
            if self.random.random() < 0.8:
                batch.append(entry(type="last-prompt", leafUuid=batch[-1].id))
            self.send(loaded, batch, f"{name} after {parent}")

        return finish

    def compaction(self, stays_open=False):
        loaded, parent, batch = self.begin(stays_open=stays_open)
        kept = {"preservedMessages": {"uuids": self.random.choice([[parent], [parent], []])}}
        kept["durationMs"] = next(self.ids)  # It tells compactions apart, also as copies.
        self.summarised[kept["durationMs"] / 1000] = self.recalled(views(loaded)[0])
        boundary = self.link(
            "system",
            None,
            subtype="compact_boundary",
            logicalParentUuid=parent,
            compactMetadata=kept,
        )
        summary = self.link("user", boundary.id, isCompactSummary=True, message={"content": "sum"})
        return lambda: self.send(
            loaded, [*batch, boundary, summary], f"{boundary.id} sums {parent}"
        )

    def send(self, loaded, batch, what):
        self.local.append([*loaded, *batch])
        fault = self.random.choice(["", "", "drop", "delay", "repeat"]) if self.stored else ""
        self.story.append(f"{what} {fault}")
        if fault in ("delay", "repeat"):
            self.late.append(batch)
        if fault not in ("drop", "delay"):
            self.stored += batch

    def land(self):
        if self.late:
            self.story.append("a batch lands")
            self.stored += self.late.pop(self.random.randrange(len(self.late)))

    def forgets(self, local):
        return self.report(local).forgotten

    def report(self, local):
        return recall.assess([ledger_of(self.stored)], [*map(ledger_of, local)])

    def heal(self, local):
        self.story.append("heal")
        before = set.intersection(*(view.shown_answers() for view in views(self.stored)))
        events = ledger_of(self.stored).chain
        left_before = {name for event in events if event.kind == "join" for name in event.entries}
        copies = [LoadedCopy(project="", home=RESCUED, streams={MAIN: copy}) for copy in local]
        copies.append(LoadedCopy(project="", streams={MAIN: self.stored}))
        wanted = mended(SessionRef("claude", "s"), copies)[MAIN]
        if self.can_rewrite:
            self.stored = wanted
        else:
            self.stored = self.stored + recall.as_appends(self.stored, wanted)
        assert not self.forgets(local) and not self.forgets([])
        for view in views(self.stored):
            assert before - self.rewound - left_before <= view.shown_answers()

    def act_out(self, has_node):
        self.turn()()
        for _ in range(self.random.randint(2, 8)):
            kind = self.random.choice(["turn", "turn", "rewind", "compact", "race"])
            stays_open = kind != "rewind" and self.random.random() < 0.2
            if kind == "compact":
                finish = self.compaction(stays_open)
            else:
                finish = self.turn(kind == "rewind", stays_open)
            meanwhile = [self.turn()] if kind == "race" else []
            meanwhile += [self.land] if self.random.random() < 0.3 else []
            if has_node and self.random.random() < 0.4:
                meanwhile.append(lambda: self.forgets(self.local) and self.heal(self.local))
            for step in self.random.sample([*meanwhile, finish], len(meanwhile) + 1):
                step()
        while self.late:
            self.land()


@pytest.mark.parametrize("can_rewrite", [True, False], ids=["rewrite", "append"])
@pytest.mark.parametrize("has_node", [True, False], ids=["node", "store alone"])
def test_a_join_costs_nothing_and_leaves_nothing_forgotten(has_node, can_rewrite, monkeypatch):
    for seed in range(SEEDS):
        service = Service(seed, can_rewrite, monkeypatch)
        try:
            service.act_out(has_node)
            service.heal(service.local if has_node else [])
            for view in views(service.stored) if has_node else ():
                shown = service.recalled(view)
                assert service.answered - service.rewound - service.either_way <= shown
                assert not (service.rewound - service.either_way) & shown
        except Exception as error:
            error.add_note(f"seed {seed}: {'; '.join(service.story)}")
            raise


def test_a_verdict_from_a_checkpoint_equals_one_from_the_start(monkeypatch):
    monkeypatch.setattr(checkpoints, "SHORTEST", 1)
    lengths, send = [], Service.send
    monkeypatch.setattr(
        recall, "Intent", lambda s, local: lengths.append(len(s[0].ids)) or Intent(s, local)
    )
    shortcuts = 0

    def send_and_compare(service, *batch):
        nonlocal shortcuts
        send(service, *batch)
        report = service.report(service.local)
        shortcuts += lengths[-1] < len(ledger_of(service.stored).ids)
        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "_by_first_entry", {})
            assert report == service.report(service.local), "; ".join(service.story)

    monkeypatch.setattr(Service, "send", send_and_compare)
    for seed in range(SEEDS):
        monkeypatch.setattr(checkpoints, "_by_first_entry", {})  # Every seed has the same ids.
        Service(seed, True, monkeypatch).act_out(has_node=True)
    assert shortcuts > SEEDS / 2
