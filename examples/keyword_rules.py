"""Improve a text from its failures, with no language model: keyword rules that give a question its intent.

    python examples/keyword_rules.py train.csv test.csv

The files have the columns `text` and `category`. A rule is a line such as `card_arrival: arrived waiting`, and the
rule with the most words in a question wins.
"""

import argparse
import random
import re
from collections import Counter
from functools import lru_cache, partial
from typing import Any

from loopledger.engine import Ledger, Loop, effect
from loopledger.loops.spearpoint import Attempt, Text, read_tasks, spearpoint_loop, spearpoint_report

INTENTS, QUESTIONS = 10, 400


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


@lru_cache(maxsize=256)
def rules_in(text: str) -> dict[str, set[str]]:
    return {intent: words(rest) for intent, _, rest in (line.partition(":") for line in text.splitlines())}


def classify(candidate: dict[str, str], task: dict[str, str], seed: int = 0) -> Attempt:
    asked = words(task["text"])
    matches = {intent: len(asked & keywords) for intent, keywords in rules_in(candidate["rules"]).items()}
    found = max(matches, key=matches.__getitem__)
    return Attempt(passed=found == task["category"], output=found, feedback=f"It is {task['category']}.")


def rewrite(counts: Counter[str], text: str, failures: list[Any]) -> str:
    """For a few of the failures, the right rule gains a word that is neither rare nor common, and the wrong one loses
    one.
    """
    rules = {intent: set(keywords) for intent, keywords in rules_in(text).items()}
    for failure in failures[:4]:
        asked, right = words(failure.task["text"]), rules[failure.task["category"]]
        unused = asked.difference(*rules.values()) or asked - right
        right.update(sorted(unused, key=lambda word: (abs(counts[word] - QUESTIONS / INTENTS / 2), word))[:1])
        misleading = sorted(asked & rules[failure.output], key=lambda word: (-counts[word], word))
        rules[failure.output].difference_update(misleading[:1] if len(misleading) > 1 else ())
    return "\n".join(f"{intent}: {' '.join(sorted(keywords))}" for intent, keywords in rules.items())


def rules_loop(rows: list[dict[str, str]], seed: int) -> Loop:
    """For a sample of the intents. Each attempt is given a price, so that the budget is a number of attempts."""
    chance = random.Random(seed)
    intents = sorted({row["category"] for row in rows})
    intents = chance.sample(intents, min(INTENTS, len(intents)))
    tasks = [row for row in rows if row["category"] in intents]
    tasks = chance.sample(tasks, min(QUESTIONS, len(tasks)))
    counts = Counter(word for task in tasks for word in words(task["text"]))
    return spearpoint_loop(
        name="keyword-rules",
        components={"rules": Text(partial(rewrite, counts))},
        start={"rules": "\n".join(f"{intent}: " for intent in intents)},
        attempt=effect(classify, reserve=0.001),
        tasks=tasks,
        trials=1,
        budget_usd=0.001 * 40 * len(tasks),
    )


def accuracy(candidate: dict[str, str], rows: list[dict[str, str]]) -> float:
    rows = [row for row in rows if row["category"] in rules_in(candidate["rules"])]
    return sum(classify(candidate, row).passed for row in rows) / len(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs=2)
    train, test = map(read_tasks, parser.parse_args().files)
    with Ledger(":memory:") as ledger:
        run = ledger.run(rules_loop(train, 0), {}, seed=0)
        print(spearpoint_report(ledger, run.id))
    print(run.best.state.candidate["rules"], f"Test accuracy: {accuracy(run.best.state.candidate, test):.3f}", sep="\n")
