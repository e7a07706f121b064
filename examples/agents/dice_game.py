"""A pydantic-ai agent with two tools, made durable by its last line. See `docs/agents.md`.

echo '{"prompt": "My guess is 4"}' |
        loopledger run examples/agents/dice_game.py:loop -
"""

import random

from pydantic_ai import Agent, RunContext

from loopledger.adapters.pydantic_ai import agent_loop
from loopledger.engine import stop

agent = Agent(
    "openai:gpt-4o-mini",
    deps_type=str,
    instructions="Run a dice game. Roll once, then tell the player, by name, whether they guessed right.",
    defer_model_check=True,  # so that a replay needs no key
)


@agent.tool_plain
def roll_dice() -> str:
    """Roll one die."""
    return str(random.randint(1, 6))


@agent.tool
def get_player_name(ctx: RunContext[str]) -> str:
    """Who is playing."""
    return ctx.deps or "Player"


loop = agent_loop(agent, name="dice", stop=[stop.budget(usd=0.05)], price=(0.15, 0.60), max_tokens=200)
