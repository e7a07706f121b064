"""Fills the templates. Every value passes through `safe` and is then escaped, so recorded text stays text."""

import os
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode

from markupsafe import Markup

from ...engine.records import shown_url
from .. import wording
from ..offers import command_line, words_for
from ..outline import Cutter

if TYPE_CHECKING:
    from jinja2 import Environment


class Site(NamedTuple):
    """Where a page is. One that is served links to others, and a single file gives commands in their place."""

    location: str  # the ledger's
    served: bool = True

    def line(self, words: tuple[str, ...]) -> str:
        """The command names the ledger so that it works in any folder."""
        db = None if self.location == ":memory:" else shown_url(self.location) or os.path.abspath(self.location)
        return command_line(*words, db=db)

    def command(self, name: str, id: str, *flags: object) -> str:
        return self.line(words_for(name, [id], *map(str, flags)))

    def log_command(self, id: str, seqs: list[int]) -> str:
        """Prints those events whole."""
        return self.command("log", id, "--full", *(word for seq in seqs for word in ("--event", seq)))


def url(page: str, /, **query: object) -> str:
    """Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True, errors="replace")
    return f"{page or './'}?{given}".removesuffix("?")


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def macro(template: str, name: str, *values: Any) -> Markup:
    return getattr(_environment().get_template(template).module, name)(*values)


def _option(value: object) -> str:
    return wording.shortened(value) if isinstance(value, str) else wording.brief(value, 60)


def _cut(text: str, room: int) -> str:
    return Cutter(room).text(text)


def _shown(value: object) -> object:
    return wording.safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__name__.rpartition(".")[0]),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    words = ("brief", "clip", "clock", "duration", "error_text", "figure", "prose", "round_dollars", "shortened")
    filters: dict[str, Any] = {word: getattr(wording, word) for word in words}
    filters.update(counted=wording.count, commas="{:,}".format, spelt=_option)
    functions: dict[str, Any] = {"url": url, "cut": _cut}
    environment.filters.update(filters)
    environment.globals.update(functions)
    return environment
