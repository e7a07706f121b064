"""Adds the README and the changelog to the site, and the source files that pages link to.

The pages' links are written to work in the repository, so those that leave `docs/` are redirected here.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    sources = PAGES | {DOCS / file.src_uri: file.src_uri for file in files.documentation_pages()}
    added: dict[str, str] = {}
    for source, uri in sources.items():
        text = source.read_text()
        for link in set(LINK.findall(text)):
            target = (source.parent / link).resolve()
            if target.is_relative_to(DOCS) or not target.exists():  # MkDocs reports a link that leads nowhere
                place = os.path.relpath(target, DOCS)
            elif not (place := PAGES.get(target)):
                place = f"source/{target.relative_to(ROOT)}.txt"
                added[place] = _text_of(target)
            text = re.sub(rf"(?<=\]\(){re.escape(link)}(?=[)#])", os.path.relpath(place, Path(uri).parent), text)
        added[uri] = text
    for uri, text in added.items():
        if existing := files.get_file_from_path(uri):
            existing.content_string = text
        else:
            files.append(File.generated(config, uri, content=text))
    return files


def _text_of(path: Path) -> str:
    if path.is_file():
        return path.read_text()
    return "\n\n".join(f"# {each.relative_to(ROOT)}\n{each.read_text()}" for each in sorted(path.glob("*.*")))
