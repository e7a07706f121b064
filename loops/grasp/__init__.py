"""GRASP solves a Sudoku by Generate, Review, Absorb, Synthesize and Persist, and learns from each puzzle."""

from .board import Board
from .ladder import STRATEGIES, Strategy
from .moves import Move
from .puzzles import read_puzzles
from .recipe import grasp_loop
from .run_metrics import metrics

__all__ = ["STRATEGIES", "Board", "Move", "Strategy", "grasp_loop", "metrics", "read_puzzles"]
