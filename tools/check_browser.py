"""Checks the web builds of two examples by screenshot. `scripts/browser` builds them and runs this.

The screenshots are left beside the pages.
"""

import argparse
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from playwright.sync_api import Browser, ConsoleMessage

from check_styles import REQUIRED_SHARE, TOLERANCE, reference
from chromium import chromium

WIDTH, HEIGHT = 320, 240
PATIENCE_SECONDS = 600
# The page's clock moves by `step` milliseconds a frame, however long a frame takes. Each frame
# also waits for the GPU, which would otherwise fall ever further behind.
CLOCK = """
    window.frame = 0;
    performance.now = () => 1 + frame * step;
    let queue;
    const submit = GPUQueue.prototype.submit, request = requestAnimationFrame;
    GPUQueue.prototype.submit = function (work) { queue = this; submit.call(this, work); };
    window.requestAnimationFrame = (draw) => {
        Promise.resolve(queue?.onSubmittedWorkDone()).then(() => request((now) => {
            frame++;
            draw(now);
        }));
        return 0;
    };
"""

Pixels = NDArray[np.float32]
Verdict = tuple[bool, str]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def watch(
    browser: Browser, url: str, step_ms: float, file: Path, judge: Callable[[Pixels], Verdict]
) -> Pixels:
    """Takes screenshots until `judge` passes one. Exits on any error in the page."""
    page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
    errors: list[str] = []

    def hear(message: ConsoleMessage) -> None:
        if "ERROR" in message.text or "panicked" in message.text:
            errors.append(message.text)

    page.on("console", hear)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.add_init_script(f"const step = {step_ms};{CLOCK}")
    page.goto(f"{url}&--size={WIDTH}x{HEIGHT}")
    deadline, passed, finding = time.monotonic() + PATIENCE_SECONDS, False, ""
    while not (passed or errors) and time.monotonic() < deadline:
        page.wait_for_timeout(2000)
        page.screenshot(path=file, timeout=PATIENCE_SECONDS * 1000)
        pixels = np.asarray(Image.open(file).convert("RGB"), dtype=np.float32)
        passed, finding = judge(pixels)
    page.close()
    if errors or not passed:
        sys.exit("\n".join([f"FAILED: {file.stem}: {finding}", *errors[:3]]))
    print(f"ok: {file.stem}: {finding}", flush=True)
    return pixels


def settled() -> Callable[[Pixels], Verdict]:
    """Passes a scene that has stayed the same for three screenshots."""
    seen: list[bytes] = []

    def judge(pixels: Pixels) -> Verdict:
        seen.append(pixels.tobytes())
        colours = len(np.unique(pixels.reshape(-1, 3), axis=0))
        return colours > 1000 and seen[-3:].count(seen[-1]) == 3, f"{colours} colours"

    return judge


def matches(expected: Pixels, pixels: Pixels) -> Verdict:
    share = float((np.abs(pixels - expected).max(axis=2) <= TOLERANCE).mean())
    return share >= REQUIRED_SHARE, f"{share:.2%} of pixels within {TOLERANCE}/255 of ONNX Runtime"


def dodges(pixels: Pixels) -> Verdict:
    """Agents are drawn over the hunter, so all of its disc shows only if they keep out of it."""
    red, green, blue = pixels.transpose(2, 0, 1)
    # The view is 2.3 units high, and the hunter's radius is 0.2. Its blurred rim takes 3%.
    shown = ((red > 200) & (green < 100) & (blue < 80)).sum() / (np.pi * (HEIGHT * 0.2 / 2.3) ** 2)
    crowd = (blue > 150).mean()
    return (
        shown > 0.94 and crowd > 0.03,
        f"{shown:.0%} of the hunter shows, in a crowd of {crowd:.0%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    site: Path = parser.parse_args().site
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    root = f"http://127.0.0.1:{server.server_port}"

    with chromium() as browser:
        style = f"{root}/style_transfer.html?--no-text&--style=starry_night"
        plain = watch(browser, f"{style}&--strength=0", 0, site / "plain.png", settled())
        model = site / "assets/models/starry_night.onnx"
        judge = partial(matches, reference(model, Image.fromarray(plain.astype(np.uint8))))
        for tier in ("extended", "baseline"):
            watch(browser, f"{style}&--tier={tier}", 0, site / f"style_{tier}.png", judge)
        for device, query in (("cpu", ""), ("gpu", "--gpu")):
            watch(browser, f"{root}/agents.html?{query}", 34, site / f"agents_{device}.png", dodges)


if __name__ == "__main__":
    main()
