"""Where a loop was defined, so that the command line can load it again."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...events.errors import BadInput

_loading: ContextVar[str | None] = ContextVar("loading", default=None)


def reference_to(loop: object, scopes: list[dict[str, Any]]) -> str | None:
    """`file.py:name`, with the path relative if the file is under the current directory."""
    for scope in scopes:
        for name, value in list(scope.items()):
            if value is loop and str(scope.get("__file__")).endswith(".py"):
                path, here = Path(scope["__file__"]).resolve(), Path.cwd().resolve()
                return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{name}"
    return None


@contextmanager
def loading(reference: str) -> Generator[None]:
    """While a file is imported for its loop, it may not start a run: a replay would then make real calls."""
    token = _loading.set(reference)
    try:
        yield
    finally:
        _loading.reset(token)


def check_not_loading() -> None:
    if reference := _loading.get():
        raise BadInput(f'{reference} starts a run when it is imported. Put that under `if __name__ == "__main__":`.')
