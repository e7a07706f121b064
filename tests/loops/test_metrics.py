import pytest

from loopledger.loops.metrics import MetricError, read_metrics, read_score, read_spend
from loopledger.loops.shell import GAP


@pytest.mark.parametrize(
    "output",
    [
        "0.25",
        "building\nseed: 7\n 0.25 \n\n",
        "accuracy: 0.25\nstatus: ok\n",
        "accuracy=.25",
        "val loss = 2.5e-1",
        "seed: 7\nMETRIC accuracy=0.25\n3\n",
        "seconds: 9\nscore: +0.25\n",
        "loss: 0.9\nloss: 0.25\ndone\n",
        "\ufeffloss:\t0.25\r\n",
        "10%\r100%\r\x1b[32m0.25\x1b[0m\n",
        "quality: 0.25\nspent_usd: 3\n",
    ],
)
def test_the_score_is_found_in_each_form(output):
    assert read_score(output) == 0.25


def test_a_line_may_hold_several_pairs_and_a_metric_line_wins():
    output = "METRIC loss=0.5 pass@1=1\nepoch: 3, loss: 9\nsee http://example.org:80\n"
    assert read_metrics(output) == {"loss": 0.5, "pass@1": 1, "epoch": 3}


@pytest.mark.parametrize(
    ("output", "name", "message"),
    [
        ("", None, "printed nothing"),
        (" \n", "loss", "printed nothing"),
        ("12\nall done\n", None, "printed no metric"),
        ("a: 1\nb: 2\n", None, r"several metrics \(a, b\)"),
        ("Loss: 1\n", "loss", "no metric 'loss', only Loss"),
        ("loss: 0.3\nloss: nan\n", "loss", "'nan' for loss"),
        ("loss: 0.3\nloss:\n", "loss", "'' for loss"),
        ("inf\n", None, "'inf' for the score"),
        ("1e999\n", None, "'1e999'"),
        ("rate: 1,234\n", None, "'1,234' for rate"),
        ("time: 12 ms\n", None, "'12 ms' for time"),
        ("93%\n", None, "'93%'"),
    ],
)
def test_a_missing_or_unclear_value_is_an_error_that_names_it(output, name, message):
    with pytest.raises(MetricError, match=message):
        read_score(output, name)


def test_a_line_that_was_cut_is_not_read():
    assert read_metrics(f"a: 1\nb: 12{GAP}c: 3\nd: 4\n") == {"a": 1, "d": 4}


def test_spend_is_read_only_from_its_own_names():
    assert read_spend("METRIC spent_usd=0.12\nspent_tokens: 900\n") == (0.12, 900)
    assert read_spend("tokens: 5\ncost: 3\n") == (None, None)


@pytest.mark.parametrize("line", ["spent_usd: -1", "spent_usd: null", "spent_usd: $3", "spent_tokens: 1.5"])
def test_unusable_spend_is_an_error(line):
    with pytest.raises(MetricError, match="spent_"):
        read_spend(line)
