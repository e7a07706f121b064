"""Tells a database's URL from a path, and keeps its password out of messages and out of the log."""

import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from ..errors import BadInput

# Whatever was meant for a server, right or wrong, must not become the name of a file: it may hold a password.
_FOR_A_SERVER = re.compile(r"\s*([a-z][\w+:-]*://|postgres(ql)?:|(\w+=\S+ +)+(host|dbname|user|password)=)", re.I)
# As libpq splits a URL, but only where an unescaped character cannot have pushed part of a password elsewhere.
_URL = re.compile(
    r"""(?P<scheme>postgres(ql)?://)
    (?:(?P<user>[^:@/?]*) (?::(?P<password>(?![^@]*\?[^@]*password=)[^@/]*))? @)? (?![^/]*@)
    (?P<place>(?:(?:\[[^]@/]*\]|[^:@/?,\[]*)(?::\d*)?(?:,|(?=[/?]|$)))*? (?:/[^@?]*)?)
    (?:\?(?P<query>.*))?""",
    re.VERBOSE,
)
_SECRET_PARAMETER = re.compile(r"pass(?!file)|pwd|secret|_key$", re.I)

FORM = (
    "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? & % or space in the password "
    "percent-encoded (@ is %40), or leave the password out and set PGPASSWORD."
)


class Url(NamedTuple):
    whole: str
    shown: str
    passwords: list[tuple[str, str]]  # each as it is written, with the text around it in the URL as a template

    def __repr__(self) -> str:
        return self.shown


def is_url(where: str) -> bool:
    return bool(_FOR_A_SERVER.match(where))


def parse(where: str) -> Url:
    """No refusal repeats the URL, since nobody can say which part of a malformed one is the password."""
    parts = _URL.fullmatch(where.strip())
    pairs = [pair.partition("=") for pair in ((parts and parts["query"]) or "").split("&") if pair]
    if not parts or "\0" in where or not all(equals and "@" not in name for name, equals, _ in pairs):
        raise BadInput(f"the ledger's address is neither a file's path nor a PostgreSQL URL. {FORM}")
    passwords = [(parts["password"], ":{}@")] if parts["password"] else []
    public: list[str] = []
    for name, _, value in pairs:
        if not _SECRET_PARAMETER.search(unquote(name)):
            public.append(f"{name}={value}")
        elif value:
            passwords.append((value, "password={}"))
    user, query = f"{parts['user']}@" if parts["user"] else "", "?" * bool(public) + "&".join(public)
    return Url(parts[0], parts["scheme"] + user + parts["place"] + query, passwords)


def without_password(where: str) -> str:
    """A ledger's address as it may be printed or stored. A path stays as it is."""
    if not is_url(where):
        return where
    with suppress(BadInput):
        return parse(where).shown
    return "postgresql://…"
