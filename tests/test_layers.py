import ast
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["events", "projections", "engine", "loops", "tools"]


def imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        package = ".".join(["loopledger", *path.parent.relative_to(ROOT).parts])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path, module, alias.name) for alias in node.names if module.startswith("loopledger."))


def test_imports_run_one_way():
    for rank, layer in enumerate(LAYERS):
        assert [found for found in imports(layer) if found[1].split(".")[1] not in LAYERS[: rank + 1]] == []


def test_the_shipped_loops_use_only_public_names():
    outside = [found for found in imports("loops") if not found[1].startswith("loopledger.loops")]
    assert outside
    assert [found for found in outside if found[2] not in getattr(import_module(found[1]), "__all__", ())] == []
