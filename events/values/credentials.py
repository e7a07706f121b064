"""Tells credentials from ordinary data, by where a value stands and by how it looks."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal
from urllib.parse import unquote

_SURE = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization|(^|_)(pwd|pass|cookie|bearer|apikey)"
    r"|(api|access|secret|private|signing|encryption|master|license|subscription|account|admin|app)_key"
    r"|(access|auth|api|refresh|bearer|session|security|bot|id)_token)(_?\d+)?$"
)
_LIKELY = re.compile(r"(token|(^|_)auth)(_?\d+)?$")
_POSSIBLE = re.compile(r"(key|token|secret|password|passwd|passphrase|credential)s?($|[_\d])")
_NOT_A_CREDENTIAL = re.compile(
    r"_(path|file|dir)$|^(old)?pwd$|(page|next|continuation|cursor|sync|start|end)_token$"
    r"|(first|second|third|last|next|final|previous|forward|backward|draft|review)_pass$"
)
_ALSO_A_WORD = re.compile(r"(pass|cookie|secret)[_\d]*$", re.I)  # under which prose is no credential
_ISSUED = re.compile(
    r"(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|gsk|xai|pplx)[-_][\w-]{12,}|(AKIA|AIza|eyJ)\S{16,}"
)
_PLACE = re.compile(r"\w+://[^/]*(/[a-z0-9_./-]*)?$|\.?/[\w./-]*\.\w+$|~/")  # a URL or a path
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|[-. ]")  # of a name
_BETWEEN_PARTS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z][a-z])")  # of a value
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{5}", re.I)

# Places in a text where a credential stands. Each has it as its last group.
IN_TEXT = re.compile(
    r"""://[^\s:/@]*:(?P<password>[^\s/]+)@
    | \bauthorization["']?[ ]?[:=][ ]?["']?(?:bearer|basic|token)[ ](?P<authorization>[\w.~+/=-]+)
    | \bbearer[ ](?P<bearer>(?=[\w.~+/=-]*\d)[\w.~+/=-]{12,})
    | \b(?:x-api-key|api-key):[ ]?(?P<header>[\w.~+/=-]{8,})
    | (?:[?&;]|\b(?:host|user|dbname)=\S+[ ])
      (?:password|pwd|api_?key|access_token|client_secret)=(?P<parameter>[^\s&;"']+)""",
    re.I | re.X,
)
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.I)


@lru_cache(maxsize=4096)
def certainty(name: str) -> Literal["sure", "likely", "possible"] | None:
    """How strongly a parameter's, header's or variable's name says that its value is a credential."""
    words = _BETWEEN_WORDS.sub("_", name[-100:]).lower()
    if _NOT_A_CREDENTIAL.search(words):
        return None
    if _SURE.search(words):
        return "sure"
    return "likely" if _LIKELY.search(words) else "possible" if _POSSIBLE.search(words) else None


def is_plain_word(value: str) -> bool:
    """Such as `postgres` or `1234`: it would be found in ordinary text, so it cannot be searched for."""
    return len(value) < 6 or (value.isdigit() and len(value) < 10) or _is_word(value)


def _is_word(text: str) -> bool:
    return len(text) <= 13 and bool(_WORD.fullmatch(text)) and not _UNPRONOUNCEABLE.search(text)


def _looks_random(value: str) -> bool:
    """Unlike `customer_region`, `orders/2024/v2.csv` or `maxRetries`."""
    parts = _BETWEEN_PARTS.split(value)
    ordinary = all(len(part) < 5 or _is_word(re.sub(r"\d{1,2}$", "", part)) for part in parts)
    ordinary = ordinary and len(value) > 3 * len(parts) and "secret" not in map(str.lower, parts)
    return len(value) >= 12 and (not ordinary or bool(_ISSUED.match(value)))


def looks_generated(value: str) -> bool:
    return _looks_random(value) or (not is_plain_word(value) and any(map(str.isdigit, value)))


def credential_in(name: str, value: str) -> str | None:
    """The credential, if an argument or a header of this name holds one. `Bearer` is no part of it."""
    level = certainty(name)
    if level is None or (level == "possible" and not _ISSUED.fullmatch(value.strip())):
        return None
    credential = _SCHEME.sub("", value.strip())
    if " " in credential and "=" not in credential and _ALSO_A_WORD.search(name[-100:]):
        return None
    return credential if credential and (level == "sure" or _looks_random(credential)) else None


def credentials_within(text: str) -> Iterator[tuple[str, str]]:
    """Those in URLs, headers and connection strings, each with a name for it."""
    if may_hold_one(text):
        for found in IN_TEXT.finditer(text):
            yield str(found.lastgroup), found[str(found.lastgroup)]


def may_hold_one(text: str) -> bool:
    return ":" in text or "=" in text or "earer " in text


def in_environment(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each credential, with the name of its variable."""
    for name, value in sorted(variables.items()):
        level, value = certainty(name), value.strip()
        if level and not _PLACE.match(value) and (level != "possible" or _looks_random(value)):
            yield name, value
        for _, credential in credentials_within(value):
            yield from ((name, spelling) for spelling in {credential, unquote(credential)})
