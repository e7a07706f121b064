"""Shell commands as the loop's functions. Drafts and feedback reach them as files and on standard input."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...engine import Spend, effect
from ..costs import reported
from ..metrics import BARE, MetricError, read_score, read_spend
from ..shell import KEEP, Finished, clip, run_check, run_command, uncoloured
from .state import Feedback

LONGEST_DRAFT = 2_000_000  # characters

_NAMED = re.compile(r"^[ \t]*(?:METRIC +)?(confidence|score) *[:=].*\n?", re.MULTILINE | re.IGNORECASE)


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Shell:
    """What every command of a run shares."""

    task: str
    folder: str
    timeout: float
    reserve: Spend | None

    def writer(self, role: str, command: str) -> Callable[..., str]:
        """`generate` or `refine`: the command's standard output is the draft."""

        def write(given: str, feedback: Feedback | None = None) -> Finished:
            if feedback is None:
                return self._run(command, given, {"task.txt": given}, LONGEST_DRAFT)
            files = {
                "draft.txt": given,
                "feedback.txt": feedback.text + "\n",
                "history.jsonl": "".join(f"{attempt.model_dump_json()}\n" for attempt in feedback.history),
                "lessons.jsonl": "".join(f"{lesson.model_dump_json()}\n" for lesson in feedback.lessons),
                "instructions.txt": feedback.instructions and feedback.instructions + "\n",
            }
            return self._run(command, given, files, LONGEST_DRAFT, feedback)

        def read(done: Finished) -> str:
            if done.problem or done.cut or not done.stdout.strip():
                problem = f"printed more than {LONGEST_DRAFT:,} characters" if done.cut else "printed no draft"
                raise _failure(role, done.problem or problem, done.stderr)
            return done.stdout

        return self._effect(role, write).then(read)

    def validator(self, name: str, command: str) -> Callable[..., Any]:
        """The command prints a confidence; whatever else it prints is the feedback."""

        def read(done: Finished) -> Any:
            if done.problem:
                raise _failure(name, done.problem, done.stderr or done.stdout)
            try:
                return read_output(done.stdout)
            except MetricError as error:
                raise _failure(name, str(error), done.stderr) from None

        return self._judging(name, command).then(read)

    def check(self, name: str, command: str) -> Callable[..., Any]:
        """The command's exit status is the verdict, as a linter's or a test runner's is."""

        def read(done: Finished) -> dict[str, Any]:
            if done.timed_out or not 0 <= done.status < 126:  # from 126: not found, not runnable or killed
                raise _failure(name, done.problem or "", done.stderr)
            said = uncoloured(done.stdout + done.stderr).strip() or f"the check {done.problem}"
            return {"passed": not done.status, "feedback": said if done.status else ""}

        return self._judging(name, command, run_check).then(read)

    def _judging(self, name: str, command: str, run: Callable[..., Finished] = run_command) -> Any:
        def judge(draft: str) -> Finished:
            return self._run(command, draft, {"draft.txt": draft}, KEEP, run=run)

        return self._effect(name, judge)

    def _run(
        self,
        command: str,
        stdin: str,
        files: dict[str, str],
        keep: int,
        feedback: Feedback | None = None,
        run: Callable[..., Finished] = run_command,
    ) -> Finished:
        told = (
            {"STAGE": feedback.stage, "CONFIDENCE": feedback.confidence, "VARIANT": feedback.variant}
            if feedback
            else {}
        )
        env = {f"LOOPLEDGER_{name}": str(value) for name, value in told.items()}
        files = {"task.txt": self.task, **files}
        return run(command, cwd=self.folder, stdin=stdin, files=files, env=env, timeout=self.timeout, keep=keep)

    def _effect(self, name: str, fn: Callable[..., Finished]) -> Any:
        return effect(fn, name=f"command:{name}", reserve=self.reserve, cost=self._cost)

    def _cost(self, done: Finished) -> Spend | None:
        return reported(*read_spend(done.stderr), self.reserve)


def read_output(output: str) -> Any:
    """A validator's result from its output: a JSON object, a line `confidence: N` or `score: N`, or a number last.

    No other metric is taken for the confidence: clamping would turn `errors: 3` into full marks.
    """
    output = uncoloured(output).replace("\r\n", "\n").strip()
    before, _, last = output.rpartition("\n")
    for text, advice in ((output, ""), (last, before)):
        with suppress(ValueError):
            if text.startswith("{"):
                return {"message": advice, **json.loads(text)}
    names = {name.lower() for name in _NAMED.findall(output)}
    if names:
        confidence = read_score(
            output.lower().replace("metric ", "METRIC "), "confidence" if "confidence" in names else "score"
        )
        return {"confidence": confidence, "feedback": _NAMED.sub("", output)}
    try:
        return {"confidence": read_score(last, BARE), "feedback": before}
    except MetricError:
        printed = f"ended with {last[:100]!r}" if output else "printed nothing"
        raise MetricError(f"{printed}: it must print a number such as 0.8 last, or a line `confidence: 0.8`") from None


def _failure(name: str, problem: str, output: str) -> CommandFailed:
    return CommandFailed(
        f"the {name} command {problem}" + (f"\n{clip(output.strip(), 4000)}" if output.strip() else "")
    )
