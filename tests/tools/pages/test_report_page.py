import subprocess
from typing import Any
from urllib.parse import urlencode

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.loops.grasp import grasp_loop
from loopledger.loops.improve import improve_loop
from loopledger.loops.refine import refine_loop
from loopledger.loops.spearpoint import Attempt, spearpoint_loop
from loopledger.projections import Memory
from loopledger.tools import report

from .browsing import WORST_CONTRAST, follow, overflows, texts

HOSTILE = "</title></style></svg>\"'><img src=x onerror=alert(1)>{{7*7}}\x1b[31m\u202e=1+1"
SPELT = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


class Box(BaseModel):
    value: Any = None


def grasp(ledger, folder):
    grid = "003020600900305001001806400008102900700000008006708200002609500800203009005010300"
    return ledger.run(grasp_loop(), {"grid": grid})


def refine(ledger, folder):
    loop = refine_loop(
        generate=lambda task: task, validate=lambda draft: len(draft) / 4, refine=lambda draft, feedback: draft + "!"
    )
    return ledger.run(loop, {"task": "a"})


def spearpoint(ledger, folder):
    def attempt(candidate, task, seed):
        return Attempt(passed=task < candidate["reach"], usd=0.01)

    loop = spearpoint_loop(
        components={"reach": [2, 20]}, start={"reach": 2}, attempt=attempt, tasks=list(range(12)), trials=1
    )
    return ledger.run(loop, {})


def improve(ledger, folder):
    (folder / "repo").mkdir()
    commit = "git -c user.name=t -c user.email=t@example.org commit -qm start"
    subprocess.run(f"git init -q; echo a > f; git add f; {commit}", shell=True, cwd=folder / "repo", check=True)
    loop = improve_loop(folder / "repo", propose="echo a >> f", measure="wc -l < f", edit="f")
    return ledger.run(loop, {}, stop=[stop.max_iterations(2)])


@pytest.mark.parametrize("make", [grasp, refine, spearpoint, improve])
def test_a_run_of_each_shipped_loop_gets_a_whole_page_that_loads_nothing(make, ledger, tmp_path, opened):
    run = make(ledger, tmp_path)
    page = opened(run.id)
    steps = [event.phase for event in ledger.events(run.id) if event.kind == "step"]
    assert run.reason in page.inner_text("#verdict .why") and run.explanation in page.inner_text("#verdict .why")
    assert texts(page, "#components tbody th") == ["reach"] * (make is spearpoint)
    best, iterations, spent, _, record = texts(page, ".big")
    assert float(best) == pytest.approx(run.best.score, rel=1e-5)
    assert (iterations, spent, record) == (
        str(run.iterations),
        "Unknown" if make is improve else f"${run.spent.usd:.2f}",
        "✓ Verified",
    )
    assert texts(page, ".step > summary b") == steps
    assert {*steps, run.reason} <= set(texts(page, "#machine .name"))
    assert page.locator("#score circle:not(.best)").count() == sum(seen.score is not None for seen in run.history)
    assert page.locator("#pareto tbody tr").count() == len(run.pareto.front)
    lessons = [memory.text for memory in ledger.bank().trajectory(run.id) if memory.kind == "lesson"]
    assert page.locator("article > p").all_text_contents() == lessons
    assert run.head in page.inner_text("#record")
    assert page.evaluate("[document.scripts.length, performance.getEntriesByType('resource').length]") == [0, 0]
    assert page.evaluate(
        "[...document.querySelectorAll('a')].every(a => document.querySelector(a.getAttribute('href')))"
    )
    assert not overflows(page)


def test_a_history_in_the_state_is_a_table_of_what_was_tried(ledger, tmp_path, opened):
    page = opened(improve(ledger, tmp_path).id)
    assert texts(page, "#history th") == ["iteration", "outcome", "reason", "commit", "score"]
    assert texts(page, "#history td:nth-child(2)") == ["baseline", "kept"]


def test_the_charts_put_each_measurement_where_its_axis_says(ledger, polish, opened):
    page = opened(ledger.run(polish).id)

    def middle(selector):
        box = page.locator(selector).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def near(x, y):
        return pytest.approx((middle(x)[0], middle(y)[1]), abs=2)

    assert middle("#score circle.score >> nth=2") == near("#score text:text-is('4')", "#score text:text-is('0.4')")
    assert texts(page, "#score .rejected title, #score .best title") == [
        "Iteration 3: 0.9 (not eligible)",
        "Iteration 2: 0.7",
    ]
    line = page.locator("#score path.line").evaluate("path => path.getBoundingClientRect().top")
    assert line == pytest.approx(middle("#score circle.best")[1], abs=2)
    assert middle("#spend circle >> nth=3") == near("#spend text:text-is('4')", "#spend text:text-is('$1.00')")
    assert middle("#pareto circle.behind") == near("#pareto text:text-is('0.4')", "#pareto text:text-is('4')")
    assert texts(page, "#pareto td") == ["2 best", "0.7", "2", "3", "0.9", "3", "1", "0.2", "1"]
    assert texts(page, "#rules .gauge") == ["Budget$1.00 of $2.00", "Patience ended it2 of 2"]
    machine = page.get_attribute("svg.machine", "aria-label")
    assert "write to judge: 4 times. " in machine and "judge to write: 3 times. " in machine
    assert "write to rest: 0 times. " in machine and texts(page, ".unvisited .name") == ["rest"]


def test_the_keyboard_reaches_a_steps_change_and_its_call(ledger, polish, opened):
    page = opened(ledger.run(polish).id)

    def tab_to(text):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent").startswith(text):
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return page.keyboard.press("Enter")
        pytest.fail(f"the keyboard never reached {text}")

    for text in ("Timeline", "Iteration 2"):
        tab_to(text)
    assert texts(page, "#timeline ins:visible") == ["line 2", "0.7"]
    assert texts(page, ".call dd:visible") == ["line 1", "2", "line 1 line 2"]
    assert "$0.25" in page.inner_text(".row[open] .call summary")


def test_the_link_to_the_best_iteration_opens_it(ledger, polish, opened):
    page = opened(ledger.run(polish).id)
    page.click("#verdict a:text-is('iteration 2')")
    page.wait_for_selector("#i2:target", timeout=10_000)
    assert texts(page, "#timeline .row[open] > summary b") == ["Iteration 2"]
    assert texts(page, "#best-state dd") == ["line 1 line 2", "[0.2, 0.7]"]


def test_all_text_is_legible_in_light_and_in_dark(ledger, polish, opened):
    page = opened(ledger.run(polish).id)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        worst, dark = page.evaluate(WORST_CONTRAST)
        assert worst >= 4.5 and dark == (scheme == "dark")


def test_markup_and_escapes_stay_text_wherever_they_were_recorded(ledger, opened, server):
    loop = Loop("echo", state=Box, objectives={HOSTILE: "max"})

    def refuse(text):
        raise ValueError(text)

    @loop.phase
    def echo(state, ctx):
        if ctx.iteration == 2:
            ctx.call(refuse, ctx.ask(HOSTILE, str))
        ctx.observe(score=1, objectives={HOSTILE: 1}, candidate=HOSTILE)
        ctx.remember(HOSTILE, kind="lesson", title=HOSTILE, evidence=[ctx.remember(HOSTILE, strategy=HOSTILE)])
        return {"value": {HOSTILE: ctx.call(effect(lambda text: text + "\ud800", name="mangle"), HOSTILE)}}

    ledger.run(loop, {"value": {}}, id=HOSTILE, tags={HOSTILE: HOSTILE}, bank="<img src=x>")
    assert texts(opened(HOSTILE), "#verdict pre") == [SPELT]
    ledger.answer(HOSTILE, HOSTILE, by=HOSTILE, why=HOSTILE)
    with pytest.raises(Exception, match="onerror"):
        ledger.resume(loop, HOSTILE)
    page = opened(HOSTILE)
    for visit in ("file", "served"):
        assert page.title().startswith(SPELT) and SPELT in page.inner_text(".lead")
        assert texts(page, "h1, article h3, article p, article li, #pareto td code") == [SPELT] * 5
        assert page.locator("img, [onerror]").count() == 0
        assert not {"\x1b", "\u202e"} & set(page.content())
        assert not overflows(page)
        if visit == "file":
            page.goto(server.url)
            assert texts(page, ".runs th > a:first-child") == [SPELT] and page.locator("img").count() == 0
            follow(page, ".runs th > a:first-child")
    other = urlencode({"a": HOSTILE, "b": ledger.fork(HOSTILE, "<img src=x>", at=3, state={"value": HOSTILE}).id})
    run = urlencode({"id": HOSTILE})
    events = (f"event?{run}&seq={seq}" for seq in range(2, ledger.get(HOSTILE).seq + 1))
    calls = "calls?" + urlencode({"text": HOSTILE})
    for path in (f"iteration?{run}&n=2", f"state?{run}&seq=3", f"diff?{other}", calls, *events):
        page.goto(server.url + path)
        assert SPELT[:20] in page.text_content("main") and page.locator("img, [onerror]").count() == 0
        assert not {"\x1b", "\u202e"} & set(page.content()) and not overflows(page)


@pytest.mark.parametrize("count", [1, 3, 12])
def test_a_front_of_any_number_of_objectives_has_better_to_the_right(count, ledger, opened):
    names = [f"goal{number}" for number in range(count)]
    signs = {name: (-1) ** place for place, name in enumerate(names)}
    loop = Loop("many", state=Box, objectives={name: "max" if signs[name] > 0 else "min" for name in names})

    @loop.phase
    def measure(state, ctx):
        for value in (1, 2, float("-inf")):
            ctx.observe(objectives={name: signs[name] * value for name in names})

    page = opened(ledger.run(loop, stop=[stop.max_iterations(1)]).id)
    assert texts(page, "#pareto .name") == names
    places = "circles => circles.map(circle => circle.getAttribute('cx'))"
    assert page.locator("#pareto circle.front").evaluate_all(places) == ["100.0%"] * count
    assert page.locator("#pareto circle.behind").evaluate_all(places) == ["0.0%"] * 2 * count


@pytest.mark.parametrize(
    ("statement", "seq", "iterations"),
    [
        ("UPDATE events SET payload = replace(payload, '0.7', '1.7') WHERE seq = 9", 9, 1),
        ("DELETE FROM events WHERE seq = 11", 11, 2),
        ("UPDATE events SET payload = 'x' WHERE seq = 1", 1, 0),
        ("DELETE FROM events WHERE seq = 1", 1, 0),
    ],
)
def test_a_damaged_run_says_so_and_shows_only_what_came_before(
    statement, seq, iterations, ledger, polish, tamper, opened
):
    run = ledger.run(polish)
    tamper(statement)
    page = opened(run.id)
    assert texts(page, "#damage h2") == [f"This record is damaged at event {seq}"]
    assert ledger.verify(run.id).problem in page.inner_text("#damage")
    assert texts(page, ".pill") == ["damaged"] and "Verified" not in page.inner_text("main")
    assert page.locator("#score circle.score").count() == iterations


def test_a_damaged_cache_leaves_the_whole_run_on_show(ledger, polish, tamper, opened):
    run = ledger.run(polish)
    tamper(f"INSERT OR REPLACE INTO snapshots VALUES ('{run.id}', 'x')")
    page = opened(run.id)
    assert "--rebuild" in page.inner_text("#damage")
    assert texts(page, "#verdict h2, .unverified") == ["Ended patience_exhausted", "✗ Damaged"]


def test_a_fork_shows_its_parent_its_new_limit_and_what_it_inherited(ledger, polish, opened):
    ledger.run(polish, id="parent")
    ledger.fork("parent", "child", at=9, stop=[stop.patience(1)], state={"text": "afresh"})
    assert texts(opened("child"), "#verdict h2") == ["Paused before write, in iteration 3"]
    ledger.resume(polish, "child")
    page = opened("child")
    assert "forked from parent in iteration 3, after event 9" in page.inner_text(".meta")
    assert "$0.50 inherited, $0.25 its own" in page.inner_text("#spend")
    assert texts(page, ".forked dd:not(:has(ins)), .forked ins") == ["patience 1", "afresh"]


def test_a_call_in_flight_shows_as_running_and_in_a_copy_as_interrupted(ledger, tmp_path, opened):
    loop, pages = Loop("slow", state=Box, stop=[stop.max_iterations(1)]), []

    def look():
        pages.append(report(ledger, "r"))
        ledger.backup(tmp_path / "copy.db")

    @loop.phase
    def wait(state, ctx):
        ctx.call(effect(look, reserve=3))

    ledger.run(loop, id="r")
    assert "Running wait, in iteration 1" in pages[0]
    with Ledger(tmp_path / "copy.db", readonly=True) as copy:
        page = opened("r", copy)
    assert texts(page, "#verdict h2, .call .tag") == ["Interrupted in wait, in iteration 1", "unfinished"]
    assert texts(page, ".big")[2] == "$3.00"


def test_a_lesson_quotes_the_experiences_that_it_cites(ledger, opened):
    def dream(experiences):
        return [Memory(kind="lesson", title="Go slowly", text="It works.", evidence=[2])]

    loop = Loop("learn", state=Box, stop=[stop.max_iterations(3)], dream=dream)

    @loop.phase
    def act(state, ctx):
        ctx.remember(str(ctx.iteration), strategy="slow", success=ctx.iteration > 1)

    page = opened(ledger.run(loop).id)
    assert texts(page, "article :is(h3, summary, li)") == ["Go slowly", "From 1 experience", "2"]
    assert texts(page, ".strategies span") == ["slow", "2 of 3"]
