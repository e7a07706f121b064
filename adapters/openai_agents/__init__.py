"""Runs an agent of the OpenAI Agents SDK, unchanged, with each request and tool call recorded."""

from ...loops.extras import needs_extra

with needs_extra("openai-agents"):
    from .agent import agent_loop, recorded

__all__ = ["agent_loop", "recorded"]
