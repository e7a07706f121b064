"""Build the confidence loop from plain settings: shell commands, a chat endpoint, a target screenshot."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict

from ...engine import BadInput, Loop
from ..settings import Dollars, Seconds, checked
from . import prompts
from .commands import Shell
from .judge import Validator
from .loop import build
from .state import Refinement


class Endpoint(BaseModel):
    model: str
    price: tuple[float, float]
    base_url: str | None = None
    max_tokens: int
    judge: bool


class Recipe(BaseModel):
    """`commands` has "generate", "refine", and "validate NAME" or "check NAME" for each validator."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    task: str
    folder: str
    commands: dict[str, str] = {}
    chat: Endpoint | None = None
    screenshot: str | None = None
    weights: dict[str, float] = {}
    required: list[str] = []
    stages: dict[str, float] | None = None
    threshold: float
    epsilon: float
    stall_after: int
    command_timeout: Seconds
    reserve: Dollars = 0.0


def rebuild(config: Mapping[str, Any]) -> Loop[Refinement[Any]]:
    recipe = checked(Recipe, config)
    shell = Shell(recipe.task, recipe.folder, recipe.command_timeout, recipe.reserve)
    return build(
        _writer(recipe, shell, "generate"),
        _validators(recipe, shell),
        _writer(recipe, shell, "refine"),
        threshold=recipe.threshold,
        epsilon=recipe.epsilon,
        stall_after=recipe.stall_after,
        stages=recipe.stages,
        config=recipe.model_dump(mode="json"),
    )


def _writer(recipe: Recipe, shell: Shell, role: str) -> Callable[..., Any] | None:
    if role in recipe.commands:
        return shell.writer(role, recipe.commands[role])
    if recipe.chat:
        prompt = prompts.first_draft if role == "generate" else prompts.next_draft
        return _ask(recipe, recipe.chat, prompt).then(prompts.read_draft)
    return None


def _ask(recipe: Recipe, endpoint: Endpoint, prompt: Callable[..., str]) -> Any:
    from ...engine.chat import chat

    settings = endpoint.model_dump(exclude={"judge"})
    return chat(**settings, timeout=recipe.command_timeout, prompt=prompt)


def _validators(recipe: Recipe, shell: Shell) -> Callable[..., Any] | dict[str, Validator]:
    found: list[tuple[str, Callable[..., Any]]] = []
    required = set(recipe.required)
    for key, command in recipe.commands.items():
        kind, _, name = key.partition(" ")
        if kind == "validate":
            found.append((name, shell.validator(name, command)))
        elif kind == "check":
            found.append((name, shell.check(name, command)))
            required.add(name)
    if recipe.chat and recipe.chat.judge:
        judge = _ask(recipe, recipe.chat, partial(prompts.judgement, recipe.task))
        found.append(("judge", judge.then(prompts.read_judgement)))
    if recipe.screenshot:
        from . import web

        browser = web.Browser(timeout=min(30, recipe.command_timeout))
        found.append(("visual", web.likeness(browser, recipe.screenshot)))
        found += [("accessibility", web.accessibility(browser)), ("performance", web.page_weight(browser))]
    names = [name for name, _ in found]
    for name in (*names, *recipe.weights, *recipe.required):
        if names.count(name) != 1:
            problem = "more than one validator is" if name in names else "no validator is"
            raise BadInput(f"{problem} named {name!r}; the validators are {', '.join(names)}")
    if len(found) == 1 and not required:
        return found[0][1]
    return {name: Validator(fn, weight=recipe.weights.get(name), required=name in required) for name, fn in found}
