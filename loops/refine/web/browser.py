"""One headless Chromium that opens drafts of a page, cut off from the network."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar
from urllib.parse import unquote, urlsplit

from ....engine import BadInput
from ...extras import needs_extra

if TYPE_CHECKING:
    from playwright.sync_api import Browser as Chromium
    from playwright.sync_api import Page, Playwright, Route

T = TypeVar("T")

_ORIGIN = "http://draft.localhost/"  # never looked up: every request is answered in this process
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


@dataclass
class Visit:
    """An open draft: the bytes of each file that it loaded, and what it asked for in vain."""

    page: "Page"
    loaded: dict[str, int] = field(default_factory=dict[str, int])
    refused: list[str] = field(default_factory=list[str])
    errors: list[str] = field(default_factory=list[str])

    def evaluate(self, function: str) -> str:
        """The text that a script gives. Unlike `page.evaluate`, this times out if the draft's own script never ends."""
        return self.page.wait_for_function(function).json_value()


class Browser:
    """A headless Chromium that the page validators share. Use it in a `with` block.

    It starts at the first validation, so a replay needs no browser.

    Args:
        assets: A folder from which a draft can load files by relative URL. All its other requests are refused.
        executable: The path of Chromium. By default it is looked for at `$LOOPLEDGER_CHROMIUM`, on the path, and then
            among Playwright's own browsers.
        timeout: A page that takes more than this many seconds is a validator's error.
    """

    def __init__(self, assets: str | Path | None = None, *, executable: str | None = None, timeout: float = 30) -> None:
        with needs_extra("playwright"):
            import_module("playwright")
        self._assets = Path(assets).resolve() if assets else None
        if self._assets and not self._assets.is_dir():
            raise BadInput(f"the assets folder {assets} does not exist")
        self._executable, self._timeout = executable or os.environ.get("LOOPLEDGER_CHROMIUM"), timeout
        # Playwright's objects belong to one thread, which may not have an event loop running.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="browser")
        self._playwright: Playwright | None = None
        self._chromium: Chromium | None = None

    def screenshot(self, html: str, size: tuple[int, int] = (1280, 720)) -> bytes:
        """A PNG of the page `html`, in a window whose width and height are `size`."""
        return self.visit(html, lambda visit: visit.page.screenshot(animations="disabled"), size)

    def visit(self, html: object, look: Callable[[Visit], T], size: tuple[int, int] = (1280, 720)) -> T:
        """Open the page afresh and give what `look` finds there."""
        if not isinstance(html, str):
            raise TypeError(f"a page's draft must be its HTML as text, not {type(html).__name__}")
        return self._thread.submit(self._visit, html, look, size).result()

    def close(self) -> None:
        """End the browser. Leaving the `with` block does this for you."""
        self._thread.submit(self._close).result()
        self._thread.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _launch(self) -> "Chromium":
        if self._chromium is None or not self._chromium.is_connected():
            from playwright.sync_api import sync_playwright

            self._playwright = self._playwright or sync_playwright().start()
            found = map(shutil.which, [self._executable] if self._executable else _PROGRAMS)
            path = next(filter(None, found), self._executable or self._playwright.chromium.executable_path)
            if not Path(path).exists():
                raise BadInput(
                    f"{self._executable or 'Chromium'} was not found: install Chromium (`apt install chromium` or "
                    "`playwright install chromium`), or set LOOPLEDGER_CHROMIUM to its path"
                )
            self._chromium = self._playwright.chromium.launch(
                executable_path=path,
                args=["--host-resolver-rules=MAP * ~NOTFOUND"],  # for sockets, which routes do not see
                handle_sigint=False,  # Ctrl-C pauses the run after this step, which still needs the browser
            )
        return self._chromium

    def _visit(self, html: str, look: Callable[[Visit], T], size: tuple[int, int]) -> T:
        viewport = {"width": size[0], "height": size[1]}
        with self._launch().new_context(viewport=viewport, service_workers="block") as context:  # pyright: ignore[reportArgumentType]
            context.set_default_timeout(self._timeout * 1000)
            visit = Visit(context.new_page())
            context.route("**/*", lambda route: self._serve(route, html, visit))
            visit.page.on("pageerror", lambda error: visit.errors.append(error.message))
            visit.page.goto(_ORIGIN)
            return look(visit)

    def _serve(self, route: "Route", html: str, visit: Visit) -> None:
        url = route.request.url
        own, name = url.startswith(_ORIGIN), unquote(urlsplit(url).path).lstrip("/")
        file = (self._assets / name).resolve() if own and self._assets and "\0" not in name else None
        if own and not name:
            visit.loaded["the HTML"] = len(html.encode())
            route.fulfill(body=html, content_type="text/html; charset=utf-8")
        elif file and self._assets in file.parents and file.is_file():
            visit.loaded[name] = file.stat().st_size
            route.fulfill(path=file)
        else:
            visit.refused.append(name if own else url)
            route.abort()

    def _close(self) -> None:
        if self._chromium:
            self._chromium.close()
        if self._playwright:
            self._playwright.stop()
