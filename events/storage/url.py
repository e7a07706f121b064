"""Tells a database's URL from a path, and keeps its password out of messages."""

import re
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple
from urllib.parse import quote, urlencode

from ..errors import BadInput, require

# Whatever was meant for a server, right or wrong, must not become the name of a file: it may hold a password.
_FOR_A_SERVER = re.compile(r"\s*([a-z][\w+:-]*://|postgres(ql)?:|(\w+=\S+ +)+(host|dbname|user|password)=)", re.I)
_SECRET_PARAMETER = re.compile(r"password|secret|_key$")

# It does not repeat the URL, since nobody can say which part of a malformed one is the password.
_MALFORMED = (
    "the ledger's address is neither a file's path nor a PostgreSQL URL with known parameters. "
    "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? & % or space in the password "
    "percent-encoded (@ is %40), or leave the password out and set PGPASSWORD."
)


class Url(NamedTuple):
    parameters: dict[str, str]  # libpq's
    shown: str
    passwords: list[str]

    def __repr__(self) -> str:
        return self.shown


def is_url(where: str) -> bool:
    return bool(_FOR_A_SERVER.match(where))


def parse(where: str) -> Url:
    psycopg = require("psycopg", extra="postgres")
    scheme = where.strip().partition("://")[0]
    try:
        given: dict[str, str] = psycopg.conninfo.conninfo_to_dict(where.strip())
    except (psycopg.Error, UnicodeError):
        raise BadInput(_MALFORMED) from None
    if scheme not in ("postgresql", "postgres") or "\0" in where or _holds_a_split_password(given):
        raise BadInput(_MALFORMED)
    secret = {name: value for name, value in given.items() if _SECRET_PARAMETER.search(name)}
    return Url(given, _spelt(scheme, {name: given[name] for name in given if name not in secret}), [*secret.values()])


def _holds_a_split_password(given: dict[str, str]) -> bool:
    """An unescaped @, / or ? makes libpq take part of a password for something that would then be shown."""
    return (
        "@" in given.get("host", "")[1:] + given.get("dbname", "")
        or not re.fullmatch(r"[\d,]*", given.get("port", ""))
        or "password=" in given.get("user", "") + given.get("password", "")
    )


def _spelt(scheme: str, rest: dict[str, str]) -> str:
    user, database = (quote(rest.pop(name, ""), safe="") for name in ("user", "dbname"))
    places = ",".join(
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (port and f":{port}")
        for host, port in zip_longest(*(rest.pop(name, "").split(",") for name in ("host", "port")), fillvalue="")
    )
    query = urlencode(rest, safe="/", quote_via=quote)
    return f"{scheme}://{user and f'{user}@'}{places}{database and f'/{database}'}{query and f'?{query}'}"


def without_password(where: str) -> str:
    """A ledger's address as it may be printed or stored. A path stays as it is."""
    if not is_url(where):
        return where
    with suppress(BadInput):
        return parse(where).shown
    return "postgresql://…"
