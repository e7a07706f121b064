"""New versions of a `Text`: which parents to rewrite, and from which failures."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ...engine import BadInput, CallFailed, Effect, effect
from ..costs import Amounts, declared
from .candidates import Candidate
from .components import LONGEST_TEXT, Text
from .experiment import Experiment
from .state import Version
from .trials import grades

_SHOWN = 8  # failures for one rewrite
_OWN_REWRITES = 4  # of the best text, before others have their turn
_CONTENDERS = 8  # texts, by their estimates, among which wins on tasks count


def rewrites(experiment: Experiment, count: int, keep: Amounts) -> list[Candidate]:
    """The best guess with each new text."""
    found: list[Candidate] = []
    for name, component in experiment.settings.components.items():
        if isinstance(component, Text):
            for parent in _parents(experiment, name, count):
                text = _rewrite(experiment, name, effect(component.rewrite), parent, keep)
                found += [] if text is None else [experiment.search.guess | {name: text}]
    return found


def _parents(experiment: Experiment, name: str, count: int) -> list[int]:
    """The best guess's text. Once its rewrites have stopped beating it, others too, by the tasks on which they win."""
    search = experiment.search
    places = {version.text: place for place, version in enumerate(search.texts[name])}
    estimates = sorted(search.estimated_snr.items(), key=lambda each: -each[1])
    ranked = [places[search.candidates[number][name]] for number, _ in estimates]
    best, contenders = places[search.guess[name]], list(dict.fromkeys(ranked))[:_CONTENDERS]
    if search.texts[name][best].rewrites < _OWN_REWRITES:
        return [best] * count
    seen: defaultdict[int, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in search.trials:
        if (text := places[search.candidates[trial.candidate][name]]) in contenders or text == best:
            for (task, _), grade in zip(trial.places(), grades([trial]).tolist(), strict=True):
                seen[task][text].append(grade)
    wins: defaultdict[int, float] = defaultdict(float)
    for of_task in seen.values():
        means = {text: fmean(each) for text, each in of_task.items()}
        winners = [text for text, mean in means.items() if mean == max(means.values())]
        for text in winners if len(winners) < len(means) else ():
            wins[text] += 1 / len(winners)
    others = experiment.ctx.random.choices(list(wins), list(wins.values()), k=count) if wins else [best] * count
    return [best, *others][:count]


def _rewrite(experiment: Experiment, name: str, rewrite: Effect[..., Any], parent: int, keep: Amounts) -> str | None:
    search, funds = experiment.search, experiment.buyer.funds
    versions = search.texts[name]
    counted = versions[parent].model_copy(update={"rewrites": versions[parent].rewrites + 1})
    versions, known = [*versions[:parent], counted, *versions[parent + 1 :]], counted.failures
    search.texts = search.texts | {name: versions}
    shown = experiment.ctx.random.sample(sorted(known), min(_SHOWN, len(known)))
    arguments = versions[parent].text, [known[at].model_copy(update={"task": experiment.task(at)}) for at in shown]
    if not shown or not funds.fitting([declared(rewrite, arguments) or (0, 0)], funds.left(), keep):
        return None
    try:
        text = experiment.ctx.call(effect(rewrite, mutates=True).then(_checked), *arguments)
    except CallFailed as failure:
        search.rewrite_errors = [*search.rewrite_errors, f"{name}: {failure.type}: {failure.message}"[:400]]
        if len(versions) == 1 and len(search.rewrite_errors) >= 3:
            raise BadInput(f"no rewrite of {name!r} has worked: {failure}. Mend that, and resume.") from failure
        return None
    if any(version.text == text for version in versions):
        return None
    search.texts = search.texts | {name: [*versions, Version(text=text, parent=parent, shown=shown)]}
    return text


def _checked(text: Any) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_TEXT:
        raise TypeError(f"rewrite must give a text of at most {LONGEST_TEXT:,} characters, not {text!r:.80}")
    return text


def shown_to(versions: Sequence[Version], text: str) -> set[int]:
    """The tasks whose failures a text, or one that it comes from, was written from."""
    place, shown = next(at for at, version in enumerate(versions) if version.text == text), set[int]()
    while place:
        shown, place = shown | {*versions[place].shown}, versions[place].parent
    return shown
