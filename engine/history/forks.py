"""Starts a new run that shares another's past."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ...events.errors import BadInput, near
from ...events.models import Forked, Parent, Rerun, Rule
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.tree import Tree, decode, encode_at
from ...events.values.untagged import jsonable
from ...projections import LoopState
from ...projections.recorded_calls import RecordedCall, Turn
from ..calls.reruns import FAILED, Source, Survey, tip
from ..execution.revision import new_overrides
from ..execution.schema_check import check_against
from ..execution.start import check_count, checked_seed, checked_tags, new_uid
from ..journal import Journal, holding
from .reader import Reader
from .state_edits import as_meant, changed_fields, changed_parts


@dataclass(frozen=True)
class Fork:
    """What the caller asked for."""

    at: int | None = None
    before: str | None = None
    iteration: int | None = None
    redo: str | int | Iterable[str | int] | None = None
    results: Mapping[int, Any] | None = None
    stop: Sequence[Rule] = ()
    state: Mapping[str, Any] | None = None
    seed: int | None = None
    tags: Mapping[str, str] | None = None


def fork(reader: Reader, run_id: str, new_id: str, asked: Fork) -> None:
    if asked.at is not None and asked.before is not None:
        raise BadInput("a fork parts either at an event or before a phase, not both.")
    if asked.iteration is not None and asked.before is None:
        raise BadInput("an iteration says which turn of a phase to part before, so name the phase too.")
    check_count("iteration", asked.iteration)
    if not isinstance(cast(object, asked.state), Mapping | None):
        raise BadInput(f"state= maps a field or a dotted path to its new value, not {asked.state!r:.80}")
    view = terms = reader.load(run_id, asked.at)
    rerun = None
    if asked.before is not None or asked.redo is not None or asked.results:
        terms = view if asked.at is None else reader.load(run_id)  # it has the limits and tags that the run has now
        at, rerun = _planned(reader, terms, asked)
        view = reader.load(run_id, at)
    if view.status == "finished" or view.ending:  # nothing follows an end, so the fork parts just before it
        view = reader.load(run_id, (view.closing_at or view.seq) - 1)
    terms, tags = terms if rerun else view, checked_tags(asked.tags)
    refuse_secret(Secrets(), "the fork's tags", [tags])
    forked = Forked(
        uid=new_uid(),
        parent=Parent(run_id=view.id, uid=view.uid, seq=view.seq, hash=view.head.hex()),
        bypassed=[segment.run_id for segment in reader.segments(run_id) if segment.after >= view.seq],
        overrides=new_overrides(terms, asked.stop, terms.definition.stop),
        changes=changed_fields(view, asked.state or {}),
        parts=changed_parts(view, asked.state or {}),
        seed=view.seed if asked.seed is None else checked_seed(asked.seed),
        tags=terms.tags | tags,
        rerun=rerun,
    )
    with holding(reader.log, new_id):
        reader.check_not_erased(new_id)
        if reader.exists(new_id):
            raise BadInput(f"there is already a run {new_id!r}. Choose another id for the fork.")
        Journal(reader.log, new_id, view).write(forked)


def _planned(reader: Reader, run: LoopState, asked: Fork) -> tuple[int, Rerun]:
    """The last event that the fork shares, and what it does with the rest."""
    source, redo = Source(reader, tip(run)), _checked_redo(asked.redo)
    turns, after = source.own.turns, 0
    if asked.before is not None:
        after = _turn_of(run, turns, asked.before, asked.iteration).after
    elif asked.at is not None:
        after = max(turn.after for turn in turns if turn.after <= asked.at)
    by_seq = {seq: each for call in source.own.calls for each in call.and_inner() for seq in each.seqs if seq > after}
    for seq in (each for each in redo if isinstance(each, int)):
        _check_reachable(_call_at(run, by_seq, seq, after), redo)
    results = [
        _result(source, _call_at(run, by_seq, seq, after), seq, value, redo) for seq, value in _pairs(asked.results)
    ]
    replaced: dict[RecordedCall, int] = {}
    for seq, _ in results:
        if (other := replaced.setdefault(by_seq[seq], seq)) != seq:
            raise BadInput(f"events {other} and {seq} are of the same call, which can be given only one result.")
    survey = Survey(reader, source, Rerun(source=source.run, redo=redo, results=results), after)
    for name in (each for each in redo if isinstance(each, str) and each != FAILED):
        if name not in survey.names:
            known = sorted(survey.names)
            hint = near(name, known) or f" Its calls are: {', '.join(known[:20])}." * bool(known)
            raise BadInput(f"run {run.id!r} has no call {name!r}{f' after event {after}' * bool(after)}.{hint}")
        for call in (each for top in survey.calls for each in top.and_inner() if each.record.name == name):
            _check_reachable(call, redo)
    if not (after or survey.named):
        kept = sorted({call.record.name for call in by_seq.values() if call.has_failed and call.record.at_most_once})
        but = f", but for {', '.join(kept)}. An at_most_once call is redone only if it is named" * bool(kept)
        raise BadInput(f"run {run.id!r} has no {'failed ' * bool(redo)}call to make again{but}.")
    return after or turns[min(len(turns) - 1, *(call.step for call in survey.named))].after, survey.rerun


def _turn_of(run: LoopState, turns: list[Turn], phase: str, iteration: int | None) -> Turn:
    """The phase's last turn, or its first in that iteration."""
    had = [turn for turn in turns if turn.phase == phase and turn.begun]
    if run.phase == phase and run.status != "finished" and not turns[-1].begun and (iteration or not had):
        had.append(turns[-1]._replace(iteration=run.iteration))
    if not had:
        known = list(dict.fromkeys([*run.definition.phases, *(turn.phase for turn in turns if turn.begun)]))
        if phase in known:
            raise BadInput(f"run {run.id!r} has not come to the phase {phase!r}.")
        hint = near(str(phase), known) or f" Its phases are: {', '.join(known)}."
        raise BadInput(f"run {run.id!r} has no phase {phase!r}.{hint}")
    if iteration is None:
        return had[-1]
    for turn in had:
        if turn.iteration == iteration:
            return turn
    span = f"Its first turn is in iteration {had[0].iteration}, and its last in {had[-1].iteration}"
    raise BadInput(f"the phase {phase!r} of run {run.id!r} has no turn in iteration {iteration}. {span}.")


def _checked_redo(given: Any) -> list[str | int]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    redo: list[Any] = list(cast(Iterable[Any], given)) if many else [] if given is None else cast(Any, [given])
    if not all(isinstance(each, str) or _is_seq(each) for each in redo):
        raise BadInput(f'redo= takes a call\'s name or seq, "failed", or a list of those, not {given!r:.80}')
    return list(dict.fromkeys(each if isinstance(each, str) else int(each) for each in redo))


def _is_seq(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def _pairs(results: Any) -> list[tuple[int, Any]]:
    if results and not (hasattr(results, "items") and all(map(_is_seq, results))):
        raise BadInput(
            f"results= maps the seq of a call to its new result, such as {{12: 'Paris'}}, not {results!r:.80}"
        )
    return [(int(seq), value) for seq, value in results.items()] if results else []


def _call_at(run: LoopState, by_seq: Mapping[int, RecordedCall], seq: int, after: int) -> RecordedCall:
    if seq not in by_seq:
        why = "comes before the fork would part" if 0 < seq <= after else "is not of a call whose result it used"
        raise BadInput(f"event {seq} of run {run.id!r} {why}. `loopledger calls` and `log` show each call's seq.")
    return by_seq[seq]


def _check_reachable(call: RecordedCall, redo: list[str | int]) -> None:
    """To make a call again, or to replace its result, the calls around it have to run again."""
    outer = call.outer
    while outer:
        if outer.record.at_most_once and not {outer.record.name, *outer.seqs}.intersection(redo):
            raise BadInput(
                f"{call.record.name} was called inside {outer.record.name}, which is at_most_once and would have to "
                "run again. Name that too, among the calls to redo."
            )
        outer = outer.outer


def _result(source: Source, call: RecordedCall, seq: int, value: Any, redo: list[str | int]) -> tuple[int, Tree]:
    """Its type is checked here if that is on record, and by the type itself when the fork gets to it."""
    what = f"the result for {call.record.name} (event {seq})"
    if call.child:
        raise BadInput(f"event {seq} is the child {call.child!r}, whose result is a whole run and cannot be replaced.")
    _check_reachable(call, redo)
    schema = decode(source.schemas.get(call.record.name) or {})
    value = as_meant(value, [schema], schema.get("$defs", {}))
    tree = encode_at(value, what)
    refuse_secret(Secrets(), what, tree)
    if schema:
        check_against(schema, jsonable(value, infinity=float), what)
    return seq, tree
