"""The confidence loop: refine a draft from its validator's feedback until it is good enough."""

from .judge import Validator
from .loop import print_progress, refine_loop
from .state import Feedback

__all__ = ["Feedback", "Validator", "print_progress", "refine_loop"]
