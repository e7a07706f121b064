"""`loopledger bank`: what the runs have learnt, and where each lesson came from."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal

import typer
from rich.console import RenderableType
from rich.text import Text

from ....adapters.embeddings import local
from ....engine import BadInput, Bank, Ledger, LedgerError
from ....engine.records import count_embedded
from ....projections import Memory
from ...wording import count, one_line, safe
from ..errors import described
from ..hints import shell_line
from ..loop_loader import LoopLoader
from ..options import DEFAULT_DB, Db, Json, reading
from ..terminal import emit, note, say, table

_OUTCOMES = {True: "success", False: "failure", None: ""}


def command(
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORDS]...", help="Words to search for.")] = None,
    show: Annotated[
        str | None, typer.Option(metavar="RUN:N", help="One memory in full, with the experiences that it cites.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="A run's trajectory: its memories in order.")] = None,
    rates: Annotated[bool, typer.Option("--rates", help="Each strategy's success rate.")] = False,
    kind: Annotated[
        Literal["experience", "lesson"] | None, typer.Option(help="Only lessons, or only experiences.")
    ] = None,
    bank: Annotated[str, typer.Option(metavar="NAME", help="The bank to list or search.")] = "default",
    embed: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Search by meaning too: a model's name or folder, or a loop's file.py."),
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="The most to list or find.")] = 20,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List or search what runs have learnt, or show where a lesson came from.

    With no arguments it lists the lessons, or if there are none, the newest experiences.
    """
    if sum([bool(words), show is not None, run is not None, rates]) > 1:
        raise BadInput("give only one of WORDS, --show, --run and --rates.")
    if embed is not None and not words:
        raise BadInput("--embed needs WORDS to search for.")
    with reading(db) as ledger:
        if show is not None:
            return _show(ledger, show, as_json)
        store = ledger.bank(bank if run is None else ledger.get(run).bank)
        if rates:
            return _rates(store, as_json)
        if run is not None:
            found = [memory for memory in store.trajectory(run) if kind in (None, memory.kind)]
        elif words:
            found = _search(ledger, bank, " ".join(words), limit, kind, embed)
        elif kind != "experience" and (lessons := _merged(store.list(kind="lesson"))[:limit]):
            return _lessons(lessons, db, as_json)
        else:
            found = store.list(kind=kind, limit=limit)
    if as_json:
        for memory in found:
            emit(_object(memory))
    elif found:
        say(_table(found))
    elif words:
        note(f"Nothing in the bank {bank!r} matches.")
    else:
        note(f"The {f'bank {bank!r}' if run is None else f'run {run!r}'} has no {f'{kind}s' if kind else 'memories'}.")
    return None


def _search(ledger: Ledger, name: str, query: str, limit: int, kind: Any, model: str | None) -> list[Memory]:
    embed = None if model is None else _embedding(model)
    bank = ledger.bank(name, embed=embed)
    try:
        found = bank.recall(query, limit, kind=kind)
        embedded = count_embedded(bank)
    except LedgerError:
        raise
    except Exception as error:
        raise BadInput(f"{model} could not embed the words: {described(error)}") from None
    if model is None and embedded:
        note("This search is by words alone. To use the bank's vectors too, add --embed with the model that made them.")
    elif model is not None and not embedded:
        note(f"No memory in the bank {name!r} has a vector of {model}, so this search is by words alone.")
    return found


def _embedding(model: str) -> Callable[..., Any]:
    if not re.search(r"\.py$|:\w+$", model) or os.path.isdir(model):
        return local(model)
    if embed := LoopLoader().named(model).embed:
        return embed
    raise BadInput(f"the loop in {model} has no embed=.")


def _name(memory: Memory) -> str:
    return f"{memory.run_id}:{memory.number}"


def _object(memory: Memory) -> dict[str, Any]:
    return {"id": _name(memory)} | memory.model_dump()


def _table(memories: Iterable[Memory]) -> RenderableType:
    rows = (
        [_name(m), "lesson" if m.kind == "lesson" else _OUTCOMES[m.success], m.strategy, one_line(_headed(m), 300)]
        for m in memories
    )
    return table(["memory", "outcome", "strategy", "text"], rows)


def _headed(memory: Memory) -> str:
    return f"{memory.title}: {memory.text}" if memory.title else memory.text


def _description(memory: Memory) -> str:
    data: Any = memory.data
    return str(data.get("description", "")) if hasattr(data, "get") else ""


def _merged(lessons: Iterable[Memory]) -> list[list[Memory]]:
    """Lessons of one title are one lesson. Those that the most runs have taught come first."""
    titled: dict[str, list[Memory]] = {}
    for lesson in lessons:
        titled.setdefault(lesson.title or lesson.text, []).append(lesson)
    return sorted(titled.values(), key=_runs, reverse=True)


def _runs(lessons: list[Memory]) -> int:
    return len({lesson.run_id for lesson in lessons})


def _lessons(merged: list[list[Memory]], db: str, as_json: bool) -> None:
    if as_json:
        for alike in merged:
            emit(_object(alike[0]) | {"runs": _runs(alike)})
        return
    rows = (
        [one_line(alike[0].title or alike[0].text, 80), f"{_runs(alike):,}", f"{cited:,}", _name(alike[0])]
        for alike in merged
        for cited in [sum(len(lesson.evidence) for lesson in alike)]
    )
    say(table(["lesson", "runs", "evidence", "latest"], rows, right=["runs", "evidence"]))
    note("", f"To see where one came from: {shell_line('bank', '--show', _name(merged[0][0]), db=db)}")


def _rates(bank: Bank, as_json: bool) -> None:
    rates = sorted(bank.success_rates().items(), key=lambda entry: (-entry[1].rate, entry[0]))
    if as_json:
        for name, tally in rates:
            emit({"strategy": name, "tried": tally.tried, "succeeded": tally.succeeded, "rate": tally.rate})
    elif rates:
        headings = ["strategy", "tried", "succeeded", "rate"]
        rows = ([name, f"{tally.tried:,}", f"{tally.succeeded:,}", f"{tally.rate:.0%}"] for name, tally in rates)
        say(table(headings, rows, right=headings[1:]))
    else:
        note(f"No experience in the bank {bank.name!r} has a strategy and an outcome.")


def _show(ledger: Ledger, name: str, as_json: bool) -> None:
    run_id, _, number = name.rpartition(":")
    if not run_id or not number.isdecimal() or len(number) > 18:
        raise BadInput(f"--show takes a run's id and a memory's number, such as first:12, not {name!r}.")
    bank = ledger.bank(ledger.get(run_id).bank)
    memory = next((memory for memory in bank.trajectory(run_id) if memory.number == int(number)), None)
    if memory is None:
        raise BadInput(f"run {run_id!r} has no memory {number}. `loopledger bank --run` lists those it has.")
    evidence = bank.evidence(memory)
    if as_json:
        emit(_object(memory) | {"cites": [_object(cited) for cited in evidence]})
    else:
        say(*_page(memory, evidence))


def _page(memory: Memory, evidence: list[Memory]) -> Iterator[RenderableType]:
    yield Text(one_line(memory.title or _name(memory)), "bold")
    yield from filter(None, [safe(_description(memory)), safe(memory.text)])
    facts = [memory.strategy, _OUTCOMES[memory.success], f"importance {memory.importance:g}"]
    facts += [f"{name} {value:g}" for name, value in memory.features.items()]
    yield ""
    yield one_line(
        f"{memory.kind.capitalize()} of run {memory.run_id}, event {memory.seq}: {', '.join(filter(None, facts))}"
    )
    if evidence:
        yield from ("", Text(f"It cites {count(len(evidence), 'experience')}", "bold"), _table(evidence))
