"""A seeded home folder full of sessions of every harness, with the right answers beside it.

    python -m benchmarks.corpus OUT [--sessions 2000] [--seed 1] [--mean-bytes 215000]

OUT serves as $HOME, and OUT/truth.json holds a `Truth`. Sizes are log-normal, with a marathon
session among every 500. The same arguments and `--now` give the same bytes.
"""

import argparse
import math
import time
from itertools import accumulate
from pathlib import Path
from random import Random

import msgspec
from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import Author, EntryStamper, Tool
from fleetui.model.session import Tokens

MARKER = "zyxquokka"
"""In one reply of a few sessions. No other word has its letters."""
MEAN_BYTES = 215_000

_MARKED = 7
_SHARES = {"claude": 7, "codex": 2, "grok": 1}
_SPREAD = 1.3
_MARATHON_EVERY = 500
_MARATHON_FACTOR = 50, 75
_BYTES_A_CALL = 9_000
_FORKED, _TITLED, _FROM_AN_SDK = 0.03, 0.3, 0.2
"""Shares of the sessions."""
_DELEGATING, _COMPACTING = 0.04, 0.02
"""Shares of the turns."""
_TOOLS: tuple[Tool, ...] = ("run", "run", "read", "edit")
_COMMON = "the to and test file in error fix run return import self → café 결제 修正 parseCartTotal"
_DAY = 86_400


class Expected(Struct):
    harness: str
    id: str
    path: str
    """Within the corpus."""
    cwd: str
    title: str
    bytes: int
    tokens: Tokens
    """Each response once: with its subagents', and without the history that a fork copied."""
    subagents: int
    forked_from: str | None
    has_marker: bool


class Truth(Struct):
    marker: str
    sessions: list[Expected]


class _Prose:
    """Text whose words follow Zipf's law, cut from one long stream since that is quick."""

    def __init__(self, random: Random) -> None:
        self._random = random
        syllables = [start + vowel for start in "bcdfghjklmnprstvw" for vowel in "aeiou"]
        coined = ("".join(random.choices(syllables, k=random.randint(2, 4))) for _ in range(50_000))
        vocabulary = [*_COMMON.split(), *coined]
        weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
        self._words = random.choices(vocabulary, cum_weights=weights, k=500_000)
        self._code = [
            f'    {self._words[at]} = {self._words[at + 1]}("{" ".join(self._words[at : at + 6])}")'
            for at in range(0, len(self._words) - 6, 6)
        ]

    def words(self, median: int) -> str:
        return " ".join(self._run(self._words, median, 0.8))

    def output(self) -> str:
        return "\n".join(self._run(self._code, 25, 1.2))

    def _run(self, pool: list[str], median: int, spread: float) -> list[str]:
        length = 3 + min(2_000, int(self._random.lognormvariate(math.log(median), spread)))
        start = self._random.randrange(len(pool) - length)
        return pool[start : start + length]


class _Maker:
    def __init__(self, home: Path, seed: int, now: float, worktrees: int) -> None:
        self._home, self._now, self._worktrees = home, now, worktrees
        self._random = Random(seed)
        self._prose = _Prose(self._random)
        self._pen = EntryStamper(self._random.getrandbits(64), step=2)
        self._last: tuple[str, Author] | None = None

    def session(self, size: int, marked: bool) -> Expected:
        random, parent = self._random, None
        if self._last and random.random() < _FORKED:
            harness, parent = self._last
            author = parent.fork()
        else:
            self._pen.now = self._now - random.uniform(0.5, 24) * _DAY - size / 100
            (harness,) = random.choices(list(_SHARES), list(_SHARES.values()))
            author = self._author(harness)
        with author.batch():
            first_prompt, subagents = self._converse(author, size, marked)
            title = " ".join(first_prompt[:400].split())
            if parent or random.random() < _TITLED:
                author.title(title := self._prose.words(3)[:80].strip())
        self._last = None if marked else (harness, author)
        return Expected(
            harness,
            author.id,
            str(author.path.relative_to(self._home)),
            author.cwd,
            title,
            author.written,
            author.spent,
            subagents,
            parent.id if parent else None,
            marked,
        )

    def _author(self, harness: str) -> Author:
        tree = self._random.randrange(self._worktrees)
        return HARNESSES[harness].authoring.Author(
            self._home / HARNESSES[harness].layout.HOME_FOLDER,
            f"/srv/repo-{tree % 12}/.worktrees/task-{tree}",
            branch=f"task-{tree}",
            sdk=self._random.random() < _FROM_AN_SDK,
            bookkeeping=True,
            stamper=self._pen,
        )

    def _converse(self, author: Author, size: int, marked: bool) -> tuple[str, int]:
        """Write whole turns up to `size`. Returns the first prompt, and how many subagents ran."""
        random, prose = self._random, self._prose
        prompts, subagents = list[str](), 0
        while not prompts or author.written < size or marked:
            prompts.append(prose.words(25))
            author.prompt(prompts[-1])
            self._work(author, min(random.randint(0, 14), (size - author.written) // _BYTES_A_CALL))
            if random.random() < _DELEGATING:
                subagents += 1
                with author.subagent(prose.words(20)) as helper, helper.batch():
                    self._work(helper, random.randint(1, 8))
                    helper.reply(prose.words(60), self._tokens())
                author.written += helper.written
            reply = prose.words(90)
            if marked and author.written >= size // 2:
                reply, marked = f"{reply} {MARKER} done", False
            author.reply(reply, self._tokens())
            if random.random() < _COMPACTING:
                author.compact(prose.words(300))
        return prompts[0], subagents

    def _work(self, author: Author, calls: int) -> None:
        for tool in self._random.choices(_TOOLS, k=max(0, calls)):
            words = self._prose.words(4)
            target = words if tool == "run" else f"src/{words.split()[0]}.py"
            call = author.call(tool, target, self._tokens(), saying=self._prose.words(15))
            author.result(call, self._prose.output())

    def _tokens(self) -> Tokens:
        draw = self._random.randint
        return Tokens(draw(3, 900), draw(20, 1_500), draw(5_000, 150_000), draw(0, 4_000))


def make_corpus(
    home: Path,
    sessions: int = 2_000,
    seed: int = 1,
    mean_bytes: int = MEAN_BYTES,
    now: float | None = None,
) -> Truth:
    random = Random(f"sizes {seed}")
    maker = _Maker(home, seed, now or time.time(), worktrees=max(1, sessions // 10))
    marked = set(random.sample(range(sessions), min(_MARKED, sessions)))
    truth = Truth(MARKER, [])
    for index in range(sessions):
        factor = min(random.lognormvariate(-(_SPREAD**2) / 2, _SPREAD), _MARATHON_FACTOR[1])
        if index % _MARATHON_EVERY == _MARATHON_EVERY // 2:
            factor = random.uniform(*_MARATHON_FACTOR)
        truth.sessions.append(maker.session(int(mean_bytes * factor), index in marked))
    (home / "truth.json").write_bytes(msgspec.json.encode(truth))
    return truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sessions", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mean-bytes", type=int, default=MEAN_BYTES)
    parser.add_argument("--now", type=float, help="Unix seconds")
    given = parser.parse_args()
    if given.out.exists() and any(given.out.iterdir()):
        parser.error(f"{given.out} is not empty")
    truth = make_corpus(given.out, given.sessions, given.seed, given.mean_bytes, given.now)
    sizes = sorted(session.bytes for session in truth.sessions)
    print("| Sessions | Size | Median | Over 10 MB |\n|---|---|---|---|")
    median, huge = sizes[len(sizes) // 2] / 1e3, sum(size > 1e7 for size in sizes)
    print(f"| {len(sizes):,} | {sum(sizes) / 1e6:,.0f} MB | {median:,.0f} KB | {huge} |")


if __name__ == "__main__":
    main()
