"""The confidence loop: refine a draft from its validator's feedback until it is good enough."""

from .judge import Validator
from .loop import print_progress, refine_loop
from .stages import Stage
from .state import Feedback, Lesson

__all__ = ["Feedback", "Lesson", "Stage", "Validator", "print_progress", "refine_loop"]
