"""An agent with a tool as the refiner of `refine`. See `docs/agents.md`.

echo '{"task": "A slogan for a bakery", "draft": "We sell bread"}' |
        loopledger run examples/agents/refiner.py:loop -
"""

from agents import Agent, function_tool

from loopledger.adapters.openai_agents import recorded
from loopledger.loops.refine import Feedback, refine_loop

WORDS = 6


@function_tool
def count_words(text: str) -> int:
    """The number of words in a text."""
    return len(text.split())


agent = Agent(name="editor", instructions="Reply with the new draft alone.", model="gpt-4o-mini", tools=[count_words])
editor = recorded(agent, price=(0.15, 0.60), max_tokens=100)


def validate(draft: str) -> dict[str, float | str]:
    words = len(draft.split())
    return {"confidence": min(words, WORDS) / max(words, WORDS), "feedback": f"It has {words} words, not {WORDS}."}


async def rewrite(draft: str, feedback: Feedback) -> str:
    return (await editor.run(f"{feedback.task}\n\nDraft: {draft}\n\n{feedback.text}")).final_output


loop = refine_loop(validate=validate, refine=rewrite)
