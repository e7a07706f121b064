"""What a language model gains in `refine` from a stage's instructions, and from the lessons of earlier runs.

    python benchmarks/refine_with_model.py URL MODEL [instructions|lessons]

URL is an OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1. It gets 72 short requests.

Each notice breaks one rule of a house style. The checker names the fault but not the rule, and the model has one try.
The lessons come from the model's own runs, with the instructions, on two other notices.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import compress, product
from pathlib import Path
from typing import Any, NamedTuple

from loopledger.engine import CallFailed, Ledger
from loopledger.engine.chat import chat
from loopledger.loops.refine import Stage, prompts, refine_loop

EVENTS = {"lecture": 11, "dinner": 7, "film": 10, "course": 2, "match": 9, "auction": 4, "show": 6}
EARLIER_EVENTS = {"tour": 3, "concert": 8}


class Rule(NamedTuple):
    """`wrong` and `right` are a notice before and after, with places for an event and a number."""

    feedback: str
    instructions: str
    wrong: str
    right: str


FOR_INSTRUCTIONS = {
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
FOR_LESSONS = {
    "ending": Rule(
        "The notice lacks our thanks.",
        'End the notice with "Many thanks!"',
        "The {} is on floor {}.",
        "The {} is on floor {}. Many thanks!",
    ),
    "opening": Rule(
        "The notice lacks our heading.",
        'Begin the notice with "Update:"',
        "The {} ends at {}.",
        "Update: The {} ends at {}.",
    ),
    "wording": Rule(
        "The notice uses a word that is too casual.",
        'Replace "bucks" with "dollars".',
        "The {} costs {} bucks each.",
        "The {} costs {} dollars each.",
    ),
}


def mends(ledger: Ledger, refiner: Any, rule: Rule, event: tuple[str, int], told: bool, bank: str | None) -> bool:
    wrong, right = rule.wrong.format(*event), rule.right.format(*event)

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


def instructions(refiner: Any) -> Iterator[tuple[str, bool, bool]]:
    """For each notice, its rule and whether it was mended without and with them."""
    with Ledger(":memory:") as ledger:
        for (name, rule), event in product(FOR_INSTRUCTIONS.items(), EVENTS.items()):
            off, on = (mends(ledger, refiner, rule, event, told, None) for told in (False, True))
            yield name, off, on


def lessons(refiner: Any) -> Iterator[tuple[str, bool, bool]]:
    """The same, with no instructions. Each notice meets the same bank."""
    for name, rule in FOR_LESSONS.items():
        with Ledger(":memory:") as taught, tempfile.TemporaryDirectory() as folder:
            for event in EARLIER_EVENTS.items():
                mends(taught, refiner, rule, event, True, "house")
            for event in list(EVENTS.items())[:4]:
                taught.backup(copy := Path(folder, f"{event[0]}.db"))
                with Ledger(copy) as ledger:
                    off, on = (mends(ledger, refiner, rule, event, False, bank) for bank in (None, "house"))
                yield name, off, on


if __name__ == "__main__":
    parts = {"instructions": instructions, "lessons": lessons}
    if len(sys.argv) < 3 or not parts.keys() >= set(sys.argv[3:]):
        sys.exit(__doc__)
    ask = chat(sys.argv[2], base_url=sys.argv[1], price=(0, 0), max_tokens=32, temperature=0, prompt=prompts.next_draft)
    for part in sys.argv[3:] or parts:
        rules, off, on = zip(*parts[part](ask.then(prompts.read_draft)), strict=True)
        by_rule = dict(Counter(compress(rules, on)))
        print(f"{part}: of {len(rules)} notices, {sum(off)} mended without, and {sum(on)} with {by_rule}", flush=True)
