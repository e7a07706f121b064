"""Says how to install one of the package's extras when it is missing."""

from collections.abc import Generator
from contextlib import contextmanager

from ..engine import BadInput


@contextmanager
def needs_extra(name: str) -> Generator[None]:
    """Around the imports of what the extra brings."""
    try:
        yield
    except ImportError as error:
        raise BadInput(
            f'this needs the {name!r} extra ({error}). In your clone of loopledger, run: pip install ".[{name}]"'
        ) from None
