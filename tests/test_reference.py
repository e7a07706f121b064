"""Every public name, attribute and argument is described, in Google's style of docstring.

An argument is described under `Args:`, or by its name in backticks in the text. A function that has the arguments of
another may link to it instead, as in "[`run`][] for async code". An attribute has a docstring of its own, or a line
under its class's `Attributes:`.
"""

import re
import runpy
from pathlib import Path

import griffe
import pytest

DOCS = Path(__file__).parents[1] / "docs"
HOOK = runpy.run_path(str(DOCS / "hooks" / "public_api.py"))
PINNED = HOOK["pinned"]()
MODULES = sorted({path.rpartition(".")[0] for path in PINNED})


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    HOOK["copy_package"](source)
    return griffe.load("loopledger", search_paths=[source], try_relative_path=False).modules_collection


def listed(thing, *kinds):
    sections = thing.docstring.parse("google", warnings=False) if thing.docstring else []
    return {line.name.lstrip("*") for section in sections if section.kind.value in kinds for line in section.value}


def described_arguments(thing):
    text = thing.docstring.value if thing.docstring else ""
    links = re.findall(r"\[`([\w.]+)`\]\[([\w.]*)\]", text)
    linked = [thing.modules_collection[path or thing.resolve(name)] for name, path in links if path or "." not in name]
    return listed(thing, "parameters").union(re.findall(r"`\**(\w+)", text), *(listed(o, "parameters") for o in linked))


def undescribed_arguments(function, described_by):
    described = described_arguments(described_by)
    return [each.name for each in function.parameters if each.name not in {"self", "cls", *described}]


def undescribed(public, members):
    if not public.docstring:
        yield public.name
    if public.is_function:
        yield from (f"{public.name}({name})" for name in undescribed_arguments(public, public))
    for name in members:
        member = public.all_members.get(name)
        if name == "__init__":
            yield from (f"{public.name}({argument})" for argument in undescribed_arguments(member, public))
        elif name.startswith("__") and name != "__call__":
            continue
        elif member and member.is_function:
            yield from (f"{public.name}.{each}" for each in undescribed(member, []))
        elif not (member and member.docstring) and name not in listed(public, "attributes", "parameters"):
            yield f"{public.name}.{name}"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_and_argument_is_described(package, module):
    paths = [path for path in PINNED if path.rpartition(".")[0] == module]
    missing = [name for path in paths for name in undescribed(package[path], PINNED[path])]
    if missing:
        pytest.fail(" ".join(missing), pytrace=False)


def test_every_public_name_is_in_the_reference(package):
    shown = [path for page in DOCS.glob("reference/*.md") for path in re.findall(r"^::: (\S+)", page.read_text(), re.M)]
    shown += [path for path in PINNED if path.rpartition(".")[0] in shown]
    defined_at = {package[path].canonical_path for path in shown}
    assert [
        path for path in PINNED if package[path].canonical_path not in defined_at and not package[path].is_module
    ] == []
