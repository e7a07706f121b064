"""What leads from a page to more: a link to another page, or a command."""

from typing import NamedTuple
from urllib.parse import urlencode

from ..offers import command_line, words_for


class Site(NamedTuple):
    """Where a page is. One that is served links to others, and a single file gives commands in their place."""

    address: str  # the ledger's
    served: bool = True

    def line(self, words: tuple[str, ...]) -> str:
        """The command names the ledger so that it works in any folder."""
        return command_line(*words, db=None if self.address == ":memory:" else self.address)

    def command(self, name: str, id: str, *flags: object) -> str:
        return self.line(words_for(name, [id], *map(str, flags)))

    def log_command(self, id: str, seqs: list[int]) -> str:
        """Prints those events whole."""
        return self.command("log", id, "--full", *(word for seq in seqs for word in ("--event", seq)))


def url(page: str, /, **query: object) -> str:
    """Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True, errors="replace")
    return f"{page or './'}?{given}".removesuffix("?")
