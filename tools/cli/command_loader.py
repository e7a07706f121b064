"""Turns a module's function `command` into a command, with two things that typer lacks.

A parameter whose type is a dataclass, such as `RunOptions` or `Limits`, stands for an option for each of its fields.
And while a `Json` option is on, only `emit` reaches standard output.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import is_dataclass
from importlib import import_module
from typing import Any, get_type_hints

import typer

from ...engine import LedgerError
from .options import Json
from .terminal import json_only


def command_in(module: str, name: str) -> Any:
    """The module may set `command_class`. One that does not import gives a command that says why."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    try:
        found = import_module(f".commands.{module}", __package__)
        app.command(name, cls=getattr(found, "command_class", None))(_flattened(found.command))
        return typer.main.get_command(app)
    except Exception as error:
        return _unavailable(name, f"{type(error).__name__}: {error}")


def _unavailable(name: str, cause: str) -> Any:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.command(name, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, help=cause)
    def _() -> None:
        raise LedgerError(f"the command {name!r} cannot be loaded ({cause}). Install loopledger again.")

    return typer.main.get_command(app)


def _parameters(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    hints = get_type_hints(function, include_extras=True)
    for name, parameter in inspect.signature(function).parameters.items():
        yield parameter.replace(annotation=hints[name], kind=parameter.KEYWORD_ONLY)


def _flattened(function: Callable[..., Any]) -> Callable[..., None]:
    flat: dict[str, inspect.Parameter] = {}

    def gather(group: Any) -> Callable[[Mapping[str, Any]], Any]:
        """Add a group's options, and return what calls it with their values. The first to claim a name keeps it."""
        parameters = list(_parameters(group))
        own = {each.name: each for each in parameters if not is_dataclass(each.annotation) and each.name not in flat}
        flat.update(own)
        inner = {each.name: gather(each.annotation) for each in parameters if is_dataclass(each.annotation)}
        return lambda values: group(
            **{name: values[name] for name in own}, **{name: make(values) for name, make in inner.items()}
        )

    call = gather(function)

    def command(**values: Any) -> None:
        as_json = any(values[name] for name, parameter in flat.items() if parameter.annotation == Json)
        with json_only() if as_json else nullcontext():
            call(values)

    command.__doc__ = function.__doc__
    command.__annotations__ = {name: parameter.annotation for name, parameter in flat.items()}
    vars(command)["__signature__"] = inspect.Signature(list(flat.values()))
    return command
