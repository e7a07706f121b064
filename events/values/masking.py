"""Keeps secrets out of the log, by putting a placeholder with the secret's name in their place.

A known secret is searched for in every text. One that is a plain word is not: it is masked only where it stands as a
credential. In arguments and errors, whatever stands as a credential is masked, known or not. A result keeps the
credentials that only it knows, such as a login's token, since a resumed phase could get them nowhere else.
"""

import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast
from urllib.parse import quote

import orjson

from ..errors import ValueRefused
from . import credentials
from .credentials import certainty, credential_in, is_plain_word
from .tree import Tree

PLACEHOLDER = re.compile(r"<secret:([^<>]{0,200})>")

_Found = Callable[[str, str], object]  # is told of a credential's name and value

_declared: dict[str, str] = {}  # by this process's ledger URLs and chat effects: each value, with its name
_scanned: tuple[object, list[tuple[str, str]]] = (None, [])


def declare(value: str, name: str) -> None:
    """A secret of the whole process."""
    global _scanned
    if value and value not in _declared:
        if len(_declared) >= 1000:  # tokens that are renewed all day
            del _declared[next(iter(_declared))]
        _declared[value], _scanned = name, (None, [])


def placeholder(name: str) -> str:
    return f"<secret:{name}>"


def _of_the_process() -> list[tuple[str, str]]:
    """The very same list for as long as nothing changes, since this is asked before every call."""
    global _scanned
    variables: Any = vars(os.environ).get("_data", os.environ)  # undecoded, and so quick to compare
    if variables != _scanned[0]:
        found = [*credentials.in_environment(os.environ), *((name, value) for value, name in [*_declared.items()])]
        _scanned = dict(variables), found
    return _scanned[1]


class Secrets:
    """The secrets in the environment, and those met since. Its tables are replaced, not changed, for threads' sake."""

    def __init__(self, *, empty: bool = False) -> None:
        self._names: dict[str, str] = {}  # each spelling that is searched for, longest first
        self._needles: list[bytes] = []  # the same as JSON has them
        self._words: dict[str, str] = {}  # those that are not searched for
        self.values: dict[str, str] = {}  # the latest of each name
        self._seen: object = None
        if not empty:
            self.scan()

    def scan(self) -> None:
        if (found := _of_the_process()) is not self._seen:
            self._seen = found
            for name, value in found:
                self.add(value, name)

    @property
    def count(self) -> int:
        """Rises whenever one is added."""
        return len(self._names) + len(self._words)

    def knows(self, value: str) -> bool:
        return value in self._names or value in self._words

    def add(self, value: str, name: str) -> None:
        self.values[name] = value = value.strip()
        if not value or self.knows(value):
            return
        if is_plain_word(value):
            self._words = self._words | {value: name}
            return
        # A traceback, a JSON body and a URL each spell the same secret in their own way.
        spellings = (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
        names = dict.fromkeys(spellings, name) | self._names
        self._names = dict(sorted(names.items(), key=lambda entry: -len(entry[0])))
        self._needles = [orjson.dumps(each.encode(errors="replace").decode())[1:-1] for each in self._names]

    def found_in(self, tree: Tree) -> list[tuple[str, str]]:
        """The name and spelling of each secret that is searched for, and that the tree holds."""
        if not self._names or not self._may_be_in(tree):
            return []
        texts = list(_texts(tree))
        return [(name, value) for value, name in self._names.items() if any(value in text for text in texts)]

    def _may_be_in(self, tree: Tree) -> bool:
        if tree.__class__ is str:
            return any(map(tree.__contains__, self._names))
        dumped = orjson.dumps(tree)
        return any(map(dumped.__contains__, self._needles)) or b'"$bytes"' in dumped

    def mask_text(self, text: str) -> str:
        for value, name in self._names.items():
            if value in text:
                text = text.replace(value, placeholder(name))
        if any(map(text.__contains__, self._words)):
            text = _within(text, lambda _, value: self._words.get(value))
        return text

    def begun_in(self, text: str) -> tuple[str, str]:
        """The longest end of the text that more text could make a secret, after that secret's placeholder."""
        found = [(name, end) for value, name in self._names.items() if (end := _overlap(text, value[:-1]))]
        for word, name in self._words.items():
            if (end := _overlap(text, word)) and any(
                self.mask_text(whole := text.removesuffix(end) + word + after) != whole for after in ("", "@")
            ):
                found.append((name, end))
        name, end = max(found, key=lambda each: len(each[1]), default=("", ""))
        return placeholder(name), end

    def mask(self, tree: Tree) -> Tree:
        """The tree with placeholders for known secrets; the very same tree if it holds none."""
        if not self._words and not (self._names and self._may_be_in(tree)):
            return tree

        def masked(name: str, text: str) -> str:
            if text in self._words and certainty(name) in ("sure", "likely"):
                return placeholder(self._words[text])
            return self.mask_text(text)

        return _changed(tree, masked)

    def mask_error(self, text: str) -> str:
        return _within(self.mask_text(text), lambda name, _: name)

    def mask_credentials(self, tree: Tree, name: str, found: _Found) -> Tree:
        """Also masks whatever stands as a credential. `name` is that of the parameter that the tree is given for."""

        def masked(name: str, text: str) -> str:
            text = self.mask_text(text) if self.values else text
            if not (certainty(name) or credentials.may_hold_one(text)):
                return text
            if (credential := credential_in(name, text)) and not PLACEHOLDER.search(credential):
                found(name, credential)
                return text.replace(credential, placeholder(name))

            def named(kind: str, value: str) -> str:
                if len(value) >= 16 or not re.search(r"\s", text):  # in prose, a short one is probably an example
                    found(kind, value)
                return kind

            return _within(text, named)

        return _changed(tree, masked, name)

    def mask_result(self, tree: Tree, supplied: Mapping[str, str]) -> tuple[Tree, list[str]]:
        """Also gives the names of the placeholders that `restored` may turn back into what the phase supplied."""
        if (masked := self.mask(tree)) is tree or not supplied:
            return masked, []
        own = Secrets(empty=True)
        for name, value in supplied.items():
            if not any(placeholder(name) in text for text in _texts(tree)):
                own.add(value, name)
        exact = set(supplied.values())
        others = {value: f"other {name}" if name in supplied else name for value, name in self._names.items()}
        merged = others | {value: name for value, name in own._names.items() if value in exact}
        own._names = dict(sorted(merged.items(), key=lambda entry: -len(entry[0])))
        own._needles, own._words = self._needles, self._words | own._words
        masked = own.mask(tree)
        used = {name for text in _texts(masked) for name in PLACEHOLDER.findall(text)}
        return masked, sorted(used & own.values.keys())


def _overlap(text: str, value: str) -> str:
    """The longest end of the text with which the value begins."""
    start = max(0, len(text) - len(value))
    while value and (start := text.find(value[0], start) + 1):
        if value.startswith(text[start - 1 :]):
            return text[start - 1 :]
    return ""


def restored(tree: Tree, values: Mapping[str, str]) -> Tree:
    """With the values in place of the placeholders of these names."""
    return _changed(tree, lambda _, text: PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text))


def _within(text: str, name_for: Callable[[str, str], str | None]) -> str:
    """Masks the credentials in a text's URLs and headers for which `name_for` gives a name."""

    def replaced(found: re.Match[str]) -> str:
        kind = str(found.lastgroup)
        name = None if "<secret:" in found[0] else name_for(kind, found[kind])
        start, end = (place - found.start() for place in found.span(kind))
        return found[0] if name is None else found[0][:start] + placeholder(name) + found[0][end:]

    return credentials.IN_TEXT.sub(replaced, text) if credentials.may_hold_one(text) else text


def _changed(tree: Tree, change: Callable[[str, str], str], name: str = "") -> Tree:
    """Each text goes through `change`, with the name that it stands under. The very same tree if none changes."""
    changed = _walked(tree, change, name)
    return tree if changed == tree else changed


def _walked(tree: Tree, change: Callable[[str, str], str], name: str) -> Tree:
    kind = tree.__class__
    if kind is str:
        return change(name, tree)
    if kind is list:
        if len(tree) == 2 and type(tree[0]) is type(tree[1]) is str and name == "$tuple":  # a header, or a login
            return [change("", tree[0]), change(tree[0], tree[1])]
        return [_walked(item, change, name) for item in tree]
    if kind is not dict:
        return tree
    if "$bytes" in tree:
        text = change(name, b64decode(tree["$bytes"]).decode(errors="surrogateescape"))
        return {"$bytes": b64encode(text.encode(errors="surrogateescape")).decode()}
    return {change("", key): _walked(value, change, key) for key, value in cast(dict[str, Any], tree).items()}


def _texts(tree: Tree) -> Iterator[str]:
    texts: list[str] = []
    _changed(tree, lambda _, text: texts.append(text) or text)
    return iter(texts)


def mask_secrets(text: str) -> str:
    """Replace each secret of the environment in `text` with its placeholder.

    Call it before you cut or encode a text that may hold one, since the secret cannot be recognised afterwards.
    """
    return Secrets().mask_text(text)


def refuse_secret(secrets: Secrets, path: str, tree: Tree, stored: Tree = None) -> None:
    """What is `stored` already is not refused: that would not unsay it, and the run could not go on."""
    if (found := secrets.found_in(tree)) and (new := set(found).difference(secrets.found_in(stored))):
        why = f"it holds a secret ({min(new)[0]}). Read secrets inside a call, or pass them through deps="
        raise ValueRefused(why, path)
