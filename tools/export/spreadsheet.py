"""CSV that a spreadsheet opens without running anything."""

import codecs
import csv
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from tempfile import TemporaryFile
from typing import Any, BinaryIO

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")


def write_csv(stream: BinaryIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Says how many rows there are. A cell that is no text or number is JSON."""
    written = 0
    with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as text:
        table = csv.writer(text)
        table.writerow(map(_cell, columns))
        for row in rows:
            table.writerow(_cell(row.get(column)) for column in columns)
            written += 1
        text.seek(0)
        if not all(map(str.isascii, text)):  # without this mark, Excel takes the file for the system's own encoding
            stream.write(codecs.BOM_UTF8)
        text.seek(0)
        stream.writelines(map(str.encode, text))
    return written


def _cell(value: Any) -> Any:
    if value is None or type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    text = str(value) if isinstance(value, str | float) else json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\1'", _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text))
