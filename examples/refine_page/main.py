"""Take a rough page to its design in a real browser: python examples/refine_page/main.py [DESIGN.html]"""

import sys
from pathlib import Path

from mender import mend, sketch
from playwright.sync_api import Page

from loopledger.engine import Ledger
from loopledger.loops.refine import Validator, print_progress, refine_loop
from loopledger.loops.refine.web import Browser, accessibility, behaviour, likeness, page_weight


def subscribing_says_thanks(page: Page) -> bool:
    page.locator("input").fill("reader@example.com")
    page.get_by_role("button", name="Subscribe").click()
    return page.get_by_text("Thank you").is_visible()


design = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("design.html")
task = {"name": "Tide tables", "pitch": "High and low water for your harbour, every morning."}

with Browser() as browser, Ledger("page.db") as ledger:
    Path("target.png").write_bytes(browser.screenshot(design.read_text(encoding="utf-8"), (640, 360)))
    validators = {
        "visual": likeness(browser, "target.png"),
        "behaviour": Validator(behaviour(browser, {"subscribing says thanks": subscribing_says_thanks}), required=True),
        "accessibility": Validator(accessibility(browser), required=True),
        "performance": page_weight(browser, budget=20_000),
    }
    loop = refine_loop(generate=sketch, validate=validators, refine=mend)
    run = ledger.run(loop, {"task": task}, id=design.stem, on_step=print_progress)

assert run.best
Path("page.html").write_text(run.best.state.draft, encoding="utf-8")
print(f"{run.reason}: confidence {run.best.score:.3f} after {run.iterations} iterations, saved as page.html")
