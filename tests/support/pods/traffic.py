"""Requests in waves of one for each pod, with outages and rolling deploys that a seed decides."""

import json
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import count, cycle
from random import Random

from claude_agent_sdk import project_key_for_directory

from fleetui.guard.fallback import BATCHES
from tests.support.hosts import Webhook
from tests.support.lab import Lab, Model
from tests.support.plain_stores import plain_call
from tests.support.pods.cluster import Cluster
from tests.support.waiting import until

LANGUAGES = ("python", "typescript")
_TURNS_IN_A_SESSION = 10
_WORK = ("", "", "", "TOOL", "TOOL", "SUBAGENT")
# Their lengths have no common factor with each other, so every combination comes round.
_STORE_STATES = ("up", "refusing", "refusing", "up", "cut", "up", "up")
_DEPLOYS = (
    (signal.SIGKILL, "in mid-turn"),
    (signal.SIGKILL, "at its answer"),
    (signal.SIGTERM, "in mid-turn"),
    None,
    (signal.SIGTERM, "at its answer"),
)
_SETTLES_WITHIN = 150


@dataclass
class Outcome:
    answered: Counter = field(default_factory=Counter)
    """By language."""
    counts: Counter = field(default_factory=Counter)
    forgotten: list = field(default_factory=list)
    shown_twice: list = field(default_factory=list)
    pages: list = field(default_factory=list)
    check: str = ""
    """What `fleetui check` said at the end, if it failed."""


def run(root, service, requests, *, outages, pods=4, seed=1, linger=0, store, **settings):
    """`linger` is how many seconds a late page is waited for."""
    with ExitStack() as stack:
        lab = stack.enter_context(Lab(root, stack.enter_context(Model()), ["claude"]))
        cluster = Cluster(lab, stack, store, service, **settings)
        pager = stack.enter_context(Webhook())
        cluster.start_node(pager.url)
        traffic = Traffic(cluster, requests, pods, Random(seed))
        traffic.send_all(cycle(_STORE_STATES if outages else ["up"]))
        time.sleep(linger)
        outcome = traffic.judge(settings.get("fallback"))
        outcome.pages = pager.titles
        return outcome


class Traffic:
    def __init__(self, cluster, requests, pods, random):
        self._cluster, self._requests, self._random = cluster, requests, random
        self._pods = [cluster.start_pod(LANGUAGES[number % 2]) for number in range(pods)]
        self._next_to_go = cycle(range(pods))
        customers = range(max(pods, requests // _TURNS_IN_A_SESSION))
        self._sessions = dict.fromkeys(customers)
        self._answered = {customer: [] for customer in customers}
        self._turns, self._outcome, self._busy = count(1), Outcome(), []

    def send_all(self, states):
        for state, deploy in zip(states, cycle(_DEPLOYS)):
            if not (left := self._requests - self._outcome.answered.total()):
                break
            self._wave(min(left, len(self._pods)), state, deploy)
        # Every pod goes before the store is back, so what is left falls to the node.
        for pod in self._pods:
            pod.signal(signal.SIGTERM)
        for pod in self._pods:
            pod.remove()
        self._cluster.refuse_writes(False)

    def _customers(self, size):
        """Half of them go straight on from their last turn, most likely on another pod."""
        again = self._random.sample(self._busy, min(len(self._busy), size // 2))
        others = [customer for customer in self._sessions if customer not in again]
        self._busy = again + self._random.sample(others, size - len(again))
        self._random.shuffle(self._busy)
        return self._busy

    def _wave(self, size, state, deploy):
        cluster, counts = self._cluster, self._outcome.counts
        for pod in self._pods:
            pod.wait_until_ready()
        cluster.refuse_writes(state == "refusing")
        place = next(self._next_to_go) if deploy else 0
        going, (number, moment) = self._pods[place], deploy or (None, None)
        pods = [going, *(pod for pod in self._pods if pod is not going)]
        sent = [
            (pod, customer, self._send(pod, customer, "HANG"))
            for pod, customer in zip(pods, self._customers(size), strict=False)
        ]
        for *_, prompt in sent:
            self._wait_for_the_model(prompt)
        if state == "cut":
            cluster.link.cut()
        if moment == "in mid-turn":
            going.signal(number)
        unanswered = []
        for pod, customer, prompt in sent:
            if not self._take_answer(pod, customer, prompt):
                unanswered.append(customer)
            if pod is going and moment == "at its answer":
                going.signal(number)
        counts["answered in an outage"] += size - len(unanswered) if state != "up" else 0
        if deploy:
            going.remove()
            counts[number.name] += 1
        cluster.link.heal()
        if deploy:
            self._pods[place] = cluster.start_pod(going.language)
        for customer in unanswered:
            self._retry(customer, pods[-1])

    def _send(self, pod, customer, *words):
        work = self._random.choice(_WORK)
        prompt = " ".join(filter(None, (f"turn{next(self._turns)}", work, *words, "please")))
        pod.send(prompt, self._sessions[customer])
        return prompt

    def _wait_for_the_model(self, prompt):
        """Or for the request to fail, as when a pod has yet to connect to the store again."""
        lab = self._cluster.lab

        def has_begun():
            has_ended = any({"ended": prompt} in pod.news for pod in self._pods)
            return has_ended or any(prompt in request.prompt for request in lab.requests()[-50:])

        until(has_begun, 300, f"{prompt} to begin", every=0.2)

    def _take_answer(self, pod, customer, prompt):
        def is_over():
            self._cluster.lab.model.release()  # Each call that the turn makes is held.
            return pod.is_done_with(prompt)

        until(is_over, 300, f"an answer to {prompt}", every=0.1)
        if session := pod.answer(prompt):
            self._sessions[customer] = session
            self._answered[customer].append(prompt.split()[0])
            self._outcome.answered[pod.language] += 1
        return session

    def _retry(self, customer, pod):
        for _ in range(10):
            self._outcome.counts["retried"] += 1
            if self._take_answer(pod, customer, self._send(pod, customer)):
                return
            if "No conversation found" in str(pod.news[-2:]):  # The whole session has been lost.
                self._outcome.forgotten += self._answered[customer]
                self._sessions[customer], self._answered[customer] = None, []
        raise AssertionError(f"a request keeps failing: {pod.news[-2:]}")

    def _has_settled(self, fallback):
        is_empty = not plain_call(fallback, "list_sessions", BATCHES)
        return is_empty and not self._cluster.fleetui("check").returncode

    def judge(self, fallback):
        cluster, outcome = self._cluster, self._outcome
        with suppress(AssertionError):
            until(lambda: not fallback or self._has_settled(fallback), _SETTLES_WITHIN, every=2)
        if (checked := cluster.fleetui("check")).returncode:
            outcome.check = checked.stdout + checked.stderr
        rows = json.loads(cluster.fleetui("ls", "--json").stdout)
        assert not any(row["home"] for row in rows), "the node has seen a pod's disk"
        project = project_key_for_directory(cluster.cwd)
        listed = plain_call(cluster.store_url, "list_sessions", project)
        stored = {each["session_id"] for each in listed}
        for customer, session in self._sessions.items():
            shown = Counter(cluster.recalled(session) if session in stored else ())
            outcome.forgotten += (turn for turn in self._answered[customer] if not shown[turn])
            outcome.shown_twice += (turn for turn, times in shown.items() if times > 1)
        logged = "".join(log.read_text() for log in cluster.logs.iterdir())
        outcome.counts["kept in the fallback"] = logged.count("kept in the fallback by guard")
        return outcome
