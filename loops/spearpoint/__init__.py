"""Spearpoint improves a real system under a budget, by Evaluate, Ablate, Architect, Submit and Analyze."""

from .architect import Brief
from .attempt import Attempt
from .chat_rewriting import chat_rewriter
from .components import Range, Text
from .consistency import pass_hat_k
from .held_out import Battlefield
from .loop import spearpoint_loop
from .report import spearpoint_report
from .routing import Expert, complexity
from .suites import read_tasks
from .views import memory_views

__all__ = [
    "Attempt",
    "Battlefield",
    "Brief",
    "Expert",
    "Range",
    "Text",
    "chat_rewriter",
    "complexity",
    "memory_views",
    "pass_hat_k",
    "read_tasks",
    "spearpoint_loop",
    "spearpoint_report",
]
