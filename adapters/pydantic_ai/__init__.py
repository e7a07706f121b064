"""Runs a pydantic-ai agent, unchanged, with each request and tool call recorded."""

from ...loops.extras import needs_extra

with needs_extra("pydantic-ai"):
    from .agent import agent_loop, recorded

__all__ = ["agent_loop", "recorded"]
