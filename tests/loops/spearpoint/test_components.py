"""`Range` and `Text`."""

import math

import pytest

from loopledger.engine import BadInput, LedgerError, effect
from loopledger.loops.spearpoint import Range, Text, chat_rewriter
from loopledger.tools import report as page

from ...chat_server import chat_server, completion

WORDS = ["ash", "birch", "cedar", "elm", "fir"]


def test_numbers_are_tuned_on_their_own_scales(search):
    def system(c, task, seed):
        return {
            "score": math.exp(
                -(math.log10(c["rate"] / 0.003) ** 2) / 4 - (c["share"] - 0.7) ** 2 - (c["depth"] - 9) ** 2 / 99
            )
        }

    components = {"rate": Range(1e-5, 1, log=True), "share": Range(0, 1), "depth": Range(3, 22, step=3)}
    report = search(system, components=components, start={"rate": 1, "share": 0.123456, "depth": 21}, target_snr=1)
    assert report.best_scores.snr > 0.97 and report.best_candidate["depth"] == 9
    assert {
        (type(c["depth"]), c["depth"] % 3, 1e-5 <= c["rate"] <= 1, 0 <= c["share"] <= 1) for c, _, _ in search.calls
    } == {(int, 0, True, True)}


@pytest.mark.parametrize("bad", [(1, 1), (0, math.inf), (0, 1, 0), (0, 1, 2), (0, 1, None, True), ("0", "1")])
def test_a_senseless_range_is_refused(bad):
    with pytest.raises(BadInput, match="a Range"):
        Range(*bad)


@pytest.mark.parametrize("start", [11, 3, "4", True])
def test_a_start_outside_its_range_is_refused(search, start):
    with pytest.raises(BadInput, match="which is not in its Range"):
        search(components={"n": Range(0, 10, step=2)}, start={"n": start})


def knowing(candidate, task, seed):
    word = WORDS[task % 5]
    return {
        "passed": word in candidate["prompt"] and candidate.get("on", True),
        "output": [task],
        "feedback": f"Say {word}",
        "usd": 0.001,
    }


def test_a_text_is_rewritten_from_its_failures_within_the_budget(search, ledger):
    seen = []

    def rewrite(text, failures):
        seen.extend((text, each) for each in failures)
        return f"{text} {failures[0].feedback.split()[1]}"

    components = {"prompt": Text(effect(rewrite, reserve=0.01)), "on": [False, True]}
    report = search(knowing, components=components, start={"prompt": "<b>", "on": False}, budget_usd=2, reserve=0.001)
    assert (
        report.best_scores.axes.efficacy == 1 and report.total_cost_usd <= 2 and ledger.replay(search.loop, "run-1").ok
    )
    assert all(each.output == [each.task] and each.feedback == f"Say {WORDS[each.task % 5]}" for _, each in seen)
    html = page(ledger, "run-1")
    assert "Which components matter" in html and "<code>prompt</code> &lt;b&gt; -&gt; &lt;b&gt; " in html


def test_a_text_that_wins_on_other_tasks_is_kept_as_a_parent(search):
    """The way to the best goes through a text that is worse on the whole."""
    passes = {"start": range(20), "niche": range(28, 40), "best": range(40)}
    rewrite = Text(lambda text, failures: {"start": "niche", "niche": "best"}[text])
    report = search(
        lambda c, task, seed: task in passes[c["prompt"]], components={"prompt": rewrite}, start={"prompt": "start"}
    )
    assert report.best_candidate == {"prompt": "best"}


def test_a_gain_that_is_only_on_the_tasks_shown_is_warned_of(search):
    rewrite = Text(lambda text, failures: " ".join([text, *(f"[{each.task}]" for each in failures)]))
    report = search(
        lambda c, task, seed: f"[{task}]" in c["prompt"], components={"prompt": rewrite}, start={"prompt": ""}
    )
    assert any("tasks whose failures the rewriter saw" in warning for warning in report.warnings)


def test_a_rewriter_that_never_works_stops_the_run(search):
    with pytest.raises(LedgerError, match=r"no rewrite of 'prompt' has worked.*must give a text"):
        search(knowing, components={"prompt": Text(lambda text, failures: None)}, start={"prompt": ""})


def test_the_ready_rewriter_asks_a_chat_model_and_is_charged(search):
    with chat_server(answer=lambda _: completion(f"So:\n<text>\n{' '.join(WORDS)}\n</text>")) as server:
        rewrite = chat_rewriter("m", price=(1, 2), base_url=server.url, goal="It names trees.")
        report = search(
            knowing, components={"prompt": Text(rewrite)}, start={"prompt": "Go"}, budget_usd=5, reserve=0.001
        )
    assert report.best_candidate == {"prompt": " ".join(WORDS)} and search.run.spent.tokens == 120 * len(
        server.requests
    )
    assert all(
        part in server.requests[0]["messages"][0]["content"]
        for part in ("It names trees.", "<text>\nGo\n", "feedback: Say ")
    )
