"""A run as the commands print it: as a page of facts, as one line, and many together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ...engine import Run, Spend
from ...engine.records import lifecycle, rule_text, view_of
from ..wording import brief, clip, count, duration, loop_text, money, one_line, other_waits, safe, spent_text
from .errors import described
from .shipped import hook
from .terminal import table

_COLOURS = {"finished": "green", "running": "cyan", "failed": "red", "interrupted": "red"}
_FRONT_ROWS = 20
_CHILD_ROWS = 50
_QUESTIONS = 10
_DATA = 4000  # characters of a question's data


def colour_of(status: str | None) -> str:
    return _COLOURS.get(status or "", "yellow")


def status_of(run: Run) -> Text:
    return Text(run.status, colour_of(run.status))


def figures(run: Run) -> list[str]:
    """Those that it has."""
    best = run.best
    parts = (
        best and f"best {best.score:g}",
        run.stall and f"stall {run.stall}",
        spent_text(run.spent, run.unknown_costs) if run.spent or run.unknown_costs else "",
    )
    return [part for part in parts if part]


def end_of(run: Run) -> Text:
    """Its status, or if it has finished, its reason."""
    return Text(one_line(run.reason), _COLOURS["finished"]) if run.reason else status_of(run)


def run_line(run: Run) -> Text:
    measures = " · ".join([count(run.iterations, "iteration"), *figures(run)])
    return Text.assemble(one_line(run.id), "  ", end_of(run), "  ", measures)


def tally(runs: Sequence[Run]) -> list[RenderableType]:
    ends = Counter(one_line(run.reason or run.status) for run in runs)
    spent = sum((run.spent - run.inherited for run in runs), Spend())
    unknown = sum(run.unknown_costs for run in runs)
    line = f"{count(len(runs), 'run')}: {', '.join(f'{number:,} {end}' for end, number in ends.most_common())}."
    summary = hook(runs[0], "summary") if len({run.source for run in runs}) == 1 else None
    own = summary and summary(runs)
    return [line + (f" Spent {spent_text(spent, unknown)}." if spent or unknown else ""), *([own] if own else [])]


def run_view(
    run: Run, *more_facts: tuple[str, str], children: Iterable[tuple[int, Run]] = ()
) -> Iterator[RenderableType]:
    ending = f": {one_line(run.reason)}" if run.reason else ""
    yield Text.assemble(
        (one_line(run.id), "bold"), f" ({one_line(loop_text(run.loop, run.version))})  ", status_of(run), ending
    )
    yield sentence(run)
    yield ""
    yield grid([*_facts(run), *more_facts])
    if tree := list(islice(children, _CHILD_ROWS + 1)):
        rows = (
            [Text("  " * (depth - 1) + one_line(each.id)), each.loop, end_of(each), money(each.paid)]
            for depth, each in tree[:_CHILD_ROWS]
        )
        yield from ("", Text("Children", "bold"), table(["id", "loop", "status", "spent"], rows, right=["spent"]))
        yield from ["and more, whose ids --json gives"] * (len(tree) > _CHILD_ROWS)
    view = hook(run, "run_view")
    if own := view and view(run):
        # Part by part, so that a command among them stays on one line and can be copied.
        yield from ("", *(own.renderables if isinstance(own, Group) else [own]))
        return
    if front := run.pareto.front:
        names = list(run.pareto.directions)
        rows = (
            [point.iteration, "" if point.candidate is None else brief(point.candidate, 60)]
            + ["unknown" if value is None else f"{value:g}" for value in point.objectives.values()]
            for point in front[:_FRONT_ROWS]
        )
        yield from ("", Text(f"Pareto front ({count(len(front), 'point')})", "bold"))
        yield table(["iteration", "candidate", *names], rows, right=["iteration", *names])
        if len(front) > _FRONT_ROWS:
            yield f"and {len(front) - _FRONT_ROWS:,} more, which --json gives"
    if run.state:
        yield from ("", Text("State", "bold"), grid((name, brief(value, 200)) for name, value in run.state.items()))


def position(run: Run) -> str:
    return f"phase {run.phase!r}, iteration {run.iterations + 1}"


def failure(run: Run) -> str:
    """Where it failed and why. A refusal names that place itself, and once is enough."""
    place = f"phase {run.phase!r} of run {run.id!r}, iteration {run.iterations + 1}"
    why = described(run.error) if run.error else ""
    return f"failed in {position(run)}: " + why.replace(f"{place}: ", "").replace(f" (in {place})", "")


def sentence(run: Run) -> str:
    place = position(run)
    if run.explanation:
        return one_line(run.explanation)
    if run.error:
        return f"It {failure(run)}"
    if run.status in lifecycle.WAITS or (run.question and run.status == "running"):
        lines = [
            f"on question {one_line(each.id)}{_asked_by(run, each)}:\n{question_text(each)}"
            for each in run.questions[:_QUESTIONS]
        ]
        lines += [f"on {count(len(run.questions) - _QUESTIONS, 'more question')}"] * (len(run.questions) > _QUESTIONS)
        lines += [one_line(each) for each in other_waits(view_of(run))][:_QUESTIONS]
        return f"It is {run.status} in {place}, " + "\nand ".join(lines)
    return f"Its process died in {place}." if run.status == "interrupted" else f"It is {run.status} at {place}."


def question_text(question: Any) -> str:
    """With its data, such as the arguments of a tool that waits for approval."""
    return question.text if question.data is None else f"{question.text}\n{clip(brief(question.data, None), _DATA)}"


def _asked_by(run: Run, question: Any) -> str:
    child = f" of its child {question.run_id!r}" if question.run_id != run.id else ""
    return one_line(child) + (f", until {_local(question.expires)}" if question.expires else "")


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    yield "Iterations", f"{run.iterations:,}"
    if best := run.best:
        candidate = "" if best.candidate is None else f": {brief(best.candidate, 100)}"
        yield "Best", f"{best.score:g} in iteration {best.iteration}{candidate}"
    if run.stall:
        yield "Stall", f"{count(run.stall, 'iteration')} without progress"
    yield "Spent", spent_text(run.spent, run.unknown_costs)
    if run.unused:
        yield "Unused", f"{money(run.unused)} of that was for results that changed code no longer asked for"
    if run.inherited:
        yield "Inherited", f"{money(run.inherited)} of that; its own is {money(run.spent - run.inherited)}"
    yield "Time", f"{duration(run.seconds * 1e6)} of work; began {_local(run.started)}"
    if run.wake_at:
        yield "Wakes", _local(run.wake_at)
    if unread := run.unread:
        yield "Unread", count(unread, "message")
    if run.caller:
        yield "Child of", one_line(run.caller)
    yield "Limits", ", ".join(map(rule_text, run.stop)) or "none"
    if parent := run.parent:
        yield "Fork of", f"{one_line(parent.run_id)} at event {parent.seq}"
    if sources := view_of(run).sources:
        yield "Served from", f"the record of {one_line(sources[-1].run_id)}"
    if replaced := run.replaced:
        yield "Replaced", one_line(f"{count(len(replaced), 'result')}, at event {', '.join(map(str, replaced))}", 300)
    if run.tags:
        yield "Tags", one_line(", ".join(f"{key}={value}" for key, value in run.tags.items()))
    yield "Events", f"{run.seq:,}"
    yield "Head", run.head


def grid(rows: Iterable[tuple[str, str]]) -> Table:
    made = Table.grid(padding=(0, 2))
    made.add_column(style="dim", overflow="fold")
    made.add_column(overflow="fold")
    for name, value in rows:
        made.add_row(Text(one_line(name)), Text(safe(value)))
    return made


def verdict(run_id: str, ok: bool, detail: str) -> Text:
    """A check's result for one run."""
    return Text.assemble(("ok    ", "green") if ok else ("FAILED", "red"), "  ", one_line(f"{run_id}  {detail}"))
