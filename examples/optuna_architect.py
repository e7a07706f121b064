"""Let Optuna propose Spearpoint's candidates, through ask and tell.

    python examples/optuna_architect.py

The system reads handwritten digits, from the set that comes with scikit-learn. Optuna only proposes: Spearpoint still
pays for each attempt once, and keeps a proposal only if its gain is beyond the noise.
"""

from functools import cache

import optuna
from optuna.distributions import CategoricalDistribution
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, Normalizer, StandardScaler

from loopledger.engine import Ledger, Loop
from loopledger.loops.spearpoint import Attempt, Brief, spearpoint_loop, spearpoint_report

COMPONENTS = {
    "scaling": ["off", "binary", "unit-length", "standard"],
    "dimensions": [None, 4, 16, 32],
    "model": ["naive-bayes", "ridge", "neighbours"],
}
digits = cache(lambda: load_digits(return_X_y=True))


def optuna_architect(brief: Brief) -> list[dict]:
    """Up to three new candidates. The study is built afresh from the brief, so a resumed run has lost nothing."""
    space = {name: CategoricalDistribution(options) for name, options in brief.components.items()}
    sampler = optuna.samplers.TPESampler(seed=brief.seed, n_startup_trials=4)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for known in brief.measured:
        study.enqueue_trial(known.candidate)
        study.tell(study.ask(space), known.scores.snr)

    seen = [known.candidate for known in brief.measured]
    proposals = []
    for _ in range(50):
        candidate = study.ask(space).params
        if candidate not in seen + proposals:
            proposals.append(candidate)
        if len(proposals) == 3:
            break
    return proposals


def read_digits(candidate: dict, rows: list[int], seed: int) -> list[Attempt]:
    images, labels = digits()
    pipeline = make_pipeline(
        {"binary": Binarizer(threshold=8), "unit-length": Normalizer(), "standard": StandardScaler()}.get(
            candidate["scaling"]
        ),
        candidate["dimensions"] and PCA(candidate["dimensions"], random_state=seed),
        {"naive-bayes": GaussianNB(), "ridge": RidgeClassifier(), "neighbours": KNeighborsClassifier()}[
            candidate["model"]
        ],
    )
    answers = cross_val_predict(pipeline, images, labels, cv=KFold(3, shuffle=True, random_state=seed))
    return [Attempt(passed=bool(answers[row] == labels[row])) for row in rows]


def digits_loop() -> Loop:
    return spearpoint_loop(
        name="digits",
        components=COMPONENTS,
        start={"scaling": "standard", "dimensions": 4, "model": "naive-bayes"},
        attempt=read_digits,
        tasks=range(len(digits()[1])),
        batch=True,
        trials=2,
        architect=optuna_architect,
    )


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with Ledger(":memory:") as ledger:
        print(spearpoint_report(ledger, ledger.run(digits_loop(), {}, seed=0).id))
