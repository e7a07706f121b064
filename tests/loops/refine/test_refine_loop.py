import asyncio
import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import BaseModel

from loopledger.engine import LedgerError, effect, stop
from loopledger.loops.refine import Validator, print_progress, refine_loop

TASK = {"task": "count"}


def scripted(results, told=None, **settings):
    """Drafts are 0, 1, 2 and so on, and draft n is judged results[n]."""

    def validate(draft):
        if isinstance(results[draft], Exception):
            raise results[draft]
        return results[draft]

    def refine(draft, feedback):
        if told is not None:
            told.append(feedback)
        return draft + 1

    return refine_loop(**{"generate": lambda task: 0, "validate": validate, "refine": refine} | settings)


@pytest.mark.parametrize(
    ("scores", "settings", "reason", "best"),
    [
        ([0.5, 0.85, 0.95], {}, "threshold_met", 2),
        ([1.0], {}, "threshold_met", 0),
        ([0.0], {"threshold": 0}, "threshold_met", 0),
        ([0.0] * 4, {}, "progress_stalled", 0),
        ([0.3], {"max_iterations": 1}, "max_iterations", 0),
        ([n / 20 for n in range(10)], {}, "max_iterations", 9),
        ([0.8, 0.3, 0.7, 0.4], {}, "progress_stalled", 0),
        ([0.5, 0.5, 0.5, 0.6, 0.6, 0.6, 0.6], {}, "progress_stalled", 3),
        ([0.56, 0.57, 0.58, 0.589], {"stall_after": 1}, "progress_stalled", 3),
        ([0.5, 0.5000001, 0.5000001], {"epsilon": 0, "stall_after": 1}, "progress_stalled", 1),
        ([0.949, 0.95], {"stall_after": 1, "max_iterations": 2}, "threshold_met", 1),
        ([0.5, 0.5], {"stall_after": 1, "max_iterations": 2}, "progress_stalled", 0),
    ],
)
def test_a_run_ends_on_its_last_score_with_the_best_draft_and_refines_no_further(
    ledger, scores, settings, reason, best
):
    told = []
    run = ledger.run(scripted(scores, told, **settings), TASK)
    assert (run.reason, run.iterations, len(told)) == (reason, len(scores), len(scores) - 1)
    assert (run.best.state.draft, run.best.score) == (best, scores[best])
    assert ledger.verify(run.id).ok


@pytest.mark.parametrize(
    ("result", "confidence", "raw"),
    [
        ({"confidence": 0.4, "details": {"fused_confidence": 0.9}, "passed": True}, 0.4, 0.4),
        (SimpleNamespace(confidence=0, passed=True, handle=object()), 0, 0),
        ({"confidence": None, "details": {"fused_confidence": 0.7}, "passed": True}, 0.7, 0.7),
        (SimpleNamespace(details=SimpleNamespace(fused_confidence=0.7)), 0.7, 0.7),
        (SimpleNamespace(details={}, passed=True), 1, 1),
        ({"passed": False}, 0, 0),
        (np.float32(0.5), 0.5, 0.5),
        (np.True_, 1, 1),
        (-0.1, 0, -0.1),
        (1.1, 1, 1.1),
    ],
)
def test_each_shape_of_result_is_read_and_clamped_with_the_raw_value_kept(ledger, result, confidence, raw):
    loop = scripted([result], max_iterations=1)
    run = ledger.run(loop, TASK)
    assert (run.best.score, run.state.history[0].raw) == (confidence, raw)
    assert ledger.replay(loop, run.id).ok


def test_the_refiner_gets_the_feedback_the_stage_and_the_history(ledger):
    told = []
    ledger.run(scripted([{"confidence": 0.799, "feedback": ["Wider.", "Bolder."]}, 0.8, 0.899, 0.9, 1], told), TASK)
    assert [each.stage for each in told] == ["LAYOUT", "STYLE", "STYLE", "POLISH"]
    assert (told[0].text, told[0].confidence, told[0].task) == ("Wider.\nBolder.", 0.799, "count")
    assert told[1].text == "The confidence is 0.800, and must reach 0.95."
    assert [(each.iteration, each.confidence) for each in told[2].history] == [(1, 0.799), (2, 0.8), (3, 0.899)]


def test_users_can_name_their_own_stages(ledger):
    run = ledger.run(scripted([0.2, 0.5, 1], stages={"outline": 0.5, "prose": 0.9}), TASK)
    assert [each.stage for each in run.state.history] == ["outline", "prose", "prose"]


@pytest.mark.parametrize("bad", [OSError("down"), math.nan, None, "0.9", {"score": 1}, {"passed": "false"}])
def test_a_validators_error_keeps_the_confidence_and_is_neither_progress_nor_a_stall(ledger, bad):
    told = []
    loop = scripted([0.6, 0.6, bad, bad, 0.6, bad, 0.6], told)
    run = ledger.run(loop, TASK)
    assert (run.reason, run.iterations) == ("progress_stalled", 7)
    assert [n for n, each in enumerate(run.state.history) if each.error] == [2, 3, 5]
    assert told[2].confidence == 0.6
    assert told[2].text.startswith("The draft could not be validated.")
    assert ledger.replay(loop, run.id).ok


def test_three_errors_in_a_row_fail_the_run_and_a_resume_validates_again(ledger):
    results = [0.5, *[OSError("down")] * 3]
    with pytest.raises(LedgerError, match="3 times in a row, last with OSError: down"):
        ledger.run(scripted(results), TASK, id="r")
    assert (ledger.get("r").status, ledger.get("r").best.score) == ("failed", 0.5)
    results[3] = 1
    assert ledger.run(scripted(results), TASK, id="r").best.state.draft == 3


class Essay(BaseModel):
    text: str
    confidence: float


@dataclass
class Sketch:
    text: str
    confidence: float


@pytest.mark.parametrize("kind", [dict, Essay, Sketch])
def test_without_a_validator_the_draft_carries_its_confidence_and_keeps_its_type(ledger, kind):
    def generate(task) -> kind:
        return kind(text=task, confidence=0.5)

    def refine(draft, feedback):
        assert type(draft) is kind
        return kind(text="better", confidence=0.96)

    loop = refine_loop(generate=generate, refine=refine)
    run = ledger.run(loop, TASK)
    assert (run.reason, run.best.state.draft) == ("threshold_met", kind(text="better", confidence=0.96))
    assert ledger.replay(loop, run.id).ok


def test_a_given_draft_is_refined_and_none_is_generated(ledger):
    run = ledger.run(scripted([0, 0, 0.5, 1], generate=None), TASK | {"draft": 2})
    assert ([each.confidence for each in run.state.history], run.state.draft) == ([0.5, 1], 3)


def test_effects_keep_their_terms_and_a_budget_ends_with_the_best_draft(ledger):
    validate = effect(lambda draft: SimpleNamespace(confidence=draft / 10, usd=0.1), reserve=0.2, cost=lambda r: r.usd)
    loop = scripted([], validate=validate, refine=effect(lambda draft, feedback: draft + 1, reserve=0.3))
    run = ledger.run(loop, TASK, stop=[stop.budget(usd=1)])
    assert (run.reason, run.spent.usd, run.best.state.draft) == ("budget_exhausted", 0.9, 2)


def test_async_functions_work(ledger):
    async def validate(draft):
        await asyncio.sleep(0)
        return {"confidence": draft / 2}

    assert asyncio.run(ledger.arun(scripted([], validate=validate), TASK)).best.state.draft == 2


def always(result):
    return lambda draft: result


@pytest.mark.parametrize(
    ("validators", "confidence"),
    [
        ({"visual": 0.2, "behaviour": 1, "accessibility": 0.5, "performance": 0}, 0.07 + 0.25 + 0.1),
        ({"visual": 0.2, "behaviour": 1, "accessibility": None}, (0.07 + 0.25) / 0.6),
        ({"a": Validator(always(1), weight=3, reliability=0.5), "b": -0.05}, 1.5 / 2.5),
    ],
)
def test_validators_fuse_by_weight_and_reliability(ledger, validators, confidence):
    validate = {name: each if isinstance(each, Validator) else always(each) for name, each in validators.items()}
    assert ledger.run(scripted([], validate=validate, max_iterations=1), TASK).best.score == pytest.approx(confidence)


def test_validators_that_all_give_the_threshold_meet_it(ledger):
    validate = dict.fromkeys(["visual", "behaviour", "accessibility", "performance"], always(0.95))
    assert ledger.run(scripted([], validate=validate), TASK).reason == "threshold_met"


@pytest.mark.parametrize(
    ("first", "terms"), [(None, {}), (0.9, {}), ({"confidence": 1, "passed": False}, {}), (0.97, {"minimum": 0.99})]
)
def test_a_required_validator_that_is_missing_or_fails_blocks_the_threshold(ledger, first, terms):
    told = []
    validate = {"looks": always(1), "safe": Validator([first, 1].__getitem__, weight=0.1, required=True, **terms)}
    run = ledger.run(scripted([], told, validate=validate), TASK)
    assert told[0].confidence > 0.95
    assert told[0].text.startswith("safe: is required")
    assert (run.reason, run.best.state.draft) == ("threshold_met", 1)


def test_gains_elsewhere_are_progress_while_a_required_validator_still_fails(ledger):
    validate = {"looks": lambda draft: draft / 6, "safe": Validator(lambda draft: draft == 6, required=True)}
    assert ledger.run(scripted([], validate=validate), TASK).reason == "threshold_met"


def test_a_blocked_draft_meets_no_lower_target_set_at_the_start_or_by_a_fork(ledger):
    loop = scripted([], validate={"looks": always(1), "safe": Validator(lambda draft: draft == 2, required=True)})
    run = ledger.run(loop, TASK, stop=[stop.target(0.4)])
    assert (run.reason, run.best.state.draft) == ("threshold_met", 2)
    first = ledger.run(loop, TASK, id="first", stop=[stop.max_iterations(1)])
    assert (first.best.score, first.best.state.confidence, first.best.state.draft) == (-0.5, 0.5, 0)
    ledger.fork("first", "lower", stop=[stop.target(0), stop.max_iterations(5)])
    assert ledger.resume(loop, "lower").best.state.draft == 2


def test_a_draft_that_passes_what_is_required_beats_a_more_confident_one_that_does_not(ledger):
    safe = Validator(lambda draft: draft == 0, weight=0, required=True)
    run = ledger.run(scripted([], validate={"looks": [0.4, 0.9].__getitem__, "safe": safe}, max_iterations=2), TASK)
    assert run.best.state.draft == 0


def test_the_state_holds_only_the_latest_draft_and_the_log_gives_the_earlier_ones(ledger):
    loop = scripted([], generate=lambda task: "one", refine=lambda draft, _: "two", validate=lambda d: d == "two")
    run = ledger.run(loop, TASK)
    assert "one" not in run.state.model_dump_json()
    assert [ledger.get(run.id, at=seen.seq).state["draft"] for seen in run.history] == ["one", "two"]


def test_one_validator_crashing_never_leaves_the_others_to_give_full_marks(ledger):
    validate = {"easy": always(1), "hard": lambda draft: 1 / draft}
    run = ledger.run(scripted([], validate=validate), TASK)
    assert "ZeroDivisionError" in run.state.history[0].error
    assert run.best.iteration == 2


def test_each_iteration_prints_its_stage_confidence_change_and_what_to_mend(ledger, capsys):
    results = [{"confidence": 0.5, "feedback": "Wider.\x1b[2J"}, OSError("down"), 0.85, 1.05]
    ledger.run(scripted(results), TASK, on_step=print_progress)
    assert capsys.readouterr().err.splitlines() == [
        "  1  LAYOUT  0.500  +0.500",
        "       Wider. [2J",
        "  2  LAYOUT  0.500  error",
        "       The draft could not be validated. OSError: down",
        "  3  STYLE   0.850  +0.350",
        "  4  POLISH  1.000  +0.150  (clamped from 1.05)",
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 95},
        {"threshold": math.nan},
        {"epsilon": -0.1},
        {"stall_after": 0},
        {"max_iterations": 0},
        {"stages": {"late": 0.9, "early": 0.5}},
        {"validate": {}},
        {"validate": {"a": 0.5}},
        {"refine": None},
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings):
    with pytest.raises(LedgerError, match=next(iter(settings))):
        scripted([], **settings)


def test_a_refiner_that_returns_nothing_is_named(ledger):
    with pytest.raises(LedgerError, match="refine returned None"):
        ledger.run(scripted([0.5], refine=lambda draft, feedback: None), TASK)


@pytest.mark.parametrize("score", [2, -1, math.inf])
def test_a_score_on_another_scale_is_an_error_and_no_success(ledger, score):
    with pytest.raises(LedgerError, match=r"not from 0 to 1.*scale=10"):
        ledger.run(scripted([], validate=always(score)), TASK)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("result", "confidence"), [(2, 0.2), ({"confidence": 10}, 1), ({"passed": True}, 1)])
def test_a_validator_can_say_what_its_scale_is(ledger, result, confidence, named):
    validator = Validator(always(result), scale=10)
    run = ledger.run(scripted([], validate={"judge": validator} if named else validator, max_iterations=1), TASK)
    assert run.best.score == confidence


@pytest.mark.parametrize("named", [False, True])
def test_a_high_confidence_that_did_not_pass_does_not_meet_the_threshold(ledger, named):
    refusing = always({"confidence": 0.97, "passed": False})
    run = ledger.run(scripted([], validate={"a": refusing, "b": always(1)} if named else refusing), TASK)
    assert run.reason == "progress_stalled" and "did not pass" in run.state.feedback
