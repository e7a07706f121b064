"""An agent of the OpenAI Agents SDK with one tool, made durable by its last line. See `docs/agents.md`.

echo '{"prompt": "Is it dry in Bergen?"}' |
        loopledger run examples/agents/weather.py:loop -
"""

from agents import Agent, function_tool

from loopledger.adapters.openai_agents import agent_loop
from loopledger.engine import stop


@function_tool
def get_weather(city: str) -> str:
    """Today's weather in a city."""
    return f"{city} has sun all day."


agent = Agent(name="weather", instructions="Answer briefly.", model="gpt-4o-mini", tools=[get_weather])
loop = agent_loop(agent, stop=[stop.budget(usd=0.05)], price=(0.15, 0.60), max_tokens=200)
