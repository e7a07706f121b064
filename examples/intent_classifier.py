"""Tune a scikit-learn text classifier on any labelled CSV, starting from word counts with naive Bayes.

    python examples/intent_classifier.py train.csv --test test.csv --text text --label category

Each training row is a task, passed if a model fitted on the other folds gives its label. The test file is scored once
the search is over. Run the same command again after an interruption, and it goes on where it was.
"""

import argparse
import hashlib
import statistics
import sys
import warnings
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import hstack
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfTransformer
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.svm import LinearSVC

from loopledger.engine import Ledger, LedgerError, Loop
from loopledger.loops.spearpoint import Attempt, Range, read_tasks, spearpoint_loop, spearpoint_report

COMPONENTS = {
    "words": Range(0, 3, step=1),  # the longest n-gram; 0 for none
    "letters": ["off", "3-3", "3-4", "2-5"],
    "rarest": Range(1, 20, step=1, log=True),  # how many texts an n-gram must be in
    "stop_words": ["off", "dropped"],
    "weighting": ["off", "tf-idf"],
    "model": ["naive-bayes", "complement-bayes", "linear-svm"],
    "smoothing": Range(0.01, 20, log=True),
}
START = {"words": 1, "letters": "off", "rarest": 1, "stop_words": "off", "weighting": "off"}
START |= {"model": "naive-bayes", "smoothing": 1}
FOLDS = 3
warnings.simplefilter("ignore", ConvergenceWarning)  # a fit that falls short shows in its score


@dataclass(frozen=True)
class Table:
    """Names a file and holds none of it, so that it is cheap to send to a worker."""

    path: str
    text: str = "text"
    label: str = "category"

    def attempt(self, candidate: dict[str, Any], rows: list[int], seed: int) -> list[Attempt]:
        right = cross_validate(self, candidate)
        return [Attempt(passed=bool(right[row])) for row in rows]


@cache
def load(table: Table) -> tuple[list[str], np.ndarray]:
    rows = read_tasks(table.path)
    for column in (table.text, table.label):
        if column not in rows[0]:
            raise LedgerError(f"{table.path} has no column {column!r}, only {', '.join(rows[0])}: see --text, --label")
    rows = [row for row in rows if row[table.label] != ""]
    return [row[table.text] for row in rows], np.array([row[table.label] for row in rows])


@cache
def counts(train: Table, test: Table | None, analyzer: str, lengths: str, stop_words: str) -> Any:
    """A row of n-gram counts for each text of `train`, then of `test`, in the vocabulary of `train`."""

    def prepare(text: str) -> str:
        return " ".join(word for word in text.lower().split() if stop_words == "off" or word not in ENGLISH_STOP_WORDS)

    shortest, longest = map(int, lengths.split("-"))
    vectorizer = CountVectorizer(analyzer=analyzer, ngram_range=(shortest, longest), preprocessor=prepare, dtype=float)
    known = vectorizer.fit_transform(load(train)[0])
    return known if test is None else vectorizer.transform([*load(train)[0], *load(test)[0]])


def predict(candidate: dict[str, Any], train: Table, test: Table | None, fit: np.ndarray, ask: np.ndarray) -> Any:
    """Fit the candidate on the rows `fit`, and label the rows `ask`."""
    kinds = {"word": f"1-{candidate['words']}" if candidate["words"] else "off", "char_wb": candidate["letters"]}
    blocks = [counts(train, test, kind, n, candidate["stop_words"]) for kind, n in kinds.items() if n != "off"]
    labels = load(train)[1][fit]
    blocks = [block[:, candidate["rarest"] <= (block[fit] > 0).sum(axis=0).A1] for block in blocks]
    if not (blocks := [block for block in blocks if block.shape[1]]):
        return np.full(len(ask), statistics.mode(labels))
    if candidate["weighting"] == "tf-idf":
        blocks = [TfidfTransformer(sublinear_tf=True).fit(block[fit]).transform(block) for block in blocks]
    features = hstack(blocks, format="csr")
    smoothing = candidate["smoothing"]
    model = {
        "naive-bayes": MultinomialNB(alpha=smoothing),
        "complement-bayes": ComplementNB(alpha=smoothing),
        "linear-svm": LinearSVC(C=1 / smoothing, dual=True, tol=0.3, random_state=0),
    }[candidate["model"]]
    return model.fit(features[fit], labels).predict(features[ask])


def cross_validate(train: Table, candidate: dict[str, Any]) -> np.ndarray:
    """For each row, whether a model that has not seen it gets it right."""
    labels = load(train)[1]
    folds = np.random.RandomState(0).permutation(len(labels)) % FOLDS
    right = np.zeros(len(labels), dtype=bool)
    for fold in range(FOLDS):
        fit, ask = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        right[ask] = predict(candidate, train, None, fit, ask) == labels[ask]
    return right


def accuracy(train: Table, test: Table, candidate: dict[str, Any]) -> float:
    size, labels = len(load(train)[1]), load(test)[1]
    return float(np.mean(predict(candidate, train, test, np.arange(size), size + np.arange(len(labels))) == labels))


def tuning_loop(train: Table, executor: Executor | None = None) -> Loop:
    return spearpoint_loop(
        name="intents",
        components=COMPONENTS,
        start=START,
        attempt=train.attempt,
        tasks=range(len(load(train)[1])),
        batch=True,  # one fit answers every task
        trials=1,  # and gives the same answers each time
        executor=executor,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("--test", help="a CSV with the same columns, which the search never sees")
    parser.add_argument("--text", default="text", help="the column of texts (default: text)")
    parser.add_argument("--label", default="category", help="the column of labels (default: category)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--db", default="loopledger.db")
    args = parser.parse_args()
    train, test = Table(args.train, args.text, args.label), args.test and Table(args.test, args.text, args.label)
    texts, labels = load(train)
    if len(set(labels)) < 2 or len(labels) < 2 * FOLDS:
        raise LedgerError(f"{args.train} needs at least {2 * FOLDS} labelled rows and two different labels")
    if test:
        load(test)  # a fault in this file should not wait for the search to end
    # The tasks are row numbers, so the id is what ties a run to the file's contents.
    run_id = f"intents-{hashlib.sha256(repr((texts, labels.tolist())).encode()).hexdigest()[:8]}-{args.seed}"

    with Ledger(args.db) as ledger, ProcessPoolExecutor(args.workers) as pool:
        run = ledger.run(tuning_loop(train, pool), {}, id=run_id, seed=args.seed)
        print(spearpoint_report(ledger, run.id))
    if test:
        before, after = accuracy(train, test, START), accuracy(train, test, run.best.state.candidate)
        print(f"Test accuracy: {before:.3f} at the start, {after:.3f} tuned")


if __name__ == "__main__":
    try:
        main()
    except LedgerError as error:
        sys.exit(str(error))
