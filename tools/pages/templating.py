"""Fills the templates. Every value passes through `safe` and is then escaped, so recorded text stays text."""

from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from .. import wording
from ..outline import Cutter
from .site import url

if TYPE_CHECKING:
    from jinja2 import Environment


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
