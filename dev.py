"""Works from a fresh clone with nothing but Python: it makes `.venv` on first use.

python3 dev.py check [PYTEST ARGS]     lint, types, the manual and tests
python3 dev.py docs                    build the manual as a site, in build/manual
python3 dev.py COMMAND [ARGS]          the loopledger command line
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / "bin"
PINS = ROOT / "requirements-dev.txt"


def call(*command: str | Path) -> None:
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of processes
    environment["NO_MKDOCS_2_WARNING"] = "1"  # a notice from the theme, on every build
    if status := subprocess.call(command, cwd=ROOT, env=environment, stdout=sys.stderr if "pip" in command else None):
        sys.exit(status)


def install(everything: bool) -> None:
    """The package alone is enough to run it, and is quicker to fetch than all the tools."""
    wanted = hashlib.sha256(PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = VENV / ("installed-all" if everything else "installed")
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Setting up {VENV} …", file=sys.stderr)
    if not (BIN / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    # Errors only: setuptools warns of every editable install of this layout.
    call(BIN / "python", "-m", "pip", "install", "-qq", "--no-compile", "-r" if everything else "-c", PINS, "-e", ".")
    stamp.write_text(wanted)


def build_docs() -> None:
    call(BIN / "mkdocs", "build", "--strict")
    print(f"The manual is at {(ROOT / 'build/manual/index.html').as_uri()}")


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["check"]:
        install(everything=True)
        call(BIN / "ruff", "check")
        call(BIN / "ruff", "format", "--check")
        call(BIN / "pyright")
        build_docs()
        call(BIN / "pytest", "-q", "-n", "auto", "--dist", "worksteal", *arguments[1:])
    elif arguments == ["docs"]:
        install(everything=True)
        build_docs()
    else:
        install(everything=False)
        os.execv(BIN / "loopledger", [BIN / "loopledger", *arguments])


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"loopledger needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    main(sys.argv[1:])
