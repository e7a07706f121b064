"""How often the bank's first recall is right, and how its time grows.

    python benchmarks/recall.py BANKING77 [--postgres URL] [--vectors FILE]

BANKING77 is a folder with that data set's train.csv and test.csv. The training questions are the memories, and a recall
is right if the first memory for a test question has its intent. Embedding them takes a few minutes, and `--vectors`
keeps the result. On PostgreSQL each bank has a schema of its own, which is dropped afterwards.
"""

import argparse
import csv
import random
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy
from pydantic import BaseModel

from loopledger.adapters.embeddings import local
from loopledger.engine import Bank, Context, Effect, Ledger, Loop, effect, stop

Labelled = Sequence[tuple[str, str]]
STEP = 1000  # memories
TIMED = 300  # queries


class Nothing(BaseModel):
    pass


def questions(path: Path) -> Labelled:
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def embedding(texts: list[str], kept: Path | None) -> Effect[..., Any]:
    """A copy of a question, which ends in ` #N`, gets the question's vector with noise: a cosine of about 0.96."""
    if kept and kept.exists():
        table = numpy.load(kept)
    else:
        table = numpy.array(local("Xenova/all-MiniLM-L6-v2")(texts), numpy.float32)
        if kept:
            with kept.open("wb") as file:
                numpy.save(file, table)
    vectors, noise = dict(zip(texts, table, strict=True)), numpy.random.default_rng(0)

    def embed(given: list[str]) -> Any:
        return [
            vectors[t] if t in vectors else vectors[t.rpartition(" #")[0]] + noise.normal(0, 0.015, 384) for t in given
        ]

    return effect(embed, name="all-MiniLM-L6-v2")


@contextmanager
def place(server: str | None) -> Iterator[str]:
    if server is None:
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/bank.db"
        return
    import psycopg

    schema = f"recall_{secrets.token_hex(4)}"
    with psycopg.connect(server, autocommit=True) as db:
        db.execute(f"CREATE SCHEMA {schema}")
        try:
            yield f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{schema}"
        finally:
            db.execute(f"DROP SCHEMA {schema} CASCADE")


@contextmanager
def filled(server: str | None, memories: Labelled, embed: Effect[..., Any]) -> Iterator[Ledger]:
    loop = Loop("questions", state=Nothing, stop=[stop.max_iterations(-(-len(memories) // STEP))], embed=embed)

    @loop.phase
    def learn(state: Nothing, ctx: Context[Nothing]) -> None:
        for text, intent in memories[(ctx.iteration - 1) * STEP : ctx.iteration * STEP]:
            ctx.remember(text, data=intent)

    with place(server) as where, Ledger(where) as ledger:
        ledger.run(loop)
        yield ledger


def right(bank: Bank, asked: Labelled) -> float:
    return fmean([memory.data for memory in bank.recall(text, 1)] == [intent] for text, intent in asked)


def seconds(bank: Bank, query: str) -> float:
    began = time.perf_counter()
    bank.recall(query)
    return time.perf_counter() - began


def measure(server: str | None, train: Labelled, test: Labelled, embed: Effect[..., Any]) -> None:
    ways = {"words": None, "vectors": embed}
    shuffled = random.Random(0).sample(train, len(train))
    for order, memories in {"by intent": train, "shuffled": shuffled}.items():
        with filled(server, memories, embed) as ledger:
            for way, given in ways.items():
                print(f"  {order}, {way}: {right(ledger.bank(embed=given), test):.1%} right", flush=True)
    copies = [(f"{text} #{copy}" if copy else text, intent) for copy in range(10) for text, intent in shuffled]
    asked = random.Random(0).sample(test, TIMED)
    with filled(server, copies[:10_000], embed) as small, filled(server, copies[:100_000], embed) as large:
        for way, given in ways.items():
            banks = small.bank(embed=given), large.bank(embed=given)
            first = [1000 * seconds(bank, test[0][0]) for bank in banks]
            few, many = 1000 * numpy.mean([[seconds(bank, text) for bank in banks] for text, _ in asked], axis=0)
            print(
                f"  {way}: {few:.1f} ms among 10,000 and {many:.1f} ms among 100,000, {many / few:.1f} times. "
                f"The first took {first[0]:.0f} and {first[1]:.0f} ms. "
                f"Among 100,000, {right(banks[1], test):.1%} right",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("banking77", type=Path)
    parser.add_argument("--postgres", metavar="URL", help="measure this server in place of SQLite")
    parser.add_argument("--vectors", type=Path, metavar="FILE")
    given = parser.parse_args()
    train, test = (questions(given.banking77 / f"{name}.csv") for name in ("train", "test"))
    print("PostgreSQL" if given.postgres else "SQLite")
    measure(given.postgres, train, test, embedding([text for text, _ in [*train, *test]], given.vectors))


if __name__ == "__main__":
    main()
