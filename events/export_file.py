"""The export format: a header that says how many events follow, then one line for each, with its payload as stored.

In version 2 the run's unread messages follow its events, and then each of its descendants, in a section of the same
form.
"""

import tempfile
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import IO, Annotated, Any, BinaryIO, Literal, cast

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .chain import GENESIS, MAX_EVENT_BYTES, Row, link
from .errors import BadInput
from .storage.inbox import ANSWERS, Message
from .values.tree import decode

_VERSION = 2
_LONGEST_LINE = MAX_EVENT_BYTES + 2**12
_LONGEST_HEADER = 2**16
_MOST_BLANK = 2**16  # bytes in a row
_PAYLOAD = b',"payload":'
_YEAR_9999 = 253_370_764_800 * 10**6  # a later time could not be shown as a date

_Int = Annotated[int, Field(ge=0, lt=2**63)]
_Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class Header(_Strict):
    format: Literal["loopledger-export"] = "loopledger-export"
    version: int = 1
    id: str
    events: Annotated[int, Field(ge=1)]
    head: _Hash
    unread: _Int = 0
    descendants: _Int = 0

    def line(self) -> bytes:
        """A run with neither messages nor children is written in version 1."""
        if self.unread or self.descendants:
            return self.model_copy(update={"version": _VERSION}).model_dump_json().encode() + b"\n"
        return self.model_dump_json(exclude={"unread", "descendants"}).encode() + b"\n"


class _MessageLine(_Strict):
    key: Annotated[str, Field(pattern="^[^\x00]{1,300}$")]
    topic: Annotated[str, Field(pattern="^[^\x00]{0,200}$")]
    at: Annotated[int, Field(ge=0, lt=_YEAR_9999)]
    value: Any


class _AnswerValue(_Strict):
    value: Any
    by: str
    why: str


def message_line(message: Message) -> bytes:
    return orjson.dumps(message._asdict()) + b"\n"


class _Line(_Strict):
    run_id: str
    seq: _Int
    kind: str
    version: _Int
    at: Annotated[int, Field(ge=0, lt=_YEAR_9999)]
    active: _Int
    iteration: _Int
    phase: str
    hash: _Hash
    payload: Any


def line_of(row: Row) -> bytes:
    columns = orjson.dumps(dict(zip(Row._fields[:8], row, strict=False), hash=row.hash.hex()))
    return b"".join((columns[:-1], _PAYLOAD, row.payload, b"}\n"))


class ExportFile:
    """Reads an export one line at a time, as often as need be. `line` is the number of the line last read."""

    def __init__(self, stream: BinaryIO, name: str, before: "ExportFile | None" = None) -> None:
        """Reads the section that follows `before`, which must have been read through."""
        self._stream, self._name = stream, name
        self._start, self._first_line = (before._end, before._last_line + 1) if before else (stream.tell(), 1)
        self._end, self._last_line = 0, 0
        self.line = self._first_line
        self._has_header = False
        text = next(self._lines(), b"")
        if before and not text:
            raise self.refusal("the export is cut short: it ends before the last of the run's children")
        self.header = self._header(text)
        self._has_header = True
        self._following: int = before._following - 1 if before else self.header.descendants

    def next_section(self) -> "ExportFile | None":
        return ExportFile(self._stream, self._name, self) if self._following else None

    def refusal(self, why: str) -> BadInput:
        return BadInput(f"{self._name}, line {self.line}: {why}. Nothing was imported.")

    def rows(self) -> Iterator[Row]:
        """Each row is checked against the one before it, and the last against the header."""
        header, lines, seq, previous = self.header, self._lines(), 0, GENESIS
        next(lines, None)
        header_line = self.line
        for seq, text in zip(range(1, header.events + 1), lines, strict=False):
            row = self._row(text, seq, previous)
            if seq == header.events and (row.run_id, row.hash.hex()) != (header.id, header.head):
                last, self.line = self.line, header_line
                raise self.refusal(f"the header's run and head are not those of event {seq}, on line {last}")
            yield row
            previous = row.hash
        if seq < header.events:
            self.line += 1
            raise self.refusal(f"the export is cut short: it ends after {seq} of its {header.events} events")
        self._messages_at = self._stream.tell(), self.line + 1

    def messages(self) -> Iterator[Message]:
        """After `rows` has been read through."""
        lines = self._lines(*self._messages_at)
        for _ in range(self.header.unread):
            try:
                line = _MessageLine.model_validate(orjson.loads(next(lines, b"")))
                decode(_AnswerValue.model_validate(line.value).value if line.topic == ANSWERS else line.value)
                orjson.dumps([[[[[line.value]]]]])
            except (ValueError, TypeError, BadInput):
                raise self.refusal("it is not the unread message that the header promises") from None
            yield Message(line.key, line.topic, line.at, line.value)
        if not self.header.unread:
            self._stream.seek(self._messages_at[0])
            self.line = self._messages_at[1] - 1
        self._end, self._last_line = self._stream.tell(), self.line
        if not self._following and next(lines, None) is not None:
            raise self.refusal(f"the header promises {self.header.events} events, and this line is one too many")

    def _lines(self, start: int | None = None, line: int = 0) -> Iterator[bytes]:
        self._stream.seek(self._start if start is None else start)
        blank = 0
        for number in count(line or self._first_line):
            if not (text := self._stream.readline(_LONGEST_LINE + 1 if self._has_header else _LONGEST_HEADER)):
                return
            blank = blank + len(text) if text.isspace() else 0
            if blank > _MOST_BLANK:
                self.line = number
                raise self.refusal("it has nothing but blank lines")
            if not blank:
                self.line = number
                if len(text) > _LONGEST_LINE:
                    raise self.refusal("it is longer than an event's limit of 64 MB")
                yield text.removeprefix(BOM_UTF8).strip()

    def _header(self, text: bytes) -> Header:
        try:
            fields = orjson.loads(text)
            version = fields["format"] == "loopledger-export" and fields["version"]
            if type(version) is int and version > _VERSION:
                raise self.refusal(f"a newer loopledger wrote this export, in version {version}. Upgrade to read it")
            if type(version) is int and version >= 1:
                return Header.model_validate(fields)
        except (ValueError, LookupError, TypeError):
            pass
        raise self.refusal("this is not the header that `loopledger export` writes first, as one line of UTF-8 JSON")

    def _row(self, text: bytes, seq: int, previous: bytes) -> Row:
        try:
            line = _Line.model_validate(orjson.loads(text))
        except orjson.JSONDecodeError:
            raise self.refusal("it is not whole JSON, so it was cut short or edited") from None
        except ValidationError as error:
            problem = error.errors()[0]
            place = "".join(f" at {part!r:.80}" for part in problem["loc"])
            raise self.refusal(f"it is not an event{place}: {problem['msg']}") from None
        try:
            compact = orjson.dumps([[[[line.payload]]]])[4:-4]  # with the levels that a snapshot adds
        except orjson.JSONEncodeError:
            raise self.refusal("it is nested more deeply than any event") from None
        if line.seq != seq:
            raise self.refusal(f"it holds event {line.seq} where event {seq} belongs, so lines were lost or moved")
        columns = (line.run_id, seq, line.kind, line.version, line.at, line.active, line.iteration, line.phase)
        digest = bytes.fromhex(line.hash)
        # The bytes on the line, then the compact form, in case another JSON tool has spaced it out. The hash decides.
        for payload in (text.partition(_PAYLOAD)[2][:-1], compact):
            if link(previous, (*columns, payload)) == digest:
                return Row(*columns, payload, digest)
        raise self.refusal(f"the hash of event {seq} does not match its contents: a value or the keys' order changed")


class _Rewindable:
    """A pipe that can be read again. Only what has been asked for is kept, so a bad line stops the copying too."""

    def __init__(self, pipe: BinaryIO, copy: IO[bytes]) -> None:
        self._pipe, self._copy = pipe, copy
        self.seek, self.tell = copy.seek, copy.tell

    def readline(self, limit: int) -> bytes:
        if not (line := self._copy.readline(limit)):
            self._copy.write(line := self._pipe.readline(limit))
        return line


@contextmanager
def open_export(stream: BinaryIO, name: str) -> Generator[ExportFile]:
    """An export is read once to verify and again to write, so one from a pipe is copied to a temporary file."""
    with nullcontext() if stream.seekable() else tempfile.TemporaryFile() as copy:
        yield ExportFile(cast(BinaryIO, _Rewindable(stream, copy)) if copy else stream, name)
