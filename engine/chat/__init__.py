"""A metered effect for OpenAI-compatible chat endpoints."""

from .endpoint import chat
from .reply import Reply

__all__ = ["Reply", "chat"]
