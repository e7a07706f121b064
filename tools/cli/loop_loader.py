"""Finds a loop's code: one that the user names, or the one that a run's record names, as far as a record is trusted."""

import os
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from ...engine import BadInput, Ledger, LedgerError, Loop, Run
from ...engine.records import Records, imported_loop, near, view_of
from .errors import described
from .shipped import SHIPPED


class LoopLoader:
    """One command's loops. A file is imported once, however many runs name it."""

    def __init__(self) -> None:
        self._modules: dict[Path, ModuleType] = {}

    def of(self, ledger: Ledger, run: Run, named: str | None) -> Loop[Any]:
        """The loop to resume or replay a run with: that of `--loop`, or else the recorded one."""
        reference = run.source if named is None else named
        if reference in SHIPPED:
            return _rebuilt(run, reference)
        if reference is None:
            raise BadInput(f"run {run.id!r} does not record where its loop is. Name it with --loop file.py:name.")
        if named is None and Records(ledger).imported(run):
            raise BadInput(
                f"run {run.id!r} was imported, so the code that it names, {reference!r}, is not run "
                "unasked. Name the code that you trust with --loop."
            )
        if named is None and not is_local(reference):
            raise BadInput(
                f"run {run.id!r} records its loop as {reference!r}, which is not a file under the current directory. "
                "Go to the folder that the run began in, or name the code that you trust with --loop."
            )
        return self.named(reference)

    def only_of(self, named: str | None, runs: list[Run]) -> list[Run]:
        """Among many runs, `--loop` chooses those of that loop."""
        if named is None or named in SHIPPED:
            return [run for run in runs if named in (None, run.source)]
        name = self.named(named).name
        return [run for run in runs if run.loop == name]

    def named(self, reference: str) -> Loop[Any]:
        """`file.py:name` or `module:name`. A file with one loop needs no name."""
        return imported_loop(reference, lambda: self._find(reference))

    def _find(self, reference: str) -> Loop[Any]:
        place, name = (reference, "") if reference.endswith(".py") else reference.rpartition(":")[::2]
        if not place:
            raise BadInput(
                f"{reference!r} names no loop. Give file.py:name, module:name or one of {', '.join(SHIPPED)}."
                + near(reference, SHIPPED)
            )
        with _importing(reference):
            module = self._file(Path(place).expanduser()) if place.endswith(".py") else _module(place)
        name, loop = _loop_in(module, place, name)
        if loop.source is None and module.__file__:
            path = _relative(Path(module.__file__))
            loop.source = f"{path if place.endswith('.py') or not path.is_absolute() else place}:{name}"
        return loop

    def _file(self, given: Path) -> ModuleType:
        if not given.is_file():
            raise BadInput(f"there is no file {given}.")
        path = given.resolve()
        if path not in self._modules:
            self._modules[path] = _executed(path)
        return self._modules[path]


@contextmanager
def dreaming(run: Run) -> Generator[Loop[Any] | None]:
    """Keeps a shipped loop with a dream function of its own in this process, so that a cancel of its run dreams."""
    loop, source = None, run.source
    if source in SHIPPED and view_of(run).definition.dreams == "own":
        with suppress(BadInput):  # settings that cannot be built must not keep a run from ending
            loop = imported_loop(source, lambda: _rebuilt(run, source))
    yield loop


def is_local(reference: str | None) -> bool:
    """Whether a recorded reference may be loaded without being asked for."""
    place = (reference or "").rpartition(":")[0]
    if reference in SHIPPED:
        return True
    if not place.endswith(".py") or place.startswith("~") or not os.path.isfile(place):
        return False
    return not _relative(Path(place)).is_absolute()


def _relative(path: Path) -> Path:
    """The real path, relative if it is under the current directory."""
    path, here = path.resolve(), Path.cwd().resolve()
    return path.relative_to(here) if path.is_relative_to(here) else path


def _rebuilt(run: Run, shipped: str) -> Loop[Any]:
    if run.source != shipped:
        raise BadInput(f"run {run.id!r} has no recorded settings for {shipped}. Use --loop file.py:name.")
    try:
        return import_module(f"...loops.{shipped}.build", __package__).rebuild(run.config)
    except Exception as error:
        cause = error if isinstance(error, LedgerError) else described(error)
        raise BadInput(f"{shipped} cannot be built from the settings that run {run.id!r} records: {cause}") from None


@contextmanager
def _importing(reference: str) -> Generator[None]:
    """Writes no `__pycache__`, and keeps our own arguments from a script that reads its command line."""
    saved, sys.dont_write_bytecode, sys.argv = (sys.dont_write_bytecode, sys.argv), True, [reference]
    try:
        yield
    except LedgerError:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"{reference} cannot be imported: {described(error)}") from None
    finally:
        sys.dont_write_bytecode, sys.argv = saved


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    return import_module(name)


def _executed(path: Path) -> ModuleType:
    """Import a file as Python would run it, with its neighbours in reach, or as a member of the package it is in."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    _search_first(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if root != path.parent:
        sys.path.append(str(path.parent))
        if (member := import_module(name)).__file__ == str(path):
            return member
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name = f"_loop_{len(sys.modules)}"  # it is called like a module that is in use
    spec = spec_from_file_location(name, path)
    assert spec
    sys.modules[name] = module = module_from_spec(spec)
    # From the source, since cached bytecode misses an edit that keeps the file's size within one second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _loop_in(module: ModuleType, place: str, name: str) -> tuple[str, Loop[Any]]:
    loops: dict[str, Loop[Any]] = {key: value for key, value in vars(module).items() if isinstance(value, Loop)}
    if not name and len(loops) == 1:
        return loops.popitem()
    if name in loops:
        return name, loops[name]
    known = f"Its loops are: {', '.join(f'{place}:{key}' for key in loops)}." if loops else "It defines no Loop."
    if name in vars(module):
        raise BadInput(f"{place}:{name} is a {type(vars(module)[name]).__name__}, not a Loop. {known}")
    raise BadInput(f"{place} has no {name!r}. {known}" if name else f"{place} does not have just one loop. {known}")
