"""Read a suite of tasks from JSON, from a table, or from a text file with a task on each line."""

import json
import re
from pathlib import Path
from typing import Any, cast

from ...engine import BadInput
from ..inputs import read_at_most
from .tables import read_table

_OTHER_FORMATS = {
    "YAML": re.compile(r"\A(?:#.*\n|\s)*(?:---\s*\n|(?:[\w ]+:\s*\n\s*)?- +[\w ]+: |[\w ]+:\s*\n\s*- )"),
    "a Markdown table": re.compile(r"\A(?:.*\n){1,6}?[ |]*:?-{2,}:? *\|[-:| ]*\r?\n"),
}


def read_tasks(path: str | Path) -> list[Any]:
    """Read the tasks in the UTF-8 file at `path`.

    It may be JSON Lines, a JSON list, a CSV file with a header, or a `.txt` file with a task on each line. Semicolons,
    tabs, a byte order mark, title rows and empty rows are fine. Cells stay text, and a quoted cell stays exactly as it
    is.

    Raises:
        BadInput: The file cannot be read, or a row may be a comment, units or a total. The message gives the line. If
            that row is a task, put its first cell in double quotes.
    """
    path = Path(path)
    try:
        text = read_at_most(path, 16, "tasks").decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read the tasks in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text: save it as CSV UTF-8 or as JSON Lines") from None
    text = re.sub(r"\A```\w*(\r?\n.*\n)```\s*\Z", r"\1", text, flags=re.DOTALL)  # as pasted from a chat
    try:
        tasks = _tasks(text, path.suffix.lower())
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    if not tasks:
        raise BadInput(f"{path} holds no tasks: it needs a header with a row a task, or a line of JSON a task")
    return tasks


def _tasks(text: str, suffix: str) -> list[Any]:
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _from_json(text)
    for name, pattern in _OTHER_FORMATS.items():
        if pattern.match(text[:10_000]) or (name == "YAML" and suffix in (".yaml", ".yml")):
            raise ValueError(f"it is {name}, which is not read: save it as CSV or as JSON Lines")
    return read_table(text, header_is_optional=suffix == ".txt")


def _from_json(text: str) -> list[Any]:
    tasks: list[Any] = []
    decoder, at = json.JSONDecoder(), 0
    while start := _NOT_BLANK.search(text, at):
        try:
            task, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            line = min(error.lineno, text.rstrip().count("\n") + 1)
            raise ValueError(f"line {line} is not JSON ({error.msg}): write one whole task on each line") from None
        except RecursionError:
            raise ValueError(
                f"line {text.count(chr(10), 0, start.start()) + 1} is nested more than 100 levels deep"
            ) from None
        if not _LINE_END.match(text, at):
            raise ValueError(f"line {text.count(chr(10), 0, at) + 1} is not JSON: write one whole task on each line")
        tasks.append(task)
    return cast(list[Any], tasks[0]) if len(tasks) == 1 and isinstance(tasks[0], list) else tasks


_NOT_BLANK, _LINE_END = re.compile(r"\S"), re.compile(r"[ \t]*(?:[\r\n]|\Z)")
