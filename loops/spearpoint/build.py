"""A Spearpoint loop for a system behind a shell command: from a TOML file, or again from a run's record."""

import re
import tomllib
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import BaseModel, Field

from ...engine import BadInput, Loop, effect
from ..costs import reserve_of
from ..inputs import read_at_most, text_of
from ..settings import Dollars, Seconds, Tokens, checked
from .attempt import CannotRun
from .chat_rewriting import chat_rewriter
from .command import Command
from .components import Range, Text
from .loop import build, check_budget
from .phases import Phases
from .settings import Settings
from .state import Search
from .suites import read_tasks

# tomllib needs time and memory in the square of a dotted key's length.
_DEEP_KEY = re.compile(r"""^[\[ \t]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*\.[ \t]*){100}""", re.MULTILINE)


class _CommandSettings(Settings):
    command: Annotated[str, Field(min_length=1)]
    null_command: str | None = None
    folder: str
    timeout: Seconds = 600
    reserve_usd: Dollars | None = None
    reserve_tokens: Tokens | None = None


class _Range(BaseModel, extra="forbid"):
    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False


class _RewriteCommand(BaseModel, extra="forbid"):
    rewrite: Annotated[str, Field(min_length=1)]
    reserve_usd: Dollars | None = None
    timeout: Seconds = 600


class _RewriteModel(BaseModel, extra="forbid"):
    model: str
    price: list[float]
    goal: str = ""
    base_url: str | None = None
    max_tokens: int = 2048


def read_config(path: Path, budget: float | None = None) -> dict[str, Any]:
    """The file's settings with its tasks read in, so that a run's record needs no file to be built again.

    `budget` is the one that the run will have in place of the file's.
    """
    try:
        text = text_of(read_at_most(path, 1, "settings. Keep tasks in a file of their own"))
        if _DEEP_KEY.search(text):
            raise RecursionError
        config = tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{path} is nested more than 100 levels deep") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None
    fields = config.get("battlefields")
    for table in [config, *(cast("list[Any]", fields) if isinstance(fields, list) else [])]:
        if isinstance(table, dict) and isinstance(name := cast("dict[str, Any]", table).get("tasks"), str):
            table["tasks"] = read_tasks(path.parent / name)
    config["folder"] = str((path.parent / str(config.get("folder", "."))).resolve())
    try:
        settings = _settings(config)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    budget = settings.budget_usd if budget is None else budget
    check_budget(settings, settings.reserve_usd, budget)
    advice = "It is the most that one run of the command can cost, in dollars, or 0 if that is free."
    if budget is not None and settings.reserve_usd is None:
        raise BadInput(f"{path}: a budget needs reserve_usd at the top of the file. {advice}")
    commands = {name: config.pop(name) for name in ("command", "null_command") if name in config}
    for name, part in config["components"].items():
        if "rewrite" in part and isinstance(part, dict):  # so that whoever resumes a stranger's run is shown it
            if budget is not None and "reserve_usd" not in part:
                raise BadInput(f"{path}: a budget needs reserve_usd in the component {name!r}. {advice}")
            commands[f"rewrite {name}"] = cast(Any, part).pop("rewrite")
    return config | {"commands": commands}


def _settings(config: dict[str, Any]) -> _CommandSettings:
    """A component's table is a range, or a text with the command or the model that rewrites it."""
    commands, given = dict(config.get("commands", {})), config.get("components")
    fields = {name: value for name, value in config.items() if name != "commands"}
    if given.__class__ is dict:
        fields["components"] = parts = dict(cast(Any, given))
        for name, part in parts.items():
            if isinstance(part, dict):
                rewrite = {"rewrite": commands.pop(f"rewrite {name}")} if f"rewrite {name}" in commands else {}
                try:
                    parts[name] = _component(cast(Any, part) | rewrite, config)
                except BadInput as error:
                    raise BadInput(f"the component {name!r}: {error}") from None
    return checked(_CommandSettings, fields | commands)


def _component(table: dict[str, Any], config: dict[str, Any]) -> Range | Text:
    if "rewrite" in table:
        given = checked(_RewriteCommand, table)
        command = Command(given.rewrite, config["folder"], given.timeout)
        return Text(effect(command.rewrite, reserve=given.reserve_usd, cost=lambda _: None))
    if "model" in table:
        return Text(chat_rewriter(**checked(_RewriteModel, table).model_dump()))
    return Range(**checked(_Range, table).model_dump())


def rebuild(config: dict[str, Any], executor: Executor | None = None) -> Loop[Search]:
    settings = _settings(config)

    def system(line: str) -> Any:
        command = Command(line, settings.folder, settings.timeout)
        return command.attempt_batch if settings.batch else command.attempt

    attempt = effect(
        system(settings.command),
        reserve=reserve_of(settings.reserve_usd, settings.reserve_tokens),
        failed_cost=lambda error: 0 if isinstance(error, CannotRun) else None,
    )
    null = system(settings.null_command) if settings.null_command else None
    return build(Phases(settings, attempt, null, None, executor), config)
