"""Build the confidence loop from plain settings: shell commands, a chat endpoint, a target screenshot."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

from pydantic import BaseModel, ConfigDict

from ...adapters.embeddings import local
from ...engine import BadInput, Loop
from ..costs import reserve_of
from ..settings import Dollars, Seconds, Tokens, checked
from . import prompts
from .commands import Shell
from .judge import Validator
from .loop import refine_loop
from .stages import STAGES, Stage
from .state import Refinement


class Endpoint(BaseModel):
    model: str
    price: tuple[float, float]
    base_url: str | None = None
    max_tokens: int
    judge: bool


class Settings(BaseModel):
    """`commands` has "generate", "refine", and "validate NAME" or "check NAME" for each validator."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    task: str
    folder: str
    commands: dict[str, str] = {}
    chat: Endpoint | None = None
    screenshot: str | None = None
    weights: dict[str, float] = {}
    scale: float = 1
    required: list[str] = []
    stages: dict[str, float] | None = None
    stage_validators: dict[str, list[str]] = {}
    instructions: dict[str, str] = {}
    from_best: bool = False
    drafts: int = 1
    embed: str | None = None
    threshold: float
    epsilon: float
    stall_after: int
    command_timeout: Seconds
    reserve: Dollars | None = None
    reserve_tokens: Tokens | None = None


def rebuild(config: Mapping[str, Any]) -> Loop[Refinement[Any]]:
    settings = checked(Settings, config)
    shell = Shell(
        settings.task, settings.folder, settings.command_timeout, reserve_of(settings.reserve, settings.reserve_tokens)
    )
    validators = _validators(settings, shell)
    stages = _stages(settings, validators)
    taken = {name for names in settings.stage_validators.values() for name in names}
    if (refine := _writer(settings, shell, "refine")) is None:
        raise BadInput("refine needs a command or a model that refines the draft")
    loop = refine_loop(
        generate=_writer(settings, shell, "generate"),
        validate=_fused({name: each for name, each in validators.items() if name not in taken}),
        refine=refine,
        threshold=settings.threshold,
        epsilon=settings.epsilon,
        stall_after=settings.stall_after,
        stages=stages,
        from_best=settings.from_best,
        drafts=settings.drafts,
        embed=local(settings.embed) if settings.embed else None,
    )
    loop.source, loop.config = "refine", settings.model_dump(mode="json")
    return loop


def _writer(settings: Settings, shell: Shell, role: str) -> Callable[..., Any] | None:
    if role in settings.commands:
        return shell.writer(role, settings.commands[role])
    if settings.chat:
        prompt = prompts.first_draft if role == "generate" else prompts.next_draft
        return _ask(settings, settings.chat, prompt).then(prompts.read_draft)
    return None


def _ask(settings: Settings, endpoint: Endpoint, prompt: Callable[..., str]) -> Any:
    from ...engine.chat import chat

    options = endpoint.model_dump(exclude={"judge"})
    return chat(**options, timeout=settings.command_timeout, prompt=prompt)


def _validators(settings: Settings, shell: Shell) -> dict[str, Validator]:
    found: list[tuple[str, Callable[..., Any]]] = []
    required = set(settings.required)
    for key, command in settings.commands.items():
        kind, _, name = key.partition(" ")
        if kind == "validate":
            found.append((name, shell.validator(name, command)))
        elif kind == "check":
            found.append((name, shell.check(name, command)))
            required.add(name)
    if settings.chat and settings.chat.judge:
        judge = _ask(settings, settings.chat, partial(prompts.judgement, settings.task))
        found.append(("judge", judge.then(prompts.read_judgement)))
    if settings.screenshot:
        from . import web

        browser = web.Browser(timeout=min(30, settings.command_timeout))
        found.append(("visual", web.likeness(browser, settings.screenshot)))
        found += [("accessibility", web.accessibility(browser)), ("performance", web.page_weight(browser))]
    names = [name for name, _ in found]
    for name in (*names, *settings.weights, *settings.required, *chain(*settings.stage_validators.values())):
        if names.count(name) != 1:
            problem = "more than one validator is" if name in names else "no validator is"
            raise BadInput(f"{problem} named {name!r}; the validators are {', '.join(names)}")
    scales = {key.partition(" ")[2]: settings.scale for key in settings.commands if key.startswith("validate")}
    return {
        name: Validator(fn, weight=settings.weights.get(name), required=name in required, scale=scales.get(name, 1))
        for name, fn in found
    }


def _fused(validators: dict[str, Validator]) -> Validator | dict[str, Validator] | None:
    """A lone validator's feedback needs no name before it."""
    first = next(iter(validators.values()), None)
    return validators if len(validators) > 1 or (first and first.required) else first


def _stages(settings: Settings, validators: dict[str, Validator]) -> dict[str, Stage]:
    ends, own = settings.stages or STAGES, settings.stage_validators
    for name in (*own, *settings.instructions):
        if name not in ends:
            raise BadInput(f"no stage is named {name!r}; the stages are {', '.join(ends)}")
    if own and {*chain(*own.values())} == validators.keys() and (bare := [name for name in ends if name not in own]):
        raise BadInput(f"no validator is left for the stage {bare[0]}. Give it one, or name your own stages.")
    return {
        name: Stage(
            end,
            validate=_fused({each: validators[each] for each in own.get(name, ())}),
            instructions=settings.instructions.get(name, ""),
        )
        for name, end in ends.items()
    }
