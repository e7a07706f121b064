"""Pins what the manual shows in `surface.txt`: names, signatures, commands, flags and JSON keys.

A released line must never go or change. After adding to the surface, run `python tests/test_surface.py`.
Annotations and what a library adds to a class are left out, since they vary with Python and with the libraries.
"""

import ast
import dataclasses
import difflib
import enum
import inspect
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Annotated, get_args, get_origin
from unittest.mock import patch

import typer
from pydantic import BaseModel

from loopledger.engine import Spend
from loopledger.tools.cli import app, main
from loopledger.tools.cli.command_loader import command_in
from loopledger.tools.cli.shipped import SHIPPED

PINNED = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[1]

PUBLIC = [
    *("projections", "engine", "engine.stop", "engine.chat"),
    *(f"loops.{name}" for name in sorted(SHIPPED)),
    *(
        "loops.refine.web",
        "adapters.pydantic_ai",
        "adapters.openai_agents",
        "adapters.embeddings",
        "tools",
        "tools.cli",
    ),
]
FOR_THE_TOOLS = "engine.records"

# Users are handed these, and never need to import them.
RETURNED = {
    "events.models": ["Definition", "Failure", "Observation", "Parent"],
    "projections.stall": ["Score"],
    "engine.run": ["Question"],
    "loops.grasp.run_metrics": ["Metrics"],
    "loops.spearpoint.report": ["SpearpointReport"],
    "tools.audit.diff": ["Diff", "Difference", "Item", "Parting"],
    "tools.audit.what_if": ["WhatIf"],
    "tools.export.transfer": ["Exported", "Imported"],
}
# These have working parts too, which are no part of the surface. The reference shows only the members named here.
ONLY = {
    "Attempt": "passed usd seconds tokens assurance safety correctness benefit efficiency error score output feedback",
    "Board": "grid feedback candidates contradiction empty holding of places with_digit without",
    "Browser": "__enter__ __init__ close screenshot",
    "Damaged": "run_id seq why",
    "Definition": "name version phases closing ends stop objectives minimize state_schema code source config",
    "Effect": "fn name result_type then __call__",
    "Feedback": "task text stage confidence history instructions lessons variant setbacks",
    "LoopState": "apply phase iteration iterations status state best reason seq",
    "Observation": "score objectives candidate eligible baseline",
    "Pareto": "apply front fronts points ranks",
    "Rule": "kind limit tokens min_delta reason name per",
    "Spend": "__init__ __add__ __sub__ __bool__ usd tokens nanos",
    "Spending": "apply total inherited",
    "Stall": "apply best count",
}
MADE_BY_THE_ENGINE = {"Bank", "Context", "Run"}
PROTOCOLS = {"__call__", "__enter__", "__iter__", "__len__", "__getitem__", "__bool__", "__add__", "__sub__"}


def spelt(value):
    """A default, the same in every version."""
    if isinstance(value, enum.Enum):
        return spelt(value.value)
    if value is None or isinstance(value, str | bytes | int | float | Spend):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(spelt, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {spelt(item)}" for key, item in value.items()) + "}"
    return value.__name__ if inspect.isroutine(value) or inspect.isclass(value) else "..."


class Verbatim(str):
    __repr__ = str.__str__


def signature(function, *, bound=False):
    parameters = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else Verbatim(spelt(each.default))
        )
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters[bound:]))


@cache
def public_classes():
    modules = [import_module(f"loopledger.{name}") for name in PUBLIC]
    found = [getattr(module, name) for module in modules for name in module.__all__]
    found += [getattr(import_module(f"loopledger.{module}"), name) for module in RETURNED for name in RETURNED[module]]
    return set(filter(inspect.isclass, found))


def fields(kind):
    """In order, each with its default as text, or None."""
    if issubclass(kind, BaseModel):
        return {
            name: None if field.is_required() else "..." if field.default_factory else spelt(field.default)
            for name, field in kind.model_fields.items()
        }
    if dataclasses.is_dataclass(kind):
        missing = dataclasses.MISSING
        return {
            field.name: None if field.default is field.default_factory is missing else spelt(field.default)
            for field in dataclasses.fields(kind)
        }
    if issubclass(kind, tuple):
        return dict.fromkeys(kind._fields) | {name: spelt(value) for name, value in kind._field_defaults.items()}
    return {}


def assigned(constructor):
    """The attributes that it sets on `self`."""
    return {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(constructor))))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }


def class_lines(name, kind):
    bases = [base for base in kind.__mro__[1:] if base in public_classes() or base is Exception][:1]
    yield f"class {name}" + "".join(f"({base.__name__})" for base in bases)
    inherited = {field for base in bases for field in fields(base)}
    declared = fields(kind)
    named = {name for name, field in getattr(kind, "__dataclass_fields__", {}).items() if field.kw_only}
    for field, default in declared.items():
        if field not in inherited and not field.startswith("_"):
            yield f"{name}.{field}" + ("" if default is None else f" = {default}") + " (by keyword)" * (field in named)
    members = {}
    for member, value in list(vars(kind).items()):
        function = getattr(value, "__func__", value)
        if isinstance(value, property | cached_property):
            members[member] = ""
        elif inspect.isfunction(function) and function.__code__.co_filename == inspect.getfile(kind):
            if member == "__init__":
                members |= dict.fromkeys(assigned(function) - set(declared), "")
                if name in MADE_BY_THE_ENGINE:
                    continue
            waits = " async" * (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function))
            members[member] = signature(function, bound=not isinstance(value, staticmethod)) + waits
    for member, text in sorted(members.items()):
        if not member.startswith("_") or member in PROTOCOLS or member == "__init__":
            yield f"{name}.{member}{text}"


def module_lines(module, names):
    for name in sorted(names):
        value = getattr(module, name)
        if inspect.isclass(value):
            header, *members = class_lines(name, value)
            yield header
            yield from (line for line in members if name not in ONLY or re.split(r"\W", line)[1] in ONLY[name].split())
        else:
            yield name + (signature(value) if inspect.isfunction(value) else "")


def accepted(hint):
    """An option's choices, or its kind of value. Typer's own description of these differs between its versions."""
    if isinstance(hint, enum.EnumType):
        return [choice.value for choice in hint]
    if isinstance(hint, str):
        return [hint]
    words = {int: ["N"], float: ["NUMBER"], str: ["TEXT"], Path: ["PATH"]}
    inner = get_args(hint)[:1] if get_origin(hint) is Annotated else get_args(hint)
    return [word for part in inner for word in accepted(part)] or words.get(hint, [])


def parameter_lines(command):
    declared = inspect.signature(command.callback).parameters
    for each in command.params:
        is_option = each.param_type_name == "option"
        words = [", ".join(each.opts + each.secondary_opts) if is_option else (each.metavar or each.name).upper()]
        if is_option and not each.is_flag:
            words.append("|".join(accepted(declared[each.name].annotation)))
        if isinstance(each.default, str | int | float) and each.default is not False:
            words.append(f"= {spelt(each.default)}")
        facts = {
            "required": each.required,
            "repeatable": each.multiple or each.nargs < 0,
            f"${each.envvar}": each.envvar,
        }
        yield is_option, " ".join(words + [f"({fact})" for fact, holds in facts.items() if holds])


def command_lines(name, command):
    """Arguments in their order, and then the options in the alphabet's."""
    assert command.params, f"{name} does not load: {command.help}"
    found = list(parameter_lines(command))
    yield from (f"{name} {line}" for is_option, line in found if not is_option)
    yield from sorted(f"{name} {line}" for is_option, line in found if is_option)


LOOP = """
import os
from pydantic import BaseModel
from loopledger.engine import Loop, effect, stop

class Count(BaseModel):
    n: int = 0

def add(n: int) -> int:
    return n + 1

loop = Loop("count", state=Count, objectives={"n": "max"}, stop=[stop.max_iterations(2)])

@loop.phase
def count(state, ctx):
    if not os.path.exists("mended"):
        raise ValueError("not yet")
    n = ctx.call(effect(add, reserve=0.1), state.n) + (ctx.ask("More?", int) if state.n == 0 else 0)
    ctx.observe(score=n, objectives={"n": n})
    seen = ctx.remember("counted", strategy="adding", success=True)
    ctx.remember("adding helps", kind="lesson", title="Add", evidence=[seen])
    return {"n": n}
"""

# In order: each goes on from the ledger that the others left.
INVOCATIONS = """
    run surface_loop.py:loop --id a
    resume a
    send a news 1
    answer a 1
    pause a
    resume a --max-iterations 3
    fork a --id b --at 1 --set n=5
    resume b
    fork a --id c --at 1
    queue c
    worker surface_loop.py:loop --until-idle
    cancel c
    list
    show a
    show a --mermaid
    log a
    log b
    log c
    log a --field n
    verify a
    replay a
    what-if a --max-iterations 1
    diff a b
    diff a b --field n
    fork a --id d --before count
    calls a
    calls --by name
    bank
    bank counted
    bank --run a
    bank --show a:2
    bank --rates
    report a -o a.html
    export a -o a.jsonl
    export a -o a.csv
    export a --format spans -o spans.jsonl
    import a.jsonl --db other.db
    backup copy.db
    seal -o seal.json
    erase c --yes
    list --erased
    verify --seal seal.json
"""
USERS_OWN = {
    "accounts",
    "state",
    "counts",
    "candidate",
    "objectives",
    "schema",
    "value",
    "data",
    "features",
    "recorded",
    "replayed",
    "a",
    "b",
}


def keys(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, prefix.removesuffix(".") + "[].")
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            if key not in USERS_OWN:
                yield from keys(inner, f"{prefix}{key}.")


def printed(words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        main([*words, "--json"])
    assert out.getvalue(), f"{shlex.join(words)} printed nothing: {err.getvalue()}"
    return [json.loads(line) for line in out.getvalue().splitlines()]


def served():
    words = [sys.executable, "-m", "loopledger.tools.cli", "ui", "--port", "0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            return json.loads(server.stdout.readline())
        finally:
            server.kill()


def json_lines():
    found = {}
    Path("surface_loop.py").write_text(LOOP)
    for words in map(str.split, INVOCATIONS.strip().splitlines()):
        for value in printed(words):
            if value.get("status") == "erased":
                found.setdefault("a tombstone", set()).update(keys(value))
                found.setdefault(words[0], set()).add("id")
            elif "head" in value and "status" in value:  # many commands print the one object for a run
                found.setdefault("a run", set()).update(keys(value))
                found.setdefault(words[0], set()).update(value)
            elif words[0] == "log":  # a payload's inner keys are those of the models above
                found.setdefault(f"log {value['kind'] if 'hash' in value else '--field'}", set()).update(value)
            else:
                found.setdefault(" ".join(words), set()).update(keys(value))
        Path("mended").touch()
    found["ui"] = set(served())
    assert {name.split()[0] for name in found} >= set(app.COMMANDS), "a command has no invocation"
    for name, paths in sorted(found.items()):
        yield from (f"{name}: {path}" for path in sorted(paths))
    yield from (f"export's header: {key}" for key in json.loads(Path("a.jsonl").read_text().splitlines()[0]))
    yield from (f"export's event: {key}" for key in json.loads(Path("a.jsonl").read_text().splitlines()[1]))
    yield from (f"export's CSV: {column}" for column in Path("a.csv").read_text().splitlines()[0].split(","))


def sections():
    for name in PUBLIC:
        module = import_module(f"loopledger.{name}")
        yield module.__name__, module_lines(module, module.__all__)
    for name, classes in RETURNED.items():
        yield f"returned from {name}", module_lines(import_module(f"loopledger.{name}"), classes)
    yield "loopledger", command_lines("loopledger", typer.main.get_command(app.app))
    for name, module in (app.COMMANDS | {f"run {name}": f"shipped.{name}" for name in SHIPPED}).items():
        yield f"loopledger {name}", command_lines(name, command_in(module, name))
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, LOOPLEDGER_DB="loopledger.db"),
        patch.object(sys, "path", sys.path.copy()),
    ):
        lines = list(json_lines())
    yield "--json, and exported files", lines


def surface():
    return "\n".join(f"# {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections())


def test_the_public_surface_is_the_pinned_one():
    changes = difflib.unified_diff(
        PINNED.read_text().splitlines(), surface().splitlines(), "pinned", "now", lineterm=""
    )
    if difference := "\n".join(changes):
        raise AssertionError(f"The public surface changed. If that is meant, run: python {__file__}\n{difference}")


def test_no_other_module_declares_a_surface():
    declaring = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for folder in ("events", "projections", "engine", "loops", "adapters", "tools")
        for path in (ROOT / folder).rglob("*.py")
        if "\n__all__" in path.read_text()
    }
    assert declaring == {*PUBLIC, FOR_THE_TOOLS}


if __name__ == "__main__":
    PINNED.write_text(surface())
