"""Holds the package to the shape that `docs/architecture.md` draws."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A module may import from its own layer and those before it. The longest prefix names its layer.
LAYERS = [
    "events.values events.errors",
    "events",
    "projections",
    "engine.loop engine.machine engine.stop engine.store engine.run engine.questions"
    " engine.journal engine.drivers engine.batches engine.threads engine.chunk_writer",
    "engine.calls engine.context",
    "engine.execution",
    "engine.history",
    "engine",
    "loops adapters",
    "tools",
]
RANKS = {prefix: rank for rank, layer in enumerate(LAYERS) for prefix in layer.split()}


def within(module, prefix):
    return f"{module}.".startswith(f"{prefix}.")


def rank(module):
    return RANKS[max((prefix for prefix in RANKS if within(module, prefix)), key=len)]


@cache
def modules():
    paths = [path for folder in {prefix.split(".")[0] for prefix in RANKS} for path in (ROOT / folder).rglob("*.py")]
    return {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}


@cache
def imports():
    """Each importer, module and name, including imports inside functions and those only for type checkers."""
    found = []
    for importer, path in modules().items():
        package = ".".join(["loopledger", *path.parent.relative_to(ROOT).parts])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                if module.startswith("loopledger."):
                    found += [(importer, module.removeprefix("loopledger."), alias.name) for alias in node.names]
    return found


def edges():
    for importer, module, name in imports():
        yield importer, f"{module}.{name}" if f"{module}.{name}" in modules() else module


def test_imports_run_one_way():
    assert [(importer, module) for importer, module in edges() if rank(module) > rank(importer)] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = TopologicalSorter()
    for importer, module in edges():
        graph.add(importer, module)
    assert len(list(graph.static_order())) > 100  # a circle raises, and is named


@pytest.mark.parametrize("layer", ["loops", "adapters", "tools"])
def test_outer_layers_use_only_exported_names_of_the_engine(layer):
    used = [found for found in imports() if within(found[0], layer) and rank(found[1]) < RANKS["loops"]]
    assert used
    private = [
        found for found in used if found[2] not in getattr(import_module(f"loopledger.{found[1]}"), "__all__", ())
    ]
    assert private == []


def test_only_the_tools_use_the_reading_interface():
    assert {importer.split(".")[0] for importer, module in edges() if module == "engine.records"} == {"tools"}


def test_projections_do_no_input_or_output_and_read_no_clock():
    assert [edge for edge in edges() if within(edge[0], "projections") and within(edge[1], "events.storage")] == []
    for name, path in modules().items():
        if within(name, "projections"):
            nodes = list(ast.walk(ast.parse(path.read_text())))
            used = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
            used |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
            assert not used & {"os", "pathlib", "sqlite3", "time", "datetime", "random"}, name
