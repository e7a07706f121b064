import io
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from loopledger.engine import LedgerError
from loopledger.loops.refine.web import Browser, accessibility, behaviour, likeness, page_weight

from ...chat_server import chat_server

EXAMPLE = Path(__file__).parents[3] / "examples" / "refine_page"
SIZE = (300, 200)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "assets").mkdir()
    (folder / "assets" / "big.css").write_text("/*" + "x" * 2996 + "*/")
    (folder / "private.css").write_text("/* outside the assets */")
    with Browser(folder / "assets") as opened:
        yield opened


def box(left=20, colour="#cc0000", extra=""):
    style = f"position: absolute; left: {left}px; top: 30px; width: 100px; height: 60px; background: {colour}"
    return f'<div id="box" style="{style}"></div>{extra}'


def test_likeness_falls_with_the_difference_and_says_what_to_move_and_recolour(browser):
    check = likeness(browser, browser.screenshot(box(), SIZE))
    same, recoloured, moved, blank = map(check, [box(), box(colour="#0000cc"), box(left=60), "<p></p>"])
    assert same == {"confidence": 1, "feedback": []}
    assert recoloured["feedback"] == ["#box has the background #0000cc, and should have #cc0000"]
    assert moved["feedback"] == ["#box is 100x60 at (60, 30), and should be 100x60 at (20, 30)"]
    assert blank["feedback"] == ["a block of #cc0000 is missing: it should be 100x60 at (20, 30)"]
    assert 1 > recoloured["confidence"] > moved["confidence"] > 0.5 > blank["confidence"]


def test_letters_gradients_borders_and_unseen_boxes_draw_no_false_advice(browser):
    page = """<header style="background: #123; color: #fff; font: bold 40px sans-serif">Shop
        <a style="background: #123">Go</a></header>
        <div style="height: 60px; background: linear-gradient(90deg, #66f, #e49)"></div>
        <p style="height: 40px; background: #fd8; border: 4px solid #000; border-radius: 8px"></p>"""
    check = likeness(browser, browser.screenshot(page, SIZE))
    assert check(page.replace("#fd8", "#8df"))["feedback"] == ["p has the background #88ddff, and should have #ffdd88"]
    assert len(check("<p>")["feedback"]) == 2


def test_a_high_density_jpeg_is_a_target_too(browser):
    saved = io.BytesIO()
    image = Image.open(io.BytesIO(browser.screenshot(box(), SIZE))).convert("RGB")
    image.resize((600, 400), Image.Resampling.NEAREST).save(saved, "JPEG", quality=90)
    assert likeness(browser, saved.getvalue(), scale=2)(box())["confidence"] > 0.98


def test_a_target_that_is_no_image_is_named(browser, tmp_path):
    (tmp_path / "target.png").write_text("<html>")
    with pytest.raises(LedgerError, match=r"target\.png cannot be read as an image"):
        likeness(browser, tmp_path / "target.png")(box())


def test_behaviour_scores_the_checks_that_hold_each_on_a_fresh_page(browser):
    def counts(page):
        page.get_by_text("0").click(timeout=20_000)
        assert page.inner_text("#count", timeout=20_000) == "1"

    html = '<button id="count" onclick="this.textContent++">0</button><a onclick="nowhere()">Help</a>'
    checks = {
        "counts": counts,
        "starts at 1": lambda page: page.inner_text("#count", timeout=20_000) == "1",
        "has a menu": lambda page: page.click("nav"),
        "helps": lambda page: page.click("a", timeout=20_000),
    }
    result = behaviour(browser, checks, wait=0.05)(html)
    assert (result["confidence"], result["passed"]) == (0.25, False)
    stale, absent, thrown = result["feedback"]
    assert stale == '"starts at 1" fails: it does not hold'
    assert 'locator("nav")' in absent
    assert thrown == '"helps" fails: the page\'s script threw nowhere is not defined'


def test_accessibility_names_each_element_that_breaks_a_rule(browser):
    faulty = '<h2 id="a">A</h2><h4 id="a">B</h4><img width=9 height=9><input><button></button><p style="color:#777">C'
    result = accessibility(browser)(faulty)
    assert result["feedback"] == [
        "html has no lang attribute",
        "html has no title element",
        "html has no h1",
        "h4 skips a heading level",
        "img has no alt text",
        "input has no label",
        "button has no name",
        "h4 repeats an id",
        "p has text with a contrast of 4.47 on #ffffff, and needs 4.5",
    ]
    assert result["confidence"] == pytest.approx((1 / 2 + 2 / 3) / 9)
    sound = """<html lang="en"><title>T</title><h1 style="color:#888">Large</h1><img alt="" width=9 height=9>
        <label>Name <input></label><input type="hidden"><input type="submit"><img hidden>
        <a href="#"><img alt="Home" width=9 height=9></a><p style="color:#767676">Just enough</p>"""
    assert accessibility(browser)(sound) == {"confidence": 1, "passed": True, "feedback": []}


def test_page_weight_counts_the_files_that_the_page_loads(browser):
    html = '<link rel="stylesheet" href="big.css">'.ljust(1000)
    result = page_weight(browser, budget=1000)(html)
    assert result["confidence"] == 0.25
    assert result["feedback"] == [
        "the page weighs 4000 bytes, over its budget of 1000; heaviest: big.css (3000), the HTML (1000)"
    ]


def test_a_draft_reaches_neither_a_server_nor_a_file_outside_its_assets(browser):
    with chat_server() as server:
        html = f"""<link rel="stylesheet" href="..%2Fprivate.css"><script>
            const request = new XMLHttpRequest(); request.open("POST", "{server.url}", false); request.send("{{}}")
            </script>"""
        result = page_weight(browser)(html)
    assert server.requests == []
    assert (result["confidence"], result["passed"]) == (pytest.approx(1 / 3), False)


def test_a_script_that_never_ends_is_an_error_and_the_next_draft_is_judged(browser, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Exception, match="Timeout 300ms exceeded"):
        patch.setattr(browser, "_timeout", 0.3)
        page_weight(browser)("<script>for (;;);</script>")
    assert page_weight(browser)("<p>")["confidence"] == 1


def test_a_missing_browser_says_how_to_get_one(tmp_path):
    with Browser(executable=str(tmp_path / "none")) as browser, pytest.raises(LedgerError, match="install Chromium"):
        browser.screenshot("<p>")


def test_the_example_reaches_a_design_that_it_has_never_seen(tmp_path):
    design = (EXAMPLE / "design.html").read_text()
    for old, new in {"#1e3a8a": "#7c2d12", "#fde68a": "#a7f3d0", "height: 150px": "height: 133px"}.items():
        assert old in design
        design = design.replace(old, new)
    (tmp_path / "other.html").write_text(design)
    done = subprocess.run(
        [sys.executable, "-B", EXAMPLE / "main.py", "other.html"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith("threshold_met"), done.stderr
    stages = [line.split()[1] for line in done.stderr.splitlines() if line[:3].strip().isdigit()]
    assert (stages[0], stages[-1]) == ("LAYOUT", "POLISH")
    page = (tmp_path / "page.html").read_text()
    assert all(part in page for part in ("#7c2d12", "#a7f3d0", "height: 133px", 'lang="en"'))


SHOP = """<body style="font: 16px sans-serif"><h1>A shop</h1>{text}
<div style="position: absolute; left: {left}px; top: 600px; padding: 6px 14px; color: #fff; {button}">Buy</div>"""


def shop(button="background: #2a2", left=40, text="<p>Things that we sell, and what they cost.</p>" * 12):
    return SHOP.format(button=button, left=left, text=text)


@pytest.mark.parametrize("button", ["display: none", "background: #d22", "background: #2a2; color: #2a2"])
def test_a_small_region_that_is_plainly_wrong_keeps_a_page_under_the_threshold(browser, button):
    verdict = likeness(browser, browser.screenshot(shop()))(shop(button))
    assert verdict["confidence"] < 0.9 and verdict["feedback"]


def test_anti_aliasing_and_compression_do_not(browser):
    image = Image.open(io.BytesIO(browser.screenshot(shop(left=40.5)))).convert("RGB")
    blurred = image.resize((2560, 1440), Image.Resampling.BICUBIC)
    blurred.save(target := io.BytesIO(), "JPEG", quality=90)
    assert likeness(browser, target.getvalue(), scale=2)(shop())["confidence"] > 0.95


@pytest.mark.parametrize(
    "image",
    [
        '<img loading="lazy" src="big.css">',
        "<img id=late><script>"
        + "new IntersectionObserver(([seen]) => seen.isIntersecting && (late.src = 'big.css')).observe(late)</script>",
    ],
)
def test_page_weight_counts_lazy_images(browser, image):
    assert not page_weight(browser, budget=2000)(f'<div style="height: 20000px"></div>{image}')["passed"]


def test_accessibility_looks_into_shadow_roots(browser):
    shadow = '<template shadowrootmode="open"><input><button><slot></slot></button></template>'
    page = f'<html lang="en"><title>A</title><h1>A</h1><my-form>{shadow}Send</my-form>'
    assert accessibility(browser)(page)["feedback"] == ["my-form >> input has no label"]


def test_the_wait_of_behaviour_reaches_expect(browser):
    check = behaviour(browser, {"shown": lambda page: expect(page.locator("#never")).to_be_visible()}, wait=0.25)
    assert "250ms" in check("<p>")["feedback"][0]
