"""Serving a ledger, and looking at its pages."""

import threading
from contextlib import contextmanager

from loopledger.engine import Ledger
from loopledger.tools.pages.server import Server

WORST_CONTRAST = """() => {
  const parts = colour => colour.match(/[\\d.]+/g).map(Number);
  const linear = part => (part /= 255) <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4;
  const light = colour => [0.2126, 0.7152, 0.0722].reduce((sum, w, i) => sum + w * linear(parts(colour)[i]), 0.05);
  const behind = one => parts(getComputedStyle(one).backgroundColor)[3] === 0
    ? behind(one.parentElement) : getComputedStyle(one).backgroundColor;
  const ratios = [...document.querySelectorAll('body *:not(title)')]
    .filter(one => [...one.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(one => light(getComputedStyle(one)[one instanceof SVGElement ? 'fill' : 'color']) / light(behind(one)));
  return [Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio))), light(behind(document.body)) < 0.5];
}"""


@contextmanager
def serving(where):
    with Server(lambda: Ledger(where, readonly=True), 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def follow(page, selector):
    """Click, and wait until the next page has loaded."""
    with page.expect_navigation():
        page.click(selector)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def overflows(page):
    """What sticks out of a narrow screen, if the page does."""
    page.set_viewport_size({"width": 340, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    return page.evaluate("""document.documentElement.scrollWidth > innerWidth
      && [...document.querySelectorAll('main *')]
      .filter(one => one.getBoundingClientRect().right > innerWidth).map(one => one.outerHTML.slice(0, 200))
      .concat('the page').slice(0, 3)""")
