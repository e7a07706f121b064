"""Tries the candidate that is to stand on the held-out suites. The decision is made, so they cannot sway it."""

from .allowance import Allowance
from .buyer import Suite
from .candidates import key
from .experiment import Experiment
from .held_out import Submission, plan
from .settings import distinct


def campaign(experiment: Experiment) -> list[Submission]:
    """No battlefield spends more than its share. One that this does not cover to the end has no score."""
    settings, search, buyer = experiment.settings, experiment.search, experiment.buyer
    candidate, earlier = search.standing, [entry for past in search.history for entry in past.submissions]
    done = {entry.battlefield for entry in earlier if entry.scores and key(entry.candidate) == key(candidate)}
    costs = {name: cost for name, cost in Allowance(experiment).campaign_costs().items() if name not in done}
    if not costs:
        return []
    fields, shares = (
        {field.name: field for field in settings.battlefields},
        plan(costs, min(buyer.funds.left()[0] / 1e9, 1e12)),
    )
    seeds, submissions = [(search.seeds[0] + turn) % 2**31 for turn in range(settings.trials)], list[Submission]()
    for name in sorted(costs, key=costs.__getitem__):
        scores, bar, tasks = None, fields[name].score_to_beat, distinct(fields[name].tasks)
        if name in shares:
            suite = Suite(tasks, settings.levels_of(tasks))
            keep = max(0, buyer.funds.left()[0] - round(shares[name] * 1e9)), 0
            grid = buyer.grid(candidate, seeds, suite, keep=keep)
            scores = experiment.scored(candidate, grid).scores if grid else None
        submissions.append(
            Submission(
                battlefield=name,
                candidate=candidate,
                status="unaffordable" if not scores else "won" if scores.consistency.pass_at_1 > bar else "lost",
                score_to_beat=bar,
                share_usd=shares.get(name, 0),
                scores=scores,
            )
        )
    return submissions
