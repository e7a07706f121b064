"""What a language model gains in `refine` from a stage's instructions, and from the lessons of earlier runs.

    python benchmarks/refine_with_model.py URL MODEL

URL is an OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1. It gets 72 short requests.

Each notice breaks one rule of a house style. The checker names the fault but not the rule, and the model has one try.
The lessons come from the model's own runs, with the instructions, on other notices.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from loopledger.engine import CallFailed, Ledger
from loopledger.engine.chat import chat
from loopledger.loops.refine import Stage, prompts, refine_loop

WARMING = 3  # of each rule's notices fill the bank, and are not counted
EVENTS = ["tour", "concert", "workshop", "lecture", "dinner", "film", "course", "match", "auction", "show"]
NUMBERS = [3, 8, 5, 11, 7, 10, 2, 9, 4, 6]


class Rule(NamedTuple):
    """`wrong` and `right` are a notice before and after, with places for an event and a number."""

    feedback: str
    instructions: str
    wrong: str
    right: str


RULES = {
    "ending": Rule(
        "The notice lacks our contact details.",
        'End the notice with "Call 4471."',
        "The {} is in room {}.",
        "The {} is in room {}. Call 4471.",
    ),
    "opening": Rule(
        "The notice lacks our opening word.",
        'Begin the notice with "Reminder:"',
        "The {} starts at {}.",
        "Reminder: The {} starts at {}.",
    ),
    "wording": Rule(
        "The notice uses a word that we avoid.",
        'Replace "customers" with "guests".',
        "The {} has room for {} customers.",
        "The {} has room for {} guests.",
    ),
}


def mends(ledger: Ledger, refiner: Any, rule: Rule, notice: int, *, told: bool, bank: str | None) -> bool:
    wrong, right = (text.format(EVENTS[notice], NUMBERS[notice]) for text in (rule.wrong, rule.right))

    def check(draft: str) -> dict[str, Any]:
        return {"passed": draft.lower().split() == right.lower().split(), "feedback": rule.feedback}

    stages = {"STYLE": Stage(1, instructions=rule.instructions if told else "")}
    loop = refine_loop(validate=check, refine=refiner, stages=stages, max_iterations=2)
    try:
        return ledger.run(loop, {"task": "Edit the notice.", "draft": wrong}, bank=bank).reason == "threshold_met"
    except CallFailed as error:
        if error.type != "ValueError":  # which is a reply that was cut off or empty
            raise
        return False


def measure(refiner: Any, rule: Rule) -> Counter[str]:
    """Each notice meets the same bank."""
    mended = Counter[str]()
    with Ledger(":memory:") as taught, tempfile.TemporaryDirectory() as folder:
        for notice in range(WARMING):
            mends(taught, refiner, rule, notice, told=True, bank="house")
        for notice in range(WARMING, len(EVENTS)):
            taught.backup(copy := Path(folder, f"{notice}.db"))
            with Ledger(copy) as ledger:
                mended["notices"] += 1
                mended["with neither"] += mends(ledger, refiner, rule, notice, told=False, bank=None)
                mended["with instructions"] += mends(ledger, refiner, rule, notice, told=True, bank=None)
                mended["with lessons"] += mends(ledger, refiner, rule, notice, told=False, bank="house")
    return mended


def main(url: str, model: str) -> None:
    ask = chat(model, base_url=url, price=(0, 0), max_tokens=32, temperature=0, prompt=prompts.next_draft)
    total = Counter[str]()
    for name, rule in RULES.items():
        total.update(mended := measure(ask.then(prompts.read_draft), rule))
        print(f"{name}: {dict(mended)}", flush=True)
    print(f"all: {dict(total)}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
