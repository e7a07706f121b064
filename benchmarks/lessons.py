"""What `refine` and `improve` gain from each way of learning, with it off and on.

    python benchmarks/lessons.py

The refiner and the proposer are scripts that guess, and read what they are told. They know no answer beforehand.
"""

import json
import os
import random
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from loopledger.engine import Ledger, stop
from loopledger.loops.improve import improve_loop
from loopledger.loops.refine import Feedback, Stage, refine_loop

# A house style takes one word of each group. Its checker names a word that is wrong, but not the right one.
WORDS = """
    customer client buyer patron         invoice bill statement receipt    parcel package shipment delivery
    refund repayment rebate credit       shop store outlet branch          fault defect flaw error
    manual guide handbook leaflet        price cost fee charge             meeting appointment visit session
    agent adviser assistant clerk        contract agreement deal terms     reply answer response message
"""
GROUPS = [WORDS.split()[start : start + 4] for start in range(0, 48, 4)]
GROUP_OF = {word: group for group in GROUPS for word in group}
HOUSES, NOTICES, WARMING, LINES = 5, 30, 10, 5


def notice(words: list[str]) -> str:
    return "\n".join(f"See the {word}." for word in words)


def words_in(text: str) -> list[str]:
    return [word for word in text.replace(".", " ").split() if word in GROUP_OF]


class House:
    def __init__(self, seed: int, slips: float = 0) -> None:
        """`slips` is the refiner's chance of also changing each word that was not named."""
        self.seed, self.slips, self.calls = seed, slips, Counter[str]()
        chance = random.Random(seed)
        self.style = {chance.choice(group) for group in GROUPS}
        self.tasks = [
            {"task": f"Notice {n}", "draft": notice([chance.choice(group) for group in chance.sample(GROUPS, LINES)])}
            for n in range(NOTICES)
        ]

    def check(self, draft: str) -> dict[str, Any]:
        wrong = [word for word in words_in(draft) if word not in self.style]
        return {"confidence": 1 - len(wrong) / LINES, "feedback": [f"We do not say {word}." for word in wrong[:1]]}

    def judge(self, draft: str) -> float:
        """Stands for a paid judge, whose calls are counted."""
        self.calls["judge"] += 1
        return 1

    def refine(self, draft: str, feedback: Feedback) -> str:
        self.calls["refine"] += 1
        chance = random.Random(f"{self.seed} {feedback.task} {len(feedback.history)} {feedback.variant}")
        named = words_in(feedback.text)[0]
        # An edit of one word shows whether the new word is right. Earlier feedback shows only words that are wrong.
        shown = {pair[1]: each.helped for each in feedback.lessons if len(pair := words_in(each.edit)) == 2}
        wrong = {word for each in feedback.history for word in words_in(each.text)}
        wrong.update(word for word, helped in shown.items() if not helped)

        def mended(word: str) -> str:
            if known := [other for other in GROUP_OF[word] if shown.get(other)]:
                return known[0]
            if word == named:
                return chance.choice([other for other in GROUP_OF[word] if other not in wrong] or GROUP_OF[word])
            return chance.choice(GROUP_OF[word]) if chance.random() < self.slips else word

        return notice([mended(word) for word in words_in(draft)])


def refining(*, bank: bool = False, slips: float = 0, judged: str = "", **settings: Any) -> str:
    """Over the notices that follow the first few. No two are alike."""
    iterations: list[int] = []
    met, calls = 0, Counter[str]()
    for house in (House(seed, slips) for seed in range(HOUSES)):
        validate = {"style": house.check, "judge": house.judge} if judged == "always" else house.check
        stages = {"WORDS": 1, "TONE": Stage(1, validate=house.judge)} if judged == "last" else None
        loop = refine_loop(
            validate=validate, refine=house.refine, stages=stages, stall_after=20, max_iterations=20, **settings
        )
        with Ledger(":memory:") as ledger:
            for task in house.tasks[:WARMING] * bank:
                ledger.run(loop, task, bank="house")
            house.calls.clear()
            runs = [ledger.run(loop, task, bank="house" if bank else None) for task in house.tasks[WARMING:]]
        iterations += [run.iterations for run in runs]
        met += sum(run.reason == "threshold_met" for run in runs)
        calls += house.calls
    each = ", ".join(f"{count / len(iterations):.1f} calls of {name}" for name, count in calls.items())
    return f"{fmean(iterations):.1f} iterations, {each}; {met / len(iterations):.0%} met the threshold"


PACKERS = [
    *(f"zlib.compress(data, {level})" for level in (1, 3, 9)),
    *("gzip.compress(data)", "gzip.compress(data, 2)", "bz2.compress(data)", "lzma.compress(data, preset=0)"),
    *("lzma.compress(data)", "lzma.compress(data, preset=1)", "base64.b85encode(zlib.compress(data))"),
]
TEXTS = [
    "argparse",
    "inspect",
    "typing",
    "tarfile",
    "pydoc",
    "doctest",
    "difflib",
    "pickle",
    "subprocess",
    "smtplib",
    "ast",
]
PACK = "import base64, bz2, gzip, lzma, sys, zlib\ndata = open(sys.argv[1], 'rb').read()\nprint(len({}))\n"


def propose(seed: str) -> None:
    """The packers in a random order, but first those that were kept before, and last those that never were."""
    history, lessons = (
        [json.loads(line) for line in Path(os.environ[f"LOOPLEDGER_{name}"]).read_text().splitlines()]
        for name in ("HISTORY", "LESSONS")
    )
    untried = [packer for packer in PACKERS if packer not in [each["summary"] for each in history]]
    random.Random(seed).shuffle(untried)
    packer = max(
        untried, key=lambda one: fmean([0.5] + [e["outcome"] == "kept" for e in lessons if e["summary"] == one])
    )
    Path("pack.py").write_text(PACK.format(packer))
    print(packer)


def improving(*, remembers: bool) -> str:
    """Each run looks for the packer that makes another file smallest, in one repository. The first is not counted."""
    proposals: list[int] = []
    with tempfile.TemporaryDirectory() as folder, Ledger(":memory:") as ledger:
        Path(folder, "pack.py").write_text(PACK.format("zlib.compress(data)"))
        git = "git init -q && git add . && git -c user.name=demo -c user.email=demo@example.org commit -qm Start"
        subprocess.run(git, shell=True, cwd=folder, check=True)
        for name in TEXTS:
            text = Path(sysconfig.get_path("stdlib"), f"{name}.py")
            measure = [sys.executable, "-S", "pack.py", str(text)]
            sizes = [subprocess.check_output([*measure[:2], "-c", PACK.format(each), text]) for each in PACKERS]
            proposer = shlex.join([sys.executable, __file__, name])
            loop = improve_loop(folder, propose=proposer, measure=shlex.join(measure), edit="pack.py", minimize=True)
            run = ledger.run(loop, {}, bank=None if remembers else name, stop=[stop.target(min(map(int, sizes)))])
            proposals.append(run.iterations - 1)
    return f"{fmean(proposals[1:]):.1f} proposals to the best, over {len(proposals) - 1} runs"


def main() -> None:
    print("refine, no bank:          ", refining())
    print("refine, with lessons:     ", refining(bank=True))
    print("careless, from the latest:", refining(slips=0.25))
    print("careless, from the best:  ", refining(slips=0.25, from_best=True))
    print("careless, three drafts:   ", refining(slips=0.25, drafts=3))
    print("a judge of every draft:   ", refining(judged="always"))
    print("a judge in the last stage:", refining(judged="last"))
    print("improve, no lessons:      ", improving(remembers=False))
    print("improve, with lessons:    ", improving(remembers=True))


if __name__ == "__main__":
    propose(sys.argv[1]) if sys.argv[1:] else main()
