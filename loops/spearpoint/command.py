"""A system behind a shell command: the question goes in as JSON, and the answer comes out as metric lines or JSON."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...engine import BadInput
from ..metrics import MetricError, read_metrics, read_score, read_spend
from ..settings import checked
from ..shell import Finished, clip, run_command, uncoloured
from .attempt import Attempt, CannotRun
from .candidates import Candidate, spell
from .components import LONGEST_TEXT, Failure

_METRICS = [name for name in Attempt.model_fields if name not in ("error", "output", "feedback")]
_VERDICT = re.compile(r"\bpassed\s*[:=]\s*(?:(true|yes|1)|false|no|0)(?=[\s,;]|$)", re.IGNORECASE)
_LONGEST_VARIABLE = 30_000  # characters. A longer option is on standard input alone
_BATCH_OUTPUT = 32_000_000


@dataclass(frozen=True)
class Command:
    """Plain data, so that it can be sent to a worker."""

    command: str
    folder: str
    timeout: float | None

    def attempt(self, candidate: Candidate, task: Any, seed: int) -> Attempt:
        done = self._run(candidate, seed, {"task": task})
        if done.timed_out or done.status not in (0, 1):
            return _failure(done, done.problem)
        try:
            values = _printed(done.stdout)
            # Status 1 is how a test says no, but also how most programs crash: only a crash has no verdict.
            if done.status and not _has_verdict(values) and done.stderr.strip():
                return _failure(done, done.problem)
            verdict = {} if "score" in values and not done.status else {"passed": not done.status}
            return checked(Attempt, verdict | {"seconds": done.seconds} | values)
        except MetricError as error:
            return _failure(done, str(error))
        except BadInput as error:
            return _failure(done, f"printed a bad value: {error}")

    def attempt_batch(self, candidate: Candidate, tasks: list[Any], seed: int) -> list[Attempt]:
        done = self._run(candidate, seed, {"tasks": tasks}, keep=_BATCH_OUTPUT)
        problem = done.problem
        lines = _objects(uncoloured(done.stdout))
        if not problem and len(lines) != len(tasks):
            problem = f"printed {len(lines)} lines of JSON for {len(tasks)} tasks"
        if not problem:
            try:
                shared = {"seconds": done.seconds / len(tasks)}
                return [checked(Attempt, shared | _attempt_fields(line)) for line in lines]
            except MetricError as error:
                problem = str(error)
            except BadInput as error:
                problem = f"printed a bad value: {error}"
        raise RuntimeError(_failure(done, problem).error)

    def rewrite(self, text: str, failures: list[Failure]) -> str:
        """It reads `{"text": ..., "failures": [...]}`, and prints the new text."""
        asked = json.dumps({"text": text, "failures": [each.model_dump(mode="json") for each in failures]}) + "\n"
        done = run_command(self.command, cwd=self.folder, stdin=asked, timeout=self.timeout, keep=8 * LONGEST_TEXT)
        if done.problem or not done.stdout.strip():
            raise RuntimeError(_failure(done, done.problem or "printed no text").error)
        return done.stdout.removesuffix("\n")

    def _run(self, candidate: Candidate, seed: int, asked: dict[str, Any], keep: int = 16_384) -> Finished:
        options = {f"LOOPLEDGER_OPTION_{re.sub(r'[^A-Z0-9]', '_', n.upper())}": spell(o) for n, o in candidate.items()}
        options = {name: text for name, text in options.items() if len(text) <= _LONGEST_VARIABLE and "\0" not in text}
        done = run_command(
            self.command,
            cwd=self.folder,
            stdin=json.dumps({"candidate": candidate, **asked, "seed": seed}) + "\n",
            env=options | {"LOOPLEDGER_SEED": str(seed)},
            timeout=self.timeout,
            keep=keep,
        )
        if done.status in (126, 127):  # the shell found no such program, or may not run it
            raise CannotRun(_failure(done, done.problem).error)
        return done


def _objects(output: str) -> list[dict[str, Any]]:
    """The JSON objects that begin a line, whether they take one line or several."""
    found: list[dict[str, Any]] = []
    at = 0
    for start in re.finditer(r"(?m)^[ \t]*(?=\{\s*[\"}])", output):
        with suppress(ValueError, RecursionError):
            if start.end() >= at:
                fields, at = json.JSONDecoder().raw_decode(output, start.end())
                found.append(fields)
    return found


def _has_verdict(fields: dict[str, Any]) -> bool:
    return "passed" in fields or "score" in fields


def _attempt_fields(fields: dict[str, Any]) -> dict[str, Any]:
    if not _has_verdict(fields):
        raise MetricError(f'printed JSON without "passed": {json.dumps(fields)[:80]}')
    return {name: value for name, value in fields.items() if name in Attempt.model_fields}


def _printed(output: str) -> dict[str, Any]:
    """The fields of an attempt, from the last JSON object that has a verdict, or else from metric lines."""
    objects, last = _objects(uncoloured(output)), output.strip().rpartition("\n")[2]
    if verdicts := [fields for fields in objects if _has_verdict(fields)]:
        return _attempt_fields(verdicts[-1])
    if objects and last.endswith("}"):
        raise MetricError(f'printed JSON without "passed": {json.dumps(objects[-1])[:80]}')
    if last.startswith("{") or re.search(r"""["']passed["']\s*:""", output):
        raise MetricError(f"printed a line that is not JSON: {last[:80]}")
    output = _VERDICT.sub(lambda found: f"passed={int(bool(found[1]))}", output)
    named = [name for name in _METRICS if re.search(rf"(?m)^\s*(?:METRIC\s+)?{name}\s*[:=]", output)]
    named += ["passed"] * ("passed=" in output)  # a verdict that cannot be read must not count as a pass
    values = {name: value for name, value in read_metrics(output).items() if name in _METRICS}
    usd, tokens = read_spend(output)
    spent = {name: value for name, value in (("usd", usd), ("tokens", tokens)) if value is not None}
    return spent | values | {name: read_score(output, name) for name in named}


def _failure(done: Finished, problem: str | None) -> Attempt:
    metrics = read_metrics(done.stdout)
    usd = metrics.get("usd", metrics.get("spent_usd"))
    with suppress(MetricError):
        usd = _printed(done.stdout).get("usd")
    usd = usd if isinstance(usd, int | float) and 0 <= usd < math.inf else None
    said = done.stderr.strip().rpartition("\n")[2]
    return Attempt(passed=False, usd=usd, error=f"the command {problem}" + (f": {clip(said, 300)}" if said else ""))
