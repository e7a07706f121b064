"""What an operator does in the served pages, on both databases."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC
from types import SimpleNamespace

import pytest

from loopledger.engine import CallFailed, Ledger, Loop, stop
from loopledger.tools.cli import main

from .browsing import WORST_CONTRAST, follow, overflows, serving, texts
from .sample_runs import POLICY, Decision, Plain, asking, research, search, support, writing

front = Loop("front", state=Plain, objectives={"cost": "min", "speed": "max"}, stop=[stop.max_iterations(3)])


@front.phase
def measure(state, ctx):
    cost, speed = [(1, 5), (0.5, None), (3, 9)][ctx.iteration - 1]
    ctx.observe(score=speed or 0, objectives={"cost": cost, "speed": speed}, candidate=f"plan {ctx.iteration}")


def fill(ledger):
    ledger.run(support, id="ticket", tags={"customer": "acme"})
    with suppress(CallFailed):
        ledger.run(support, {"fails_in": 3}, id="broken", tags={"customer": "globex"})
    ledger.run(writing, id="essay", tags={"customer": "acme", "kind": "text"})
    ledger.fork("essay", "bold", before="write", iteration=5, state={"boldness": 0.3}, tags={"kind": "fork"})
    ledger.resume(writing, "bold")
    ledger.run(writing, {"fails_in": [120], "best_in": 140}, id="long", stop=[stop.max_iterations(260)])
    ledger.run(asking(Decision), id="question")
    ledger.run(front, id="front")
    research(ledger, "research")


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    where = str(tmp_path_factory.mktemp("pages") / "runs.db")
    if request.param == "postgres":
        postgres = request.getfixturevalue("postgres_server")
        postgres.sql("DROP DATABASE IF EXISTS pages WITH (FORCE)")
        postgres.sql("CREATE DATABASE pages")
        where = postgres.url("pages")
    with Ledger(where) as ledger, serving(where) as server, ThreadPoolExecutor() as pool:
        pool.submit(fill, ledger).result()  # away from Playwright's event loop
        password = request.getfixturevalue("postgres_server").password if request.param == "postgres" else ""
        yield SimpleNamespace(url=server.url, ledger=ledger, password=password)


def test_a_failed_run_leads_to_its_call_with_the_whole_conversation(site, page):
    page.goto(site.url + "run?id=broken")
    follow(page, "#cause a:has-text('chat:small()')")
    assert texts(page, ".chat dt") == ["system", *["user", "assistant", "tool find_order", "assistant"] * 2, "user"]
    assert page.text_content(".chat dd") == POLICY and texts(page, "#last-turn dd") == ["Where is parcel number 3?"]
    assert "the endpoint closed the connection" in page.inner_text("#error")
    assert "I am sorry, your parcel" in page.inner_text("#values")


def test_a_changed_text_is_a_difference_and_the_whole_state_is_a_click_from_it(site, page):
    page.goto(site.url + "iteration?id=ticket&n=2")
    assert (texts(page, "del mark"), texts(page, "ins mark")) == (["1"], ["2"])
    follow(page, "a:text-is('the state after')")
    assert "Rule 59: a refund" in page.inner_text("#state") and "asked about 2 parcels" in page.inner_text("#state")


def test_any_iteration_is_one_step_away_and_whole(site, page):
    page.goto(site.url + "run?id=long")
    assert page.locator("#score a > circle").count() == page.locator("#score circle").count() == 261
    follow(page, "#verdict a:text-is('iteration 140')")
    assert texts(page, "h1, .step > summary b, .call code") == ["Iteration 140 of 260", "write", "rewrite()", "judge"]
    assert texts(page, ".big")[:2] == ["9", "$0.002"]
    page.fill("#go [name=n]", "120")
    follow(page, "#go button")
    assert "no draft for turn 120" in page.inner_text(".call")
    follow(page, "[rel=next]")
    assert "Draft 121 of the essay." in page.inner_text(".call")


def test_the_list_filters_in_its_address_and_adds_up_what_matches(site, page):
    page.goto(site.url)
    assert texts(page, "#by-account tbody :is(th, td)") == ["helpdesk", "2", "$0.068"]
    follow(page, "#run-ticket a:text-is('customer=acme')")
    assert page.url.endswith("?tag=customer%3Dacme") and "3 of 9 runs" in page.inner_text("#count")
    paid = sum(run.paid.usd for run in site.ledger.list(tags={"customer": "acme"}))
    assert f"spent ${paid:.3f}" in page.inner_text("#count")
    assert texts(page, "#by-tag tbody tr > *")[:3] == ["customer=acme", "3", f"${paid:.3f}"]
    days = {call["at"].astimezone(UTC).date().isoformat() for call in site.ledger.calls(tags={"customer": "acme"})}
    assert set(texts(page, "#by-day tbody th")) == days
    assert sum(float(cell[1:]) for cell in texts(page, "#by-day td:last-child")) == pytest.approx(paid)
    page.fill("[name=tag] >> nth=1", "kind=text")
    page.select_option("[name=end]", "max_iterations")
    follow(page, "#filter button")
    assert texts(page, ".runs th > a:first-child") == ["essay"] and "end=max_iterations" in page.url
    page.goto(site.url + "?status=failed")
    assert texts(page, ".runs th > a:first-child") == ["broken"] and "1 of 9 runs" in page.inner_text("#count")


def test_the_calls_are_searched_in_one_run_and_in_all(site, page):
    page.goto(site.url + "run?id=broken")
    follow(page, "header a:text-is('Calls')")
    page.fill("[name=text]", "PARCEL NUMBER 3")
    follow(page, "#filter button")
    assert texts(page, ".found mark, .found .tag") == ["failed", "parcel number 3"]
    follow(page, "text=Search all runs")
    assert page.locator(".found").count() == len(list(site.ledger.calls(contains="parcel number 3"))) == 5
    follow(page, ".found a >> nth=0")
    assert texts(page, "h1") == ["chat:small()"]
    page.goto(site.url + "calls?id=long")
    follow(page, "#pages a")
    assert "Attempts 51 to 100 in this run" in page.inner_text("#count")


def test_forks_link_both_ways_where_they_part_and_can_be_compared(site, page):
    page.goto(site.url + "run?id=bold")
    follow(page, ".meta a:text-is('iteration 5')")
    assert texts(page, ".trail a, h1") == ["essay", "Iteration 5 of 12"]
    follow(page, ".fork a:text-is('bold')")
    assert texts(page, ".trail a, h1") == ["bold", "Iteration 5 of 12"] and page.is_visible(".forked a:text('essay')")
    page.goto(site.url + "run?id=essay")
    follow(page, "#forks a:text-is('Compare')")
    assert texts(page, "#parting :is(h2, dt, del, ins)") == [
        *("They first differ in iteration 5, in write", "state.boldness", "0.1", "0.3")
    ]
    assert [page.locator(f"#curves circle.{side}").count() for side in "ab"] == [12, 12]
    assert "best.score" in texts(page, "#ends th") and "boldness" in texts(page, "#state dt")


def test_calls_stand_on_a_time_axis_with_inner_calls_children_sleeps_and_messages(site, page):
    page.goto(site.url + "iteration?id=research&n=1")
    assert texts(page, ".call code") == ["fetch()", "summarise()", "fetch()", "flaky()", "fetch()", "child checker"]
    slow, outer, inner, failed, again, last = page.locator(".bars i").evaluate_all(
        "bars => bars.map(bar => bar.getBoundingClientRect()).map(box => [box.left, box.right])"
    )
    assert (
        outer[0] < slow[1] <= last[0] + 1
        and outer[0] <= inner[0] < inner[1] <= outer[1] + 1
        and failed[1] <= again[0] + 3
    )
    lefts = page.locator(".call").evaluate_all("calls => calls.map(call => call.getBoundingClientRect().left)")
    assert lefts[2] > lefts[1] == lefts[3]
    assert texts(page, ".call:has-text('flaky') > summary .tag") == ["retried", "paid twice"]
    assert {"Sleeps", "Received"} <= {*texts(page, ".moment b")} and "Mind the spring tide." in texts(
        page, ".received dd"
    )
    follow(page, ".call a:text-is('research/checker-1')")
    follow(page, ".meta a:text-is('research')")
    assert "$0.25 of it paid twice" in page.inner_text("#verdict")


def test_an_unknown_objective_is_not_drawn(site, page):
    page.goto(site.url + "run?id=front")
    assert texts(page, "#pareto circle") == ["Iteration 1: cost 1, speed 5", "Iteration 3: cost 3, speed 9"]
    assert "unknown" in texts(page, "#pareto td") and "not drawn" in page.inner_text("#pareto")


def test_every_page_fits_a_phone_hides_no_column_and_is_legible(site, page):
    page.emulate_media(color_scheme="dark" if site.password else "light")  # one for each database
    runs = [f"run?id={id}" for id in ("broken", "essay", "question", "front", "research")]
    details = [
        "iteration?id=research&n=1",
        "iteration?id=ticket&n=2",
        "event?id=broken&seq=15",
        "state?id=ticket&seq=7",
    ]
    for path in ["", *runs, *details, "calls?text=lyon", "diff?a=essay&b=bold"]:
        page.goto(site.url + path)
        assert not overflows(page), path
        assert page.evaluate(
            "[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)"
        )
        assert page.evaluate(WORST_CONTRAST)[0] >= 4.5, path
    for path, shown in (
        ("", "#run-long [data-label=Best], #run-long [data-label=Spent]"),
        ("run?id=front", "td .best"),
    ):
        page.goto(site.url + path)
        assert all(cell.is_visible() for cell in page.locator(shown).all()) and texts(page, shown)


def test_on_a_phone_a_status_covers_neither_an_id_nor_a_tag(ledger, server, page):
    ledger.run(front, id="nightly-evaluation-of-the-support-agent", tags={"customer": "acme"})
    ledger.run(front, id="short", tags={"customer": "acme-international"})
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(server.url)
    assert page.locator(".runs tbody tr").evaluate_all("""rows => rows.map(row => {
      const pill = row.querySelector('.pill').getBoundingClientRect();
      const boxes = [...row.querySelectorAll('th a')].flatMap(link => [...link.getClientRects()]);
      return boxes.some(box => box.right > pill.left && box.top < pill.bottom - 1);
    })""") == [False, False]


def test_a_copied_command_keeps_its_spaces_and_its_ledger_when_the_program_has_moved(opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Ledger("my  runs.db") as ledger:
        ledger.run(front, id="two  spaces")
        monkeypatch.chdir(tmp_path.parent)
        page = opened("two  spaces", ledger)
    page.click("#record .command")
    assert main(shlex.split(page.evaluate("String(getSelection())"))[1:]) == 0


def test_the_files_commands_work_in_any_folder_and_record_nothing(site, opened, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGPASSWORD", site.password)
    page = opened("question", site.ledger)
    assert '{"verdict": "publish" or "hold", "note"?: text}' in page.inner_text(".offer")
    assert main(shlex.split(page.text_content(".offer .command"))[1:]) == 2
    assert "the answer is missing" in capsys.readouterr().err and site.ledger.get("question").question
    page = opened("ticket", site.ledger)
    for place in ("#record", ".call:has-text('order 7 was lost')"):
        assert main(shlex.split(page.locator(f"{place} .command").last.text_content())[1:]) == 0
    printed = capsys.readouterr().out
    assert POLICY.splitlines()[-1] in printed and "I have looked it up: order 7 was lost" in printed


def test_once_answered_the_top_of_the_page_says_so(ledger, opened):
    child, caller = asking(str), Loop("caller", state=Plain, stop=[stop.max_iterations(1)])

    @caller.phase
    def delegate(state, ctx):
        ctx.child(child)

    for loop in (child, caller):
        ledger.run(loop, id=loop.name)
        assert texts(opened(loop.name), ".offer")[0].startswith("To answer with text: loopledger answer")
        ledger.answer(loop.name, "Send another.", by="support")
        page = opened(loop.name)
        assert page.inner_text("#verdict h2").startswith("Answered, and ready")
        assert re.search("tell the customer.*Send another. by support", page.inner_text(".answer"))


def test_a_searchs_verdict_has_its_winner_its_gain_and_its_warnings(ledger, opened, server, tmp_path):
    run = search(ledger, "search")
    gain = next(past.decision.gain for past in run.state.history[::-1] if past.decision.kept)
    page = opened("search")
    assert "reach 20 (was 2)" in texts(page, "#winner .option")
    assert texts(page, "#gain b") == [f"{gain.mean:+.4f}", f"{gain.low:+.4f} to {gain.high:+.4f}"]
    assert "ended in an error. The first: the tool crashed" in page.inner_text("#verdict")
    assert "winner" in texts(page, "#pareto td")[0] and '"reach": 20' in texts(page, "#pareto td")[1]
    assert "left out: latency" in page.inner_text("#pareto") and not overflows(page)
    assert texts(page, "#rows > .row > summary b")[-2:] == [f"Iteration {run.iterations}", "Closing phase"]
    page.goto(f"{server.url}iteration?id=search&n={run.iterations}")
    assert texts(page, "h1") == [f"Iteration {run.iterations} of {run.iterations}"]
    follow(page, "[rel=next]")
    assert texts(page, "h1, .step > summary b") == ["Closing phase", "confirm"]
    assert main(["log", "search", "--phase", "confirm", "--db", str(tmp_path / "runs.db")]) == 0
