"""Make docs/images from the demo: python -m scripts.screenshots"""

import asyncio
import re
from pathlib import Path

from fleetui.demo.opening import LABEL, open_demo
from tests.tui.seat import dashboard

IMAGES = Path(__file__).parents[1] / "docs" / "images"
SIZE = (132, 36)
SHOTS = (
    # The picture's name, the session, the keys to press, and what to wait for.
    ("dashboard", "Fix checkout totals", "", "a cent off"),
    ("forgotten", "Change order 4417", "", "set for Friday"),
    ("terminal", "Add rate limiter", "", "─ live ─"),
    ("resume", "Speed up product search", "r", "y Resume"),
    ("settle", "Design the refund flow", "d", "l Keep local"),
    ("shift", "Publish the client", "W", "worked"),
    ("search", "Fix checkout totals", "/thundering herd", "› "),
)
ACTIVITY_BUILDS_UP = 8


def save(seat, name):
    """With the reader's own monospace font, so that the picture fetches nothing."""
    svg = re.sub(r"@font-face \{.*?\}", "", seat.app.export_screenshot(simplify=True), flags=re.S)
    svg = svg.replace("Fira Code", '"DejaVu Sans Mono", Menlo, Consolas')
    svg = svg.replace("font-size: 20px", "font-size: 20.27px")  # Its cells are 12.2 wide.
    svg = re.sub(r"<!--.*?-->|terminal-\d+-|^\s+", "", svg, flags=re.M)
    (IMAGES / f"{name}.svg").write_text(svg.replace("<svg ", '<svg xml:space="preserve" ', 1))


async def shoot(demo):
    async with dashboard(demo.context(), SIZE, LABEL) as seat:
        await seat.sees("waiting", "limited", "dropped", "(loop)")
        await asyncio.sleep(ACTIVITY_BUILDS_UP)
        for name, title, keys, sign in SHOTS:
            await seat.go_to(title)
            await seat.press(*keys)
            await seat.sees(sign)
            await asyncio.sleep(0.5)
            save(seat, name)
            await seat.press("escape")
        await seat.go_to("Design the refund flow")
        await seat.sees("Only in the store")
        seat.app.use_theme("light")
        await asyncio.sleep(0.5)
        save(seat, "light")


if __name__ == "__main__":
    IMAGES.mkdir(parents=True, exist_ok=True)
    with open_demo(outages=False, wait=True) as demo:
        asyncio.run(shoot(demo))
