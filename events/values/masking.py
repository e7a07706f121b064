"""Keeps secrets out of the log, by putting a placeholder with the secret's name in their place."""

import json
import os
import re
from base64 import b64decode, b64encode
from typing import Any, cast
from urllib.parse import quote

from ..errors import ValueRefused
from .tree import Tree

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?($|[_\d])|_(PASS|PWD)$", re.I)
_LOCATION_NAME = re.compile(r"_(PATH|FILE|DIR)$", re.I)
_SHORTEST_IN_ENVIRONMENT = 12
_SHORTEST_DECLARED = 4  # anything shorter would be found in ordinary text

_of_ledgers: list[str] = []  # how the passwords in this process's ledger URLs are spelt


def declare_passwords(passwords: list[str]) -> None:
    """A short password, such as `postgres`, is ordinary text, and is a secret only where it stands as in its URL."""
    for password in passwords:
        written = quote(password, safe="")
        long = len(password) >= _SHORTEST_IN_ENVIRONMENT
        spellings = {password} if long else {f":{written}@", f"password={written}"}
        _of_ledgers.extend(spellings.difference(_of_ledgers))


def placeholder(name: str) -> str:
    return f"<secret:{name}>"


class Secrets:
    """The secrets in the environment, and those met since."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # replaced, never changed, so that threads can read it; longest first
        self.scan()

    def __bool__(self) -> bool:
        return bool(self._names)

    def scan(self) -> None:
        for spelling in _of_ledgers:
            self.add(spelling, "ledger password")
        for name in sorted(filter(_SECRET_NAME.search, os.environ)):
            value = os.environ.get(name, "")
            if len(value) >= _SHORTEST_IN_ENVIRONMENT and not _LOCATION_NAME.search(name):
                self.add(value, name)

    def add(self, value: str, name: str) -> None:
        if len(value) >= _SHORTEST_DECLARED and value not in self._names:
            # A traceback, a JSON body and a URL each spell the same secret in their own way.
            spellings = (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
            names = dict.fromkeys(spellings, name) | self._names
            self._names = dict(sorted(names.items(), key=lambda entry: -len(entry[0])))

    def mask_text(self, text: str) -> str:
        for value, name in self._names.items():
            if value in text:
                text = text.replace(value, placeholder(name))
        return text

    def mask(self, tree: Tree) -> Tree:
        """The tree with placeholders for secrets; the very same tree if it holds none."""
        if not self._names:
            return tree
        masked = self._masked(tree)
        return tree if masked == tree else masked

    def _masked(self, tree: Tree) -> Tree:
        kind = tree.__class__
        if kind is str:
            return self.mask_text(tree)
        if kind is list:
            return [self._masked(item) for item in tree]
        if kind is not dict:
            return tree
        if "$bytes" in tree:
            text = self.mask_text(b64decode(tree["$bytes"]).decode(errors="surrogateescape"))
            return {"$bytes": b64encode(text.encode(errors="surrogateescape")).decode()}
        return {self.mask_text(key): self._masked(value) for key, value in cast(dict[str, Any], tree).items()}


def mask_secrets(text: str) -> str:
    """The text with a placeholder for each secret of the environment. Call it before you cut or encode a text."""
    return Secrets().mask_text(text)


def refuse_secret(secrets: Secrets, path: str, tree: Tree) -> None:
    if secrets.mask(tree) is not tree:
        raise ValueRefused("it holds a secret. Read secrets inside a call, or pass them through deps=", path)
