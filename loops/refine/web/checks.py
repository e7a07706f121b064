"""Validators of a page's behaviour, accessibility and weight."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....engine import BadInput
from .browser import Browser, Visit

if TYPE_CHECKING:
    from playwright.sync_api import Page

PageValidator = Callable[[str], dict[str, Any]]


def behaviour(browser: Browser, checks: Mapping[str, "Callable[[Page], object]"], *, wait: float = 2) -> PageValidator:
    """A validator whose score is the share of your checks that hold.

    A check fails if it returns `False`, fails an assertion, waits for an element in vain, or makes the page's script
    throw. Any other exception is a fault in the check, and so is a validator's error.

    Args:
        browser: The browser to open the page in.
        checks: Functions by name. Each is given a fresh Playwright `Page`.
        wait: How many seconds a check waits for an element.
    """
    if not checks:
        raise BadInput("behaviour needs at least one check")

    def fault(check: "Callable[[Page], object]", visit: Visit) -> str | None:
        from playwright.sync_api import Error, expect

        visit.page.set_default_timeout(wait * 1000)
        before = getattr(expect, "_timeout", None)
        expect.set_options(timeout=wait * 1000)  # which is for the whole process, and so is put back
        try:
            outcome = check(visit.page)
            problem = None if outcome is None or outcome else "it does not hold"
        except (AssertionError, Error) as error:
            problem = " ".join(str(error).split())[:300] or "an assertion failed"
        finally:
            expect.set_options(timeout=before)
        return f"the page's script threw {visit.errors[0][:300]}" if visit.errors else problem

    def check_behaviour(html: str) -> dict[str, Any]:
        faults = {name: browser.visit(html, partial(fault, check)) for name, check in checks.items()}
        failed = [f'"{name}" fails: {problem}' for name, problem in faults.items() if problem]
        return {"confidence": 1 - len(failed) / len(checks), "passed": not failed, "feedback": failed}

    return check_behaviour


def accessibility(browser: Browser) -> PageValidator:
    """A validator of a few accessibility rules, which opens the page in `browser`. It is not a full audit.

    The rules are about the language, the title, an `h1`, the order of headings, alt text, labels, the names of links
    and buttons, unique ids, and a text contrast of 4.5 (3 for large text). The score is the mean, over the rules that
    apply, of the share of elements that keep the rule.
    """

    def check_accessibility(html: str) -> dict[str, Any]:
        rules: list[list[str | None]] = browser.visit(html, lambda visit: inspect(visit, "rules"))
        shares = [outcomes.count(None) / len(outcomes) for outcomes in rules if outcomes]
        faults = list(dict.fromkeys(fault for outcomes in rules for fault in outcomes if fault))
        return {"confidence": sum(shares) / len(shares), "passed": not faults, "feedback": faults[:50]}

    return check_accessibility


def page_weight(browser: Browser, budget: int = 500_000) -> PageValidator:
    """A validator of a page's size, with all the files that it loads.

    The score is 1 within the budget, and budget / weight beyond it. That is multiplied by the share of the page's files
    that could be loaded.

    Args:
        browser: The browser to open the page in.
        budget: The size to stay within, in bytes.
    """
    if budget < 1:
        raise BadInput(f"a page's budget must be at least 1 byte, not {budget!r}")

    def weigh(visit: Visit) -> dict[str, Any]:
        inspect(visit, "loadEverything")
        visit.evaluate("() => window.everythingLoaded")
        weight, refused = sum(visit.loaded.values()), sorted(set(visit.refused))
        faults = [f"{name[:200]} is not among the page's own files, so it was not loaded" for name in refused]
        if weight > budget:
            heaviest = sorted(visit.loaded.items(), key=lambda file: -file[1])[:3]
            listed = ", ".join(f"{name} ({size})" for name, size in heaviest)
            faults.insert(0, f"the page weighs {weight} bytes, over its budget of {budget}; heaviest: {listed}")
        known = len(visit.loaded) / (len(visit.loaded) + len(refused))
        return {"confidence": known * budget / max(weight, budget), "passed": not faults, "feedback": faults[:50]}

    def check_weight(html: str) -> dict[str, Any]:
        return browser.visit(html, weigh)

    return check_weight


def inspect(visit: Visit, what: str) -> Any:
    """What the function `what` of inspect.js finds in the page."""
    script = (Path(__file__).parent / "templates" / "inspect.js").read_text(encoding="utf-8")
    return json.loads(visit.evaluate(f"() => {{ {script}\nreturn JSON.stringify({what}()); }}"))
