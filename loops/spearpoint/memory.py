"""What a search writes to the ReasoningBank and reads back."""

from statistics import fmean
from typing import Any

from ...engine import Context
from ...projections import Memory
from .candidates import key, spell
from .components import Range
from .settings import Settings
from .state import Effect, Estimate, Evidence, Iteration, Search
from .views import PROMOTION, own_data

_MOST_RECALLED = 1500
_RUNS_RECALLED = 5
_FADING = 0.3  # the weight of a run's finding, beside that of the next run


def recalled(ctx: Context, settings: Settings) -> list[Effect]:
    """What earlier runs of this system found of its options: the latest of each, with a share of those before it."""
    wanted = sum(len(part) if isinstance(part, list) else 10 for part in settings.components.values())
    about: dict[tuple[str, str], list[Memory]] = {}
    for memory in ctx.recall(
        f"{settings.name} gained", k=min(3 * wanted, _MOST_RECALLED), kind="experience", newest=True
    ):
        data = own_data(memory)
        if (
            data.get("system") == settings.name
            and "gain" in data
            and settings.allows(data["component"], data["option"])
        ):
            about.setdefault((data["component"], key(data["option"])), []).append(memory)
    found: list[Effect] = []
    for (name, _), memories in about.items():
        data = sorted((memory.data for memory in memories), key=lambda each: each.get("generation", 0), reverse=True)
        weights = [_FADING**age for age in range(len(data))]
        gain = fmean([each["gain"] for each in data], weights)
        used = [(memory.run_id, memory.number) for memory in memories]
        latest = {"option": data[0]["option"], "generation": data[0].get("generation", 0)}
        found.append(Effect(component=name, gain=gain, used=used, **latest))
    return found


def recalled_evidence(ctx: Context, settings: Settings) -> Evidence | None:
    """That of the latest run of this system."""
    found = [
        own_data(memory)
        for memory in ctx.recall(f"{settings.name} evidence", k=_RUNS_RECALLED, kind="experience", newest=True)
    ]
    own = [data for data in found if data.get("system") == settings.name and "rows" in data]
    return Evidence.model_validate(max(own, key=lambda data: data["generation"])) if own else None


def _evidence(search: Search, estimate: Estimate) -> Evidence:
    """Of the texts, only the start's and the best guess's are kept."""
    places: dict[str, dict[str, tuple[int, Any]]] = {name: {} for name in search.candidate}
    lines: list[str] = []
    for number, *figures in (each.split(":") for each in estimate.strengths.split()):
        candidate = search.candidates[int(number)]
        if all(candidate[name] in (versions[0].text, search.guess[name]) for name, versions in search.texts.items()):
            row = [
                known.setdefault(key(candidate[name]), (len(known), candidate[name]))[0]
                for name, known in places.items()
            ]
            lines.append(" ".join([*map(str, row), *figures]))
    options = {name: [option for _, option in known.values()] for name, known in places.items()}
    return Evidence(options=options, rows="\n".join(lines))


def remember_effects(ctx: Context, settings: Settings, search: Search) -> None:
    """The memories of an option that the run began from count as used."""
    used = {(hint.component, key(hint.option)): [*map(list, hint.used)] for hint in search.hints}
    tried = search.tried_options
    generation, system = 1 + max((hint.generation for hint in search.hints), default=0), settings.name
    if not search.estimate:
        return
    ctx.remember(
        f"{system}: the evidence of its attempts, for the next run",
        importance=PROMOTION,
        data=_evidence(search, search.estimate).model_dump() | {"system": system, "generation": generation},
    )
    for each in search.estimate.effects:
        if (option := (each.component, key(each.option))) in tried or isinstance(
            settings.components[each.component], Range
        ):
            ctx.remember(
                f"{system}: {each.component} = {spell(each.option, 200)} gained {each.gain:+.4f} over the start's",
                success=each.gain > 0,
                importance=round(min(1, 0.3 + 5 * abs(each.gain)), 3),
                data=each.model_dump() | {"system": system, "used": used.get(option, []), "generation": generation},
            )


def remember_iteration(ctx: Context, system: str, past: Iteration) -> None:
    ctx.remember(
        f"{system}, iteration {past.iteration}: {past.outcome}. {past.decision}",
        success=past.decision.kept,
        importance=0.8 if past.decision.kept else 0.4,
        data={"system": system, "iteration": past.iteration, "outcome": past.outcome.value},
    )
