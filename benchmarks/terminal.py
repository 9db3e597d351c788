"""What a keeper costs: a key's round trip, an idle run, and an agent that floods its terminal.

Run it as `python -m benchmarks.terminal`. It needs tmux, to compare with.
"""

import statistics
import sys
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from benchmarks.bench import FLEETUI, Screen, ms, p95, scratch_home, table
from fleetui.state.context import Context
from fleetui.terminal.client import ScreenFollower, send
from tests.support.terminals import AGENT, PRELUDE, Kept, Tmux
from tests.support.waiting import until

SIZE = (160, 50)
KEYS, FLOODS, IDLE_SECONDS = 300, 5, 10
ECHO = r"""
tty.setraw(0); out("ready")
for number in range(10**6):
    os.read(0, 1)
    out("\x1b[H" + ("\x1b[38;5;4m" + "x" * 150 + "\r\n") * 5 + f"<{number}>")
"""
FLOOD = r"""
block = (%s).encode()
out("ready"); input()
began = time.perf_counter()
for number in range(30_000_000 // len(block)):
    sys.stdout.buffer.write(block + b"%%d\n" %% number)
out("\x1b[m\x1b[2J\x1b[H")
open(os.path.expanduser("~/took"), "w").write(str(time.perf_counter() - began))
out("finished"); input()
"""
KINDS = {
    "scrolling text": r'("compiling a module with a rather long name, " * 2 + "\n") * 200',
    "true-colour redraws": r'"\x1b[H" + "\x1b[38;2;200;0;9m1234\x1b[38;2;9;0;200m5678" * 900',
}


def key_times(terminal):
    terminal.shows("ready")
    times = []
    for number in range(KEYS):
        terminal.run_for(0.01)
        began = time.perf_counter()
        terminal.press("k")
        times.append(terminal.shows(f"<{number}>", since=began))
    return times


def keys(context):
    with Screen(sys.executable, "-c", PRELUDE + ECHO) as terminal:
        bare = key_times(terminal)
    with closing(Kept(context, ECHO, size=SIZE)) as kept, Screen(FLEETUI, "attach", kept.id) as one:
        attached = key_times(one)
    rows = [
        (name, ms(pick(bare)), ms(pick(attached)), ms(pick(attached) - pick(bare)), "under 5 ms")
        for name, pick in (("median", statistics.median), ("95th percentile", p95))
    ]
    table(("A key's round trip", "Bare PTY", "Attached", "Added", "Target"), rows)


def idle(context):
    with closing(Kept(context, AGENT, size=SIZE)) as kept:
        send(context, kept.id, "a turn")
        kept.shows("answered")
        time.sleep(2)
        until(lambda: kept.keeper.children() == [kept.agent], what="the mirroring process to leave")
        before = sum(kept.keeper.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        used = sum(kept.keeper.cpu_times()[:2]) - before
        megabytes = kept.keeper.memory_info().rss / 1e6
    rows = [
        (f"CPU in {IDLE_SECONDS} s", ms(used), "none"),
        ("resident memory", f"{megabytes:.1f} MB", "under 30 MB"),
    ]
    table(("An idle keeper", "Measured", "Target"), rows)


def took():
    return float((Path.home() / "took").read_text())


def flood_bare(code):
    """The reader only throws the output away, which no terminal can better."""
    with Screen(sys.executable, "-c", PRELUDE + code) as terminal:
        terminal.shows("ready")
        terminal.press("\r")
        terminal.shows("finished")
    return took()


def flood_kept(context, code):
    """The time it takes, and the longest that a watcher waits for a new picture."""
    pictures = []
    with closing(Kept(context, code, size=SIZE)) as kept:
        kept.shows("ready")
        watch = ScreenFollower(
            context, kept.id, lambda screen: pictures.append((time.time(), screen))
        )
        with closing(watch):
            send(context, kept.id, "")
            until(lambda: pictures and "finished" in pictures[-1][1].text)
    times = [at for at, _ in pictures]
    return took(), max(b - a for a, b in pairwise(times))


def flood_tmux(code):
    script = Path.home() / "flood.py"
    script.write_text(PRELUDE + code)
    tmux = Tmux(Path.home() / f"tmux{time.monotonic_ns()}", *SIZE)
    tmux.enter(f"{sys.executable} {script}")
    tmux.shows("ready")
    tmux.enter("")
    tmux.shows("finished")
    tmux("kill-server")
    return took()


def floods(context):
    """The best of several: the kernel's PTY is most of the time, and varies much."""
    rows = []
    for kind, block in KINDS.items():
        code = FLOOD % block
        trials = [
            (flood_bare(code), flood_tmux(code), *flood_kept(context, code)) for _ in range(FLOODS)
        ]
        rows.append((kind, *(ms(min(times)) for times in zip(*trials, strict=True))))
    header = ("Output discarded", "In tmux", "In a keeper, watched", "Longest wait for a picture")
    table(("A flood of 30 MB", *header), rows)


def main():
    with scratch_home():
        context = Context.load()
        for measure in (keys, floods, idle):
            measure(context)


if __name__ == "__main__":
    main()
