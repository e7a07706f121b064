"""GRASP solves a Sudoku by Generate, Review, Absorb, Synthesize and Persist, and learns from each puzzle."""

from .board import Board
from .build import grasp_loop
from .moves import Move
from .puzzles import read_puzzles
from .run_metrics import metrics
from .strategy_order import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Board", "Move", "Strategy", "grasp_loop", "metrics", "read_puzzles"]
