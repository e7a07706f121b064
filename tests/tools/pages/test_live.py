"""Open pages follow the ledger, in Chromium and in Firefox, and say so only while they do."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from loopledger.engine import Ledger, LedgerError, Loop, effect, emit, stop

from .browsing import serving
from .firefox import firefox_tab
from .sample_runs import Plain, support, writing

STATE = "document.getElementById('follow-state').textContent"
ON_SQLITE = pytest.mark.parametrize("watching", ["chromium-sqlite", "firefox-sqlite"], indirect=True)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no Firefox on PATH")
    with firefox_tab(program, tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture(params=["chromium-sqlite", "chromium-postgres", "firefox-sqlite"])
def watching(request, tmp_path, monkeypatch):
    """A tab, a ledger and its server."""
    monkeypatch.setattr("loopledger.tools.pages.server._LEAST_WAIT", 0.2)
    browser, database = request.param.split("-")
    where = request.getfixturevalue("postgres_url") if database == "postgres" else tmp_path / "runs.db"
    tab = request.getfixturevalue("tab" if browser == "chromium" else "firefox")
    tab.set_viewport_size({"width": 700, "height": 600})
    with Ledger(where) as ledger, serving(where) as server:
        yield tab, ledger, server
        tab.goto("about:blank")


def one(selector):
    return f"document.querySelector({selector!r})"


def until(tab, condition):
    deadline = time.monotonic() + 40
    while not tab.evaluate(f"Boolean({condition})"):
        assert time.monotonic() < deadline, f"{condition} never held, and the page says {tab.evaluate(STATE)}"
        time.sleep(0.05)


def test_the_list_goes_on_while_a_filter_is_typed_and_text_is_selected(watching):
    tab, ledger, server = watching
    ledger.run(writing, id="an-old-run", tags={"a-long-key-for-a-wide-table": "value"}, steps=1)
    tab.goto(server.url)
    search, table = one("[name=search]"), one("#run-table")
    tab.evaluate(f"[{search}.focus(), {search}.value = 'half typ', {table}.scrollLeft = 20]")
    ledger.start(writing, id="second")
    until(tab, one("#run-second"))
    assert tab.evaluate(f"[document.activeElement.value, {table}.scrollLeft, {STATE}]") == ["half typ", 20, "Live"]
    tab.evaluate(f"[{search}.blur(), getSelection().selectAllChildren({one('#run-an-old-run a')})]")
    ledger.start(writing, id="third")
    until(tab, one("#run-third"))
    assert tab.evaluate(f"[String(getSelection()), {search}.value, {STATE}]") == ["an-old-run", "half typ", "Live"]


@ON_SQLITE
def test_an_opened_iteration_stays_where_it_is_as_a_long_run_goes_on(watching):
    tab, ledger, server = watching
    id = "../a b?&#"
    ledger.run(writing, {"best_in": 1}, id=id, stop=[stop.max_iterations(215)], steps=220)
    tab.goto(f"{server.url}run?{urlencode({'id': id})}")
    row = one("#row105")
    tab.evaluate(f"[{row}.open = true, {row}.firstChild.focus(), {row}.scrollIntoView()]")
    top = tab.evaluate(f"{row}.getBoundingClientRect().top")
    ledger.resume(writing, id)
    until(tab, f"{one('#row215')} && {one('#gap102')}")
    assert tab.evaluate(f"[{row}.open, {row}.contains(document.activeElement)]") == [True, True]
    assert tab.evaluate(f"{row}.getBoundingClientRect().top") == pytest.approx(top, abs=2)


@ON_SQLITE
def test_a_box_stays_scrolled_and_a_number_typed(watching):
    tab, ledger, server = watching
    ledger.run(support, id="r", steps=1)
    tab.goto(server.url + "run?id=r")
    box = one("#last-fields")
    tab.evaluate(f"[{box}.scrollTop = 300, {one('#go [name=n]')}.value = '3']")
    ledger.resume(support, "r")
    until(tab, f"{box}.textContent.includes('4 parcels')")
    assert tab.evaluate(f"[{box}.scrollTop, {one('#go [name=n]')}.value]") == [300, "3"]


def test_streamed_text_shows_as_it_comes(watching):
    tab, ledger, server = watching
    loop, turns = Loop("teller", state=Plain, stop=[stop.max_iterations(1)]), threading.Semaphore(0)

    def tell():
        for words in ("Once,", " upon a time."):
            emit(words)
            turns.acquire(timeout=60)

    @loop.phase
    def speak(state, ctx):
        ctx.call(effect(tell, reserve=0.1))

    ledger.start(loop, id="r")
    with ThreadPoolExecutor() as pool:
        pool.submit(ledger.resume, loop, "r")
        tab.goto(server.url + "run?id=r")
        for text in ("Once,", "Once, upon a time."):
            until(tab, f"{one('#verdict pre')}?.textContent === {text!r}")
            turns.release()


@ON_SQLITE
def test_it_is_not_live_while_the_server_fails_hangs_or_is_gone_or_the_box_is_unticked(watching):
    tab, _, server = watching
    works, hung, released = server.open_ledger, threading.Event(), threading.Event()

    def fails():
        raise LedgerError("the disk is gone")

    def hangs():
        hung.set()
        released.wait(60)
        return works()

    tab.goto(server.url)
    for server.open_ledger, said in ((fails, "Server error, as of"), (works, "Live")):
        until(tab, f"{STATE}.startsWith({said!r})")
    server.open_ledger = hangs
    assert hung.wait(40)
    tab.evaluate("(now => { Date.now = () => now() + 5000 })(Date.now)")  # as if it had hung for five seconds
    until(tab, f"{STATE}.startsWith('Behind, as of')")
    released.set()
    until(tab, f"{STATE} === 'Live'")
    server.shutdown()
    server.server_close()
    until(tab, f"{STATE}.startsWith('Offline')")
    tab.evaluate(f"{one('#follow')}.click()")
    assert tab.evaluate(STATE).startswith("Paused, as of")
