import shutil
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, Spend, effect, stop
from loopledger.tools import report

from .browsing import serving


@pytest.fixture(scope="module")
def chromium():
    """For one module at a time: Playwright keeps an event loop on this thread, which other tests must not meet."""
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("there is no Chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def tab(chromium):
    return chromium.new_page()


@pytest.fixture
def page(tab):
    """A tab that fails the test if a page logs an error, as it does for bad SVG and for anything that it blocks."""
    errors = []

    def logged(message):
        if message.type == "error":
            errors.append(message.text)

    tab.set_viewport_size({"width": 1200, "height": 800})
    tab.emulate_media(color_scheme="light")
    tab.on("console", logged)
    tab.set_default_timeout(20_000)
    yield tab
    tab.remove_listener("console", logged)
    tab.goto("about:blank")
    assert errors == []


@pytest.fixture
def opened(page, ledger, tmp_path):
    """Opens a run's report from a file."""

    def open_report(id, source=ledger):
        (tmp_path / "report.html").write_text(report(source, id), encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return open_report


@pytest.fixture
def server(ledger, tmp_path):
    with serving(tmp_path / "runs.db") as started:
        yield started


@pytest.fixture
def tamper(tmp_path):
    def run(statement):
        with closing(sqlite3.connect(tmp_path / "runs.db", isolation_level=None)) as db:
            for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
                db.execute(f'DROP TRIGGER "{name}"')
            db.execute(statement)

    return run


class Draft(BaseModel):
    text: str = ""
    scores: list[float] = []


@pytest.fixture
def polish():
    """Scores 0.2, 0.7, 0.9 (not eligible) and 0.4, for $0.25 each, and then runs out of patience."""

    def extend(text, *, line):
        return f"{text}line {line}\n"

    paid = effect(extend, name="extend", reserve=0.5, cost=lambda _: Spend(0.25, 100))
    rules = [stop.budget(usd=2), stop.patience(2)]
    loop = Loop("polish", state=Draft, objectives={"quality": "max", "words": "min"}, stop=rules)

    @loop.phase(next=["judge", "rest"])
    def write(state, ctx):
        return {"text": ctx.call(paid, state.text, line=ctx.iteration)}

    @loop.phase
    def rest(state, ctx):
        pass

    @loop.phase
    def judge(state, ctx):
        score = [0.2, 0.7, 0.9, 0.4][ctx.iteration - 1]
        ctx.observe(score=score, objectives={"quality": score, "words": ctx.iteration}, eligible=score < 0.9)
        return {"scores": [*state.scores, score]}

    return loop
