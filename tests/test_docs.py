"""Runs each page's `python` and `sh` blocks, in order, in an empty folder.

A `python` block that begins with `# name.py` is saved under that name. A shell line may end in `# exit N`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

RUN_BLOCKS = r"""
import re, subprocess, sys, types
from pathlib import Path

page = sys.modules["page"] = types.ModuleType("page")
for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", Path(sys.argv[1]).read_text(), re.M | re.S):
    if language == "sh":
        block = re.sub(r"(?m)\s+# exit (\d+)$", r" && exit 99 || [ $? = \1 ] || exit 98", block)
        subprocess.run(["bash", "-exo", "pipefail", "-c", block], check=True, stdin=subprocess.DEVNULL)
    elif saved := re.match(r"# (\S+\.py)\n", block):
        Path(saved[1]).write_text(block)
    else:
        exec(block, vars(page))
"""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(python|sh)\n", page.read_text())], ids=lambda page: page.name
)
def test_the_code_and_commands_of_a_page_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    done = subprocess.run(
        [sys.executable, "-c", RUN_BLOCKS, page], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


def test_links_between_pages_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
