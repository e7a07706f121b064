"""Validators for a draft that is a web page's HTML. They need the extra `playwright`, and Chromium."""

from .browser import Browser
from .checks import accessibility, behaviour, page_weight
from .visual import likeness

__all__ = ["Browser", "accessibility", "behaviour", "likeness", "page_weight"]
