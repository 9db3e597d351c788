"""Acting a schedule out, and comparing what the model is shown with what its people meant.

This knows nothing of how fleetui decides. It knows what it asked for, and asks the real CLI.
"""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from unittest import mock

from tests.support.lab import Lab, Model, claude
from tests.support.lab.script import SUMMARY
from tests.support.plain_stores import plain_call
from tests.support.schedules import worker
from tests.support.schedules.plan import PODS, plan
from tests.support.waiting import until

_FLEETUI = (sys.executable, "-m", "fleetui")
MODES = ("bare", "node", "guard")
_ANSWERS = re.compile(r"echo: (turn\d+)")
_ALARMS = ("mirror.dropped", "mirror.lost", "alert.sent", "mirror.repaired", "repair.failed")
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [worker.__name__, "asyncpg", "redis.asyncio", "fleetui.guard.wrapper"]
)


@dataclass
class Outcome:
    turns: int = 0
    forgotten: list = field(default_factory=list)
    """Before anything was asked of fleetui. Counted only with no node and no `guard`."""
    never_arrived: list = field(default_factory=list)
    """Forgotten to the end, in one of the two ways that the store alone cannot show."""
    like_a_rewind: list = field(default_factory=list)
    known_lost: list = field(default_factory=list)
    """In no copy, and reported so."""
    faults: list = field(default_factory=list)
    """What fleetui got wrong: `false alarm`, `wrong join`, `silent loss` or `not healed`."""
    story: list = field(default_factory=list)


def run(seed, mode, url, root):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(claude, "answer_aside", _summarise))
        lab = stack.enter_context(Lab(root, stack.enter_context(Model()), ["claude"]))
        return Schedule(plan(seed), mode, url, lab, stack).act_out()


def _summarise(request, otherwise=claude.answer_aside):
    """A summary names the answers that it covers, so that they count as recalled."""
    covered = " ".join(f"echo: {turn}" for turn in _shown_in(request))
    return (
        f"<summary>{SUMMARY} {covered}</summary>"
        if request.aside == "summary"
        else otherwise(request)
    )


def _shown_in(request):
    return list(dict.fromkeys(_ANSWERS.findall(json.dumps(request.body["messages"]))))


class Schedule:
    def __init__(self, plan, mode, url, lab, stack):
        self.plan, self.mode, self.url, self.lab = plan, mode, url, lab
        self.cwd, self.session, self.outcome = lab.repo(), None, Outcome()
        self.pods = [lab.another(f"pod{number}") for number in range(PODS)]
        self._prober = lab.another("prober")  # Which no node sees.
        self.watcher = lab.env | {"FLEETUI_STORE": url}
        self.answers = {}
        """The uuid of each answered turn's reply."""
        self.rewound, self.either_way = set(), set()
        """Turns that a person left behind, and turns of which it cannot be said."""
        self._may_come_back, self._rewinds, self._unseen_rewinds = set(), [], []
        self._began, self._saw, self._late, self._order_before_repair = {}, {}, set(), []
        self._in_the_post, self._has_a_hole = [], False
        self._numbers = count(1)
        if mode == "node":
            self._start_node(stack)

    def _start_node(self, stack):
        """It is on the workers' host: it shares their TMPDIR, and is told of their homes."""
        for pod in self.pods:
            pod.env["TMPDIR"] = self.lab.env["TMPDIR"]
        self.watcher["FLEETUI_HOMES"] = f"{self.lab.root}/pod*/home/.claude"
        said = self.lab.root / "node.log"
        with said.open("w") as log:
            node = subprocess.Popen([*_FLEETUI, "node"], env=self.watcher, stderr=log)
        stack.callback(lambda: (node.terminate(), node.wait()))
        until(lambda: "is watching" in said.read_text(), what="the node")

    def act_out(self):
        for number, step in enumerate(self.plan.steps):
            self._now = number
            getattr(self, "_" + step.kind.replace(" ", "_"))(step)
            self._land(until_step=number)
        self._land(until_step=float("inf"))
        self.outcome.turns = len(self.answers)
        self._judge()
        (self.lab.root / "stored.jsonl").write_text("\n".join(map(json.dumps, self._stored())))
        return self.outcome

    def _prompt(self, *words):
        return " ".join(filter(None, (f"turn{next(self._numbers)}", *words)))

    def _start(self, pod, prompts, faults=None, probe=None, guarded=None, **options):
        request = worker.Request(
            env=(self._prober if probe else self.pods[pod]).env,
            cwd=str(self.cwd),
            url=self.url,
            guarded=self.mode == "guard" if guarded is None else guarded,
            report=self.lab.root / f"report-{os.urandom(4).hex()}",
            prompts=prompts,
            options={"resume": self.session, "session_store_flush": self.plan.flush, **options},
            faults=faults or {},
            probe=probe,
        )
        request.report.touch()
        (process := _PROCESSES.Process(target=worker.main, args=(request,))).start()
        return process, request

    def _finish(self, started, step=None):
        """Returns the turns that were answered."""
        process, request = started
        process.join()
        assert process.exitcode == 0, f"a worker failed on {request.prompts}"
        answered = []
        for news in map(json.loads, request.report.read_text().splitlines()):
            if "later" in news:
                self._in_the_post.append((self._now + step.lag, *news["later"]))
            elif news.get("answered", "").startswith("turn"):
                answered.append(turn := news["answered"].split()[0])
                self.answers[turn], self.session = news["uuid"], news["session"]
                saw = _shown_in(self.lab.shown(news["answered"]))
                self._saw[turn], self._began[turn] = saw, self._now
                if "delay" in request.faults.values():
                    self._late.add(turn)
                self._built_on(saw)
                self._tell(f"{turn} saw {' '.join(saw)}")
            elif news.get("answered") == "/compact":
                summaries = [asked for asked in self.lab.model.requests if asked.aside == "summary"]
                self._built_on(turn for asked in summaries[-1:] for turn in _shown_in(asked))
        self._has_a_hole |= any(fault in ("drop", "delay") for fault in request.faults.values())
        return answered

    def _built_on(self, turns):
        """A turn that a fault let be built on a rewound one undoes that rewind."""
        back = self._may_come_back.intersection(turns)
        self.either_way.update(*(left for left in self._rewinds if left & back))

    def _tell(self, text):
        self.outcome.story.append(text)

    def _land(self, until_step):
        due = [batch for batch in self._in_the_post if batch[0] <= until_step]
        self._in_the_post = [batch for batch in self._in_the_post if batch[0] > until_step]
        for _, key, entries in due:
            plain_call(self.url, "append", key, entries)
        if due:
            self._tell(f"{len(due)} batches land")
            # An old batch can bring back a rewound turn, and the next request may build on it.
            self._may_come_back |= self.rewound

    def _turn(self, step):
        self._tell(f"a turn, fault {step.fault}")
        self._finish(self._start(step.pod, [self._prompt(step.work)], {0: step.fault}), step)

    def _two_turns(self, step):
        self._tell(f"one client, two turns, fault {step.fault} in {round(step.choice) + 1}")
        prompts = [self._prompt(step.work), self._prompt()]
        self._finish(self._start(step.pod, prompts, {round(step.choice): step.fault}), step)

    def _compact(self, step):
        self._tell(f"a compaction, fault {step.fault}")
        self._finish(self._start(step.pod, ["/compact"], {0: step.fault}), step)

    def _race(self, step):
        self._tell(f"a race, fault {step.fault}")
        prompts = [self._prompt("HANG"), self._prompt("HANG")]
        racers = [
            self._start(step.pod, prompts[:1], {0: step.fault}),
            self._start((step.pod + 1) % PODS, prompts[1:]),
        ]
        for prompt in prompts:
            self.lab.shown(prompt)
        self.lab.model.release()
        for racer in racers:
            self._finish(racer, step)

    def _kill(self, step):
        self._tell("a worker is killed in mid-turn, and its request is retried")
        process, _ = self._start(step.pod, [prompt := self._prompt("HANG")])
        self.lab.shown(prompt)
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
        self.lab.model.release()
        self._finish(self._start((step.pod + 1) % PODS, [self._prompt(step.work)]), step)

    def _rewind(self, step):
        """A person goes back to one of the answers that the conversation shows word for word."""
        request = self._probe()
        shown, spoken = _shown_in(request), _spoken_in(request)
        if len(spoken) < 2:
            return self._turn(step)
        target = spoken[int(step.choice * (len(spoken) - 1))]
        self._tell(f"a rewind to {target} of {' '.join(shown)}, fault {step.fault}")
        before, at = set(self.answers), self._uuid_shown_for(target)
        prompts = [self._prompt(step.work)]
        started = self._start(step.pod, prompts, {0: step.fault}, resume_session_at=at)
        if not self._finish(started, step):
            return None  # A join has just replaced that message with a copy.
        kept = set(_shown_in(self.lab.shown(prompts[0])))
        left = set(shown[shown.index(target) :]) - kept
        self.rewound |= left
        self._rewinds.append(left)
        self.either_way -= left
        self._may_come_back -= left
        # What came after the target, unseen by this run, was neither kept nor left by choice.
        self.either_way |= {
            turn
            for turn in before - kept - self.rewound
            if turn not in self._saw[target] and self._began[turn] >= self._began[target]
        }
        if step.fault in ("drop", "delay"):
            self._may_come_back |= left
            self._unseen_rewinds.append((self.answers[prompts[0].split()[0]], left))
        return None

    def _uuid_shown_for(self, turn):
        """A join may have copied the reply. The latest copy is the one on the chain."""
        original = self.answers[turn]
        copies = [
            entry["uuid"] for entry in self._stored() if entry.get("fleetuiCopyOf") == original
        ]
        return copies[-1] if copies else original

    def _stored(self):
        from claude_agent_sdk import project_key_for_directory

        key = {"project_key": project_key_for_directory(str(self.cwd)), "session_id": self.session}
        return plain_call(self.url, "load", key) or []

    def _probe(self, wins="last", guarded=None):
        prompt = f"probe{next(self._numbers)}"
        self._finish(self._start(0, [prompt], probe=wins, guarded=guarded))
        return self.lab.shown(prompt)

    def _fleetui(self, *arguments):
        command = [*_FLEETUI, *arguments]
        return subprocess.run(command, env=self.watcher, capture_output=True, text=True)

    def _row(self):
        return json.loads(self._fleetui("show", self.session, "--json").stdout)

    def _shown_without_help(self):
        """What each kind of adapter would have the model shown, with no `guard` to mend it."""
        uuids = [entry["uuid"] for entry in self._stored() if "uuid" in entry]
        kinds = ("last", "first") if len(set(uuids)) < len(uuids) else ("last",)
        requests = [self._probe(wins, guarded=False) for wins in kinds]
        return requests, [set(_shown_in(request)) for request in requests]

    def _judge(self):
        outcome, wanted = self.outcome, self.answers.keys() - self.rewound - self.either_way
        before = None
        if self.mode == "bare":
            requests, before = self._shown_without_help()
            outcome.forgotten = sorted(wanted - set.intersection(*before))
            self._judge_the_alarm(set.intersection(*before))
            self._order_before_repair = [entry.get("uuid") for entry in self._stored()]
            self._tell(self._fleetui("mirror", "repair", self.session).stdout)
        elif self.mode == "guard":
            for pod in range(PODS):
                self._finish(self._start(pod, []))
            if unshown := wanted - set(_shown_in(self._probe())):
                outcome.faults.append(f"not healed: guard's load forgets {sorted(unshown)}")
        else:
            self._wait_for_the_node()
        requests, after = self._shown_without_help()
        self._tell(f"at the end the model is shown {' '.join(_shown_in(requests[0]))}")
        self._judge_the_joins(requests, before, after)
        self._judge_the_losses(wanted - set.intersection(*after))
        events = map(json.loads, self._fleetui("events", "--json").stdout.splitlines())
        if self.plan.is_ordinary and (raised := [e for e in events if e["kind"] in _ALARMS]):
            outcome.faults.append(f"false alarm: {raised}")

    def _wait_for_the_node(self):
        try:
            until(lambda: self._row()["mirror"] in ("synced", "sole"), timeout=90, every=2)
        except AssertionError:
            self._tell(f"the node did not settle: {self._row()['evidence']}")

    def _judge_the_alarm(self, shown):
        row, forgotten = self._row(), self.answers.keys() - shown
        self._tell(f"{row['mirror']}, forgets {row['forgets']}: {row['evidence']}")
        may_alarm = forgotten - (self.rewound - self.either_way) or self._has_a_hole
        if self._fleetui("check").returncode and not may_alarm:
            self.outcome.faults.append(f"false alarm: {row['evidence']}")
        if (row["forgets"] or 0) > len(forgotten - (self.rewound - self.either_way)):
            self.outcome.faults.append(f"false alarm: it counts {row['forgets']} turns")

    def _judge_the_joins(self, requests, before, after):
        stored = {entry.get("uuid") for entry in self._stored()}
        left = self.rewound - self.either_way
        for answer, turns in self._unseen_rewinds:
            left -= set() if answer in stored else turns
        if back := left & set.union(*after) - set.union(*before or [set()]):
            self.outcome.faults.append(f"wrong join: {sorted(back)} had been rewound")
        if before and (cost := set.intersection(*before) - set.intersection(*after) - self.rewound):
            self.outcome.faults.append(f"wrong join: it cost {sorted(cost)}")
        for request in requests:
            if flaw := _flaw_in(request):
                self.outcome.faults.append(f"wrong join: {flaw}")

    def _judge_the_losses(self, lost):
        outcome, row = self.outcome, self._row()
        is_alarm = self._fleetui("check").returncode != 0
        if self.mode != "bare" or (is_alarm and not row["losses"]):
            if lost or is_alarm:
                kind = "not healed" if is_alarm else "silent loss"
                outcome.faults.append(f"{kind}: {sorted(lost)} {row['evidence']}")
            return
        order = [entry.get("uuid") for entry in self._stored()]
        for turn in sorted(lost):
            if self.answers[turn] not in order:
                (outcome.known_lost if is_alarm else outcome.never_arrived).append(turn)
            elif self._landed_before_a_run_that_missed_it(turn):
                outcome.like_a_rewind.append(turn)
            else:
                outcome.faults.append(f"silent loss: {turn}")

    def _landed_before_a_run_that_missed_it(self, turn):
        """Whether some run that had not seen it, or a later turn that it needs, landed after."""
        order, turns = self._order_before_repair, list(self.answers)
        return any(
            turn not in self._saw[other]
            and order.index(self.answers[other]) > order.index(self.answers[earlier])
            for earlier in (turn, *self._saw[turn])
            for other in turns[turns.index(earlier) + 1 :]
            if earlier not in self._saw[other] and earlier in self._late
            if self.answers[other] in order and self.answers[earlier] in order
        )


def _spoken_in(request):
    replies = [message for message in request.body["messages"] if message["role"] == "assistant"]
    return _ANSWERS.findall(json.dumps(replies))


def _flaw_in(request):
    if len(spoken := _spoken_in(request)) > len(set(spoken)):
        return f"a reply is shown twice: {spoken}"
    blocks = [
        block
        for message in request.body["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
    ]
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    return (
        None if calls == results and len(set(calls)) == len(calls) else "a tool call is not whole"
    )
