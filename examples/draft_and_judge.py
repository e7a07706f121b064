"""Draft and judge under a budget: python examples/draft_and_judge.py MODEL (reads OPENAI_API_KEY, OPENAI_BASE_URL)"""

import re
import sys

from pydantic import BaseModel

from loopledger.engine import Context, Ledger, Loop, stop
from loopledger.engine.chat import chat


class Draft(BaseModel):
    brief: str = "Write a tagline for a bicycle repair shop."
    text: str = ""
    notes: str = ""


ask = chat(sys.argv[1], price=(0.15, 0.60), max_tokens=200)  # dollars for a million tokens in, and out
loop = Loop("tagline", state=Draft, stop=[stop.target(9), stop.budget(usd=0.05), stop.max_iterations(5)])


@loop.phase
def draft(state: Draft, ctx: Context[Draft]) -> dict[str, str]:
    return {"text": ctx.call(ask, f"{state.brief}\nLast try: {state.text}\nNotes on it: {state.notes}").text}


@loop.phase
def judge(state: Draft, ctx: Context[Draft]) -> dict[str, str]:
    notes = ctx.call(ask, f"Brief: {state.brief}\nDraft: {state.text}\nSay what to mend, then mark it as N/10.").text
    if marks := re.findall(r"(\d+(?:\.\d+)?) ?/ ?10\b", notes):
        ctx.observe(score=float(marks[-1]))
    return {"notes": notes}


with Ledger("tagline.db") as ledger:
    run = ledger.run(loop, Draft(), id="tagline")
print(run.reason, f"${run.spent.usd:.6f}", run.spent.tokens, "tokens:", (run.best or run).state.text)
