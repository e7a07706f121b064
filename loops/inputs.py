"""Reads an input file whole, but never more of it than its limit: it may be a device or a pipe with no end."""

from contextlib import nullcontext
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from ..engine import BadInput


def read_at_most(source: Path | BinaryIO, megabytes: int, what: str) -> bytes:
    """The bytes of a file or of standard input. `what` names that kind of file in the refusal."""
    limit = megabytes * 2**20
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
        content = stream.read(limit + 1)
    if len(content) > limit:
        name = source if isinstance(source, Path) else "standard input"
        raise BadInput(f"{name} is larger than {megabytes} MB, the limit for {what}.")
    return content


def text_of(content: bytes) -> str:
    """As `Path.read_text` gives it: UTF-8 with no byte order mark, and `\\n` at the end of each line."""
    return TextIOWrapper(BytesIO(content), "utf-8-sig").read()
