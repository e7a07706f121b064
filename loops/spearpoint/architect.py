"""A user's own architect: what it is told, and the measuring of what it proposes."""

from collections.abc import Callable
from typing import Any, cast

from pydantic import BaseModel

from ...engine import effect
from ..costs import Amounts, declared
from .ablation import Finding
from .candidates import Candidate, key
from .components import Range, Text
from .experiment import Experiment
from .scoring import Scores
from .settings import distinct
from .state import Version


class Measured(BaseModel):
    """A candidate that was measured on the search suite. A rejected one was proposed, and is not the best guess."""

    candidate: Candidate
    scores: Scores
    rejected: bool


class Hint(BaseModel):
    """What setting a component to an option gained, in this run or an earlier one."""

    component: str
    option: Any
    gain: float


class Brief(BaseModel):
    """What an `architect` of your own is told. Nothing in it comes from the held-out suites.

    Attributes:
        components: Each component's options or its `Range`. For a `Text`, these are its versions so far.
        candidate: The best guess so far.
        scores: That candidate's scores, such as `snr`.
        findings: What each component is estimated to contribute, as in the report.
        measured: Each candidate that has had an evaluation, with its `candidate`, its `scores` and whether it was
            `rejected`.
        hints: What options gained in this run and in earlier ones, each with its `component`, `option` and `gain`.
        seed: A seed for the architect's random choices.
    """

    components: dict[str, list[Any] | Range]
    candidate: Candidate
    scores: Scores
    findings: list[Finding]
    measured: list[Measured]
    hints: list[Hint]
    seed: int


def proposals(experiment: Experiment, architect: Callable[[Brief], Any], keep: Amounts) -> list[Candidate] | None:
    """It may give None, one candidate or several, and leave out the components that stay. None if it cannot be paid."""
    search, funds, brief = experiment.search, experiment.buyer.funds, _brief(experiment)
    terms = effect(architect, mutates=True)
    if not funds.fitting([declared(terms, [brief]) or (0, 0)], funds.left(), keep):
        return None
    answer = experiment.ctx.call(terms, brief)
    given = cast("list[Any]", answer) if isinstance(answer, list | tuple) else [] if answer is None else [answer]
    found: list[Candidate] = []
    for one in given:
        if not isinstance(one, dict):
            raise ValueError(f"the architect gave {one!r:.80}, where a dict of options was expected")
        found.append(experiment.settings.admitted(brief.candidate | cast("Candidate", one), "the architect"))
    for name, versions in search.texts.items():
        known = [version.text for version in versions]
        new = [text for text in dict.fromkeys(each[name] for each in found) if text not in known]
        parent = known.index(brief.candidate[name])
        search.texts = search.texts | {name: [*versions, *(Version(text=text, parent=parent) for text in new)]}
    return [each for each in distinct(found) if key(each) != key(brief.candidate)]


def measure(experiment: Experiment, candidates: list[Candidate], keep: Amounts) -> int:
    """Each that is new gets a whole evaluation, as far as the budget goes. Says how many attempts were added."""
    search, tasks = experiment.search, experiment.tasks
    seeds = [experiment.seed(turn) for turn in range(len(search.seeds))]
    added = experiment.attempt(
        [each for seed in seeds for one in candidates for each in experiment.missing(one, [seed])], keep
    )
    for candidate in candidates:
        made = search.attempts_of(candidate)
        whole = [seed for seed in seeds if all((task, seed) in made for task in tasks)]
        if some := [task for task in tasks if (task, seeds[0]) in made]:
            scores = experiment.evaluation(candidate, whole or seeds[:1], some).scores
            search.proposed = search.proposed | {experiment.number_of(candidate): scores}
    return added


def _brief(experiment: Experiment) -> Brief:
    search = experiment.search
    scores = [(each.candidate, each.scores) for each in search.evaluations]
    scores += [(search.candidates[number], each) for number, each in search.proposed.items()]
    known = {key(candidate): (candidate, each) for candidate, each in scores}
    best = max(known.values(), key=lambda each: (key(each[0]) == key(search.guess), each[1].snr))
    tried = search.tried_options
    own = [
        each
        for each in (search.estimate.effects if search.estimate else ())
        if (each.component, key(each.option)) in tried
    ]
    hints = {(each.component, key(each.option)): each for each in [*search.hints, *own]}
    return Brief(
        components={
            name: [version.text for version in search.texts[name]] if isinstance(part, Text) else part
            for name, part in experiment.settings.components.items()
        },
        candidate=best[0],
        scores=best[1],
        findings=search.findings,
        measured=[
            Measured(candidate=candidate, scores=each, rejected=place > 0 and candidate is not best[0])
            for place, (candidate, each) in enumerate(known.values())
        ],
        hints=[Hint(component=each.component, option=each.option, gain=each.gain) for each in hints.values()],
        seed=experiment.ctx.random.randrange(2**31),
    ).model_copy(deep=True)
