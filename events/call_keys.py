"""How calls are named on record.

A call's key is `DIGEST.COUNT`. One that a called function makes is `within` an attempt at that outer call, written
`KEY#FAILURES`, and its own key is `DIGEST.in-ATTEMPT.COUNT`, with a digest of that attempt.
"""


def digest_in(key: str) -> str:
    return key.partition(".")[0]


def count_in(key: str) -> str:
    return key.rpartition(".")[2]


def attempt_at(key: str, failures: int) -> str:
    return f"{key}#{failures}"


def outer_key(within: str) -> str:
    """Empty for a call that the phase itself makes."""
    return within.partition("#")[0]


def failures_before(within: str) -> int:
    return int(within.partition("#")[2] or 0)
