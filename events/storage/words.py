"""Turns a text into the terms by which the bank finds it, the same on every database and in every locale."""

import re
import sqlite3
import threading
import unicodedata
import zlib
from contextlib import closing
from functools import cache

_LONGEST = 64  # characters of a term
_KNOWN = 100_000  # stems that are kept
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | {ord("ı"): "i"}
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Scripts that put no spaces between words, or before their endings: also Thai, Lao, Myanmar, Khmer, kana, Hangul.
_UNSPACED = _HAN + "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3"

_stems: dict[str, str] = {}
_local = threading.local()


def terms_of(text: str, *, query: bool = False) -> list[str]:
    """Words without case, accents or English endings, and pairs of characters where a script has no spaces.

    A memory also has each such character alone. A query has one only where it is probably a word.
    """
    if text.isascii():
        return _stemmed(_ASCII_WORD.findall(text.lower()))
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()).translate(_ACCENTS)
    words: list[str] = []
    for unspaced, word in _word_pattern().findall(unicodedata.normalize("NFC", folded)):
        if word:
            words.append(word)
            continue
        words += map(str.__add__, unspaced, unspaced[1:])
        is_cut = query and len(unspaced) > 1
        words += re.findall(f"(?<![{_HAN}])[{_HAN}](?![{_HAN}])", unspaced) if is_cut else unspaced
    return _stemmed(words)


@cache
def _word_pattern() -> re.Pattern[str]:
    """To `re`, the vowel signs of Hindi and its like are no part of a word."""
    marks = "".join(each for each in map(chr, range(0x370, 0x2000)) if unicodedata.category(each)[0] == "M")
    return re.compile(rf"([{_UNSPACED}]+)|((?:(?![{_UNSPACED}])(?:[^\W_]|[{marks}]))+)")


def _stemmed(words: list[str]) -> list[str]:
    stems = [_stems.get(word) for word in words]
    if all(stems):
        return stems  # pyright: ignore[reportReturnType]
    new = {word: _shortened(word) for word, stem in zip(words, stems, strict=True) if not stem}
    if english := [word for word in new if word.isascii() and not word.isdigit() and len(word) <= _LONGEST]:
        new.update(zip(english, _porter(english), strict=True))
    if len(_stems) > _KNOWN:
        _stems.clear()
    _stems.update(new)
    return [stem or new[word] for word, stem in zip(words, stems, strict=True)]


def _shortened(word: str) -> str:
    return word if len(word) <= _LONGEST else f"{word[:_LONGEST]}{zlib.crc32(word.encode())}"


def _porter(words: list[str]) -> list[str]:
    """SQLite has the stemmer, though only as part of a search index."""
    if not hasattr(_local, "db"):
        _local.db = sqlite3.connect(":memory:")
        _local.db.execute("CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter ascii')")
        _local.db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance)")
    try:
        _local.db.execute("INSERT INTO words VALUES (?)", [" ".join(words)])
        with closing(_local.db.execute("SELECT term FROM stems ORDER BY offset")) as stems:
            return [stem for (stem,) in stems]
    finally:
        _local.db.rollback()
