"""Works from a fresh clone with nothing but Python: it makes `.venv` on first use.

python3 dev.py check [PYTEST ARGS]     lint, types and tests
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
    call(
        BIN / "python", "-m", "pip", "install", "--quiet", "--no-compile", "-r" if everything else "-c", PINS, "-e", "."
    )
    stamp.write_text(wanted)


def main(arguments: list[str]) -> None:
    checking = arguments[:1] == ["check"]
    install(everything=checking)
    if not checking:
        os.execv(BIN / "loopledger", [BIN / "loopledger", *arguments])
    call(BIN / "ruff", "check")
    call(BIN / "ruff", "format", "--check")
    call(BIN / "pyright")
    call(BIN / "pytest", "-q", "-n", "auto", "--dist", "worksteal", *arguments[1:])


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"loopledger needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    main(sys.argv[1:])
