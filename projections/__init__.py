"""Pure folds from events to views. Each can be rebuilt at any event with `ledger.project`."""

from ..events.models import Memory
from .dreaming import dream
from .history import History, Measurement
from .loop_state import LoopState, Projection
from .pareto import Pareto, Point
from .spend import Spend, Spending
from .stall import Stall

__all__ = [
    "History",
    "LoopState",
    "Measurement",
    "Memory",
    "Pareto",
    "Point",
    "Projection",
    "Spend",
    "Spending",
    "Stall",
    "dream",
]
