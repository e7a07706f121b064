"""Read numbers from what a command printed.

A metric is a line `name: value`, `name=value` or `METRIC name=value`; one line may hold several pairs. The last value
of a name counts, and a METRIC line wins over the other forms. A value that is not a plain finite number is never
guessed at: "12 ms", "93%" and "1,234" would each compare wrongly with the next run's "1.1 s", "0.95" or "987".
"""

import math
import re

from .shell import GAP, uncoloured

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NUMERIC = re.compile(r"[-+−$]?(?:\.?\d|(?:nan|inf|infinity)$)", re.IGNORECASE)
_NAME = r"[^\W\d][\w./@^-]*"
_PAIR = re.compile(rf"({_NAME})\s*[:=]\s*([^\s:=]*[^\s:=,;])(?:[,;]?\s+|[,;]?$)")
_SINGLE = re.compile(rf"({_NAME}(?: [\w./@^()-]+)*)\s*[:=]\s*(.*)")
_LONGEST_LINE = 2_000
_FORMS = "a number alone on its last line, or a line `name: value`, `name=value` or `METRIC name=value`"

BARE = ""
"""The name of a number that stands alone on the last line."""


class MetricError(ValueError):
    """The output lacks the number asked for. The message is worded to follow "the command"."""


def read_metrics(output: str) -> dict[str, float]:
    """Every named metric that has a usable value."""
    plain, marked = _values(output)
    values = (plain | marked).items()
    return {name: number for name, value in values if name != BARE and (number := _number(value)) is not None}


def score_name(output: str) -> str:
    """The score when none was named: the only METRIC line, else a bare number, `score`, or the only metric."""
    plain, marked = _values(output)
    names = list(marked) or [name for name, value in plain.items() if _NUMERIC.match(value)]
    names = [name for name in names if name not in ("spent_usd", "spent_tokens")]
    if BARE in plain and not (marked and names):
        return BARE
    if "score" in names:
        return "score"
    if len(names) > 1:
        raise MetricError(f"printed several metrics ({_listed(names)}): name the score with --metric")
    if not names:
        raise MetricError(f"printed {'no metric' if output.strip() else 'nothing'}: it must print {_FORMS}")
    return names[0]


def read_score(output: str, name: str | None = None) -> float:
    """The value of the metric `name`, by default the one that `score_name` picks."""
    name = score_name(output) if name is None else name
    plain, marked = _values(output)
    values = plain | marked
    if name not in values:
        wanted = "no number alone on its last line" if name == BARE else f"no metric {name!r}"
        found = list(read_metrics(output))
        if not output.strip():
            raise MetricError("printed nothing")
        raise MetricError(f"printed {wanted}" + (f", only {_listed(found)}" if found else ""))
    if (number := _number(values[name])) is None:
        raise MetricError(
            f"printed {values[name][:60]!r} for {name or 'the score'}: "
            "it must be a finite number such as 1234.5, with no unit and no comma"
        )
    return number


def read_spend(output: str) -> tuple[float | None, int | None]:
    """The dollars and tokens reported as the metrics `spent_usd` and `spent_tokens`; None for one not reported."""
    plain, marked = _values(output)
    usd, tokens = (
        read_score(output, name) if name in plain | marked else None for name in ("spent_usd", "spent_tokens")
    )
    if usd is not None and usd < 0:
        raise MetricError(f"printed {usd:g} for spent_usd: it cannot be negative")
    if tokens is not None and (tokens < 0 or not tokens.is_integer()):
        raise MetricError(f"printed {tokens:g} for spent_tokens: it must be a whole number, 0 or more")
    return usd, None if tokens is None else int(tokens)


def _values(output: str) -> tuple[dict[str, str], dict[str, str]]:
    """The text of each value by name: from ordinary lines, and from METRIC lines."""
    plain: dict[str, str] = {}
    marked: dict[str, str] = {}
    if GAP in output:  # the lines on either side of it may have lost digits
        output = output.partition(GAP)[0].rpartition("\n")[0] + "\n" + output.rpartition(GAP)[2].partition("\n")[2]
    lines = [line for line in map(str.strip, uncoloured(output).splitlines()) if line]
    for line in lines:
        if len(line) <= _LONGEST_LINE:
            pairs = re.sub(r"^METRIC\s+", "", line)
            (plain if pairs == line else marked).update(_pairs(pairs))
    if lines and _NUMERIC.match(lines[-1]) and len(lines[-1].split()) == 1:
        plain[BARE] = lines[-1]
    return plain, marked


def _pairs(line: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    position = 0
    while pair := _PAIR.match(line, position):
        pairs[pair[1]], position = pair[2], pair.end()
    if position == len(line):
        return pairs
    single = _SINGLE.fullmatch(line)
    return {single[1]: single[2]} if single else {}


def _number(value: str) -> float | None:
    return float(value) if _NUMBER.fullmatch(value) and math.isfinite(float(value)) else None


def _listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
