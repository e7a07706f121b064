"""A metered effect for OpenAI-compatible chat endpoints."""

from .endpoint import chat
from .meter import Meter
from .reply import Reply

__all__ = ["Meter", "Reply", "chat"]
