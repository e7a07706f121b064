"""Ranks a bank's memories."""

from typing import Literal, NamedTuple

Kind = Literal["experience", "lesson"]


class Tally(NamedTuple):
    tried: int
    succeeded: int

    @property
    def rate(self) -> float:
        return self.succeeded / self.tried
