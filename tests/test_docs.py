"""Runs each page's code blocks, in order, in an empty folder. `docs/architecture.md` says what each kind is for."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from loopledger.events import models

from .chat_server import chat_server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

RUN_BLOCKS = r"""
import re, subprocess, sys, types
from pathlib import Path

page = sys.modules["page"] = types.ModuleType("page")
for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", Path(sys.argv[1]).read_text(), re.M | re.S):
    print("\0", flush=True)
    if language == "sh":
        block = re.sub(r"(?m)\s+# exit (\d+)$", r" && exit 99 || [ $? = \1 ] || exit 98", block)
        subprocess.run(["bash", "-exo", "pipefail", "-c", block], check=True, stdin=subprocess.DEVNULL)
    elif saved := re.match(r"# (\S+\.py)(, continued)?\n", block):
        with open(saved[1], "a" if saved[2] else "w") as file:
            file.write(block)
    else:
        exec(block, vars(page))
"""


def shown_outputs(page):
    """For each block that is run, the lines that the page says it prints."""
    shown = []
    for language, block in re.findall(r"^```(python|sh|output)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "output":
            shown[-1] += block.splitlines()
        else:
            shown.append([])
    return shown


def is_printed(line, printed):
    parts = (r"\s+".join(map(re.escape, part.split())) for part in line.split("…"))
    return re.search(".*".join(parts), printed)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(python|sh)\n", page.read_text())], ids=lambda page: page.name
)
def test_the_code_and_commands_of_a_page_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    with chat_server() as model:
        done = subprocess.run(
            [sys.executable, "-c", RUN_BLOCKS, page],
            cwd=tmp_path,
            env=environment | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-for-the-manual"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-5000:]
    for lines, printed in zip(shown_outputs(page), done.stdout.split("\0")[1:], strict=True):
        assert [line for line in lines if not is_printed(line, printed)] == [], printed


def test_links_between_pages_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_no_block_of_python_escapes_being_run():
    languages = {language for page in PAGES for language in re.findall(r"^```(\w+)", page.read_text(), re.M)}
    assert not languages & {"py", "python3", "pycon"}


def test_the_format_names_every_stored_field():
    page = (ROOT / "docs" / "format.md").read_text()
    kinds = [each for each in vars(models).values() if isinstance(each, type) and issubclass(each, models.Event)]
    only_in_memory = {"also", "untimed"}  # what a reader adds to an event of format 1
    assert {name for kind in kinds for name in kind.model_fields if f"`{name}`" not in page} == only_in_memory
