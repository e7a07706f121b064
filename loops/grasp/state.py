"""GRASP's working memory. Every part of it is bounded, however long a run goes on."""

import re
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel

from ...engine import BadInput
from .board import Board
from .moves import Kind, Move
from .puzzles import read_puzzles


def _clean(grid: str) -> str:
    if re.fullmatch("[0-9]{81}", grid):
        return grid
    try:
        puzzles = read_puzzles(grid, "the grid")
    except BadInput as error:
        raise ValueError(str(error)) from None
    if len(puzzles) > 1:
        raise ValueError(f"The grid holds {len(puzzles)} puzzles, but a run solves one.")
    return puzzles[0]


class Decision(BaseModel):
    """A move that is not proven, and the position to return to if it leads nowhere."""

    move: Move
    grid: str
    eliminated: int  # how many of the state's eliminations came before it


class Verdict(BaseModel):
    """What Review made of the move at this index of the batch."""

    index: int
    outcome: Literal["success", "progress", "failure"] = "progress"
    cause: str = ""
    opened: int = 0  # cells that it left with one candidate


class Played(BaseModel):
    """A recent move in brief. `memory` is the number of its experience in the ReasoningBank."""

    memory: int
    iteration: int
    kind: Kind
    strategy: str
    cell: int
    digit: int
    importance: float
    accepted: bool = True
    opened: int = 0


class Path(BaseModel):
    """A guess, followed on a copy of the board as far as the sound strategies go."""

    guess: Move
    end: Literal["solved", "dead end", "open"]
    cause: str = ""  # of a dead end
    moves: list[str] = []
    filled: int = 0
    removed: int = 0  # candidates


class Mistake(BaseModel):
    """Why a move was rejected or led nowhere, in a sentence."""

    strategy: str
    cause: str
    dead_end: bool


class _Counters(BaseModel):
    def plus(self, **amounts: int) -> Self:
        return self.model_copy(update={name: getattr(self, name) + amount for name, amount in amounts.items()})


class Tally(_Counters):
    """How often a strategy was tried and found nothing, and how many of its moves were accepted and rejected."""

    attempts: int = 0
    misses: int = 0
    moves: int = 0
    rejected: int = 0


class Counts(_Counters):
    moves: int = 0
    reflected: int = 0  # moves that a reflection has covered
    reflections: int = 0
    backtracks: int = 0
    insights: int = 0
    patterns: int = 0
    paths: int = 0
    failed_paths: int = 0
    breakthroughs: int = 0


class Puzzle(BaseModel):
    """The state of a GRASP run. Only `grid` is given at the start."""

    grid: Annotated[str, AfterValidator(_clean)]
    givens: str = ""
    eliminated: list[int] = []  # cell × 10 + digit, for each candidate that the grid alone does not rule out
    decisions: list[Decision] = []
    contradiction: str = ""

    # The iteration in hand, from Generate and Review.
    order: list[list[str]] = []  # the groups of strategies to try, where a migration has fixed them
    batch: list[Move] = []
    tried: list[str] = []
    missed: list[str] = []
    paths: list[Path] = []
    verdicts: list[Verdict] = []
    undone: Move | None = None

    recent: list[Played] = []
    barred: list[str] = []  # strategies that have already failed from this very position
    refused: dict[str, list[list[str]]] = {}  # by strategy, the moves of each reply rejected in this very position
    mistakes: list[Mistake] = []  # the latest
    idle: int = 0
    automatic: bool = False  # the player has handed an interactive run over
    news: str = ""  # what the player is told with the next question

    forecasts: str | None = None  # the bank's, packed; None until it is consulted
    lessons: dict[str, list[str]] = {}  # what earlier puzzles taught each unproven strategy
    looked: dict[str, int] = {}  # how many candidates were open at each strategy's last attempt
    preferred: str = ""
    insights: list[str] = []  # the latest; the bank has them all, with their evidence
    patterns: list[str] = []
    tallies: dict[str, Tally] = {}
    counts: Counts = Counts()

    def board(self) -> Board:
        return board_at(self.grid, tuple(self.eliminated))


@lru_cache(maxsize=8)
def board_at(grid: str, eliminated: tuple[int, ...]) -> Board:
    return Board.of(grid, (divmod(mark, 10) for mark in eliminated))
