import math
import random

import pytest

from loopledger.loops.noise import mean_interval, paired_gain, t_critical, unpaired_gain


@pytest.mark.parametrize("confidence", [0.5, 0.9, 0.95, 0.99])
def test_critical_values_match_the_closed_forms_for_one_and_two_degrees_of_freedom(confidence):
    assert t_critical(1, confidence) == pytest.approx(math.tan(math.pi * confidence / 2), abs=1e-5)
    assert t_critical(2, confidence) == pytest.approx(confidence * math.sqrt(2 / (1 - confidence**2)), abs=1e-5)


@pytest.mark.parametrize(("freedom", "t"), [(4, 2.776), (9, 2.262), (30, 2.042), (1_000_000, 1.960)])
def test_critical_values_match_the_table(freedom, t):
    assert t_critical(freedom) == pytest.approx(t, abs=5e-4)


def test_a_mean_has_the_margin_of_its_standard_error():
    interval = mean_interval([1, 2, 3, 4, 5])
    assert (interval.low, interval.high) == pytest.approx((1.0368, 4.9632), abs=1e-4)


def test_unequal_spreads_get_welchs_degrees_of_freedom():
    # All of the spread is in the second sample, so only its two degrees of freedom count.
    interval = unpaired_gain([5, 5, 5, 5], [6, 7, 8])
    assert (interval.mean, interval.margin) == pytest.approx((2, 4.302653 / math.sqrt(3)))


def test_pairing_finds_a_gain_that_the_spread_between_tasks_hides():
    before, after = [10, 50, 90, 130], [11, 51.2, 90.9, 131]
    assert paired_gain(before, after).low > 0 > unpaired_gain(before, after).low


def test_one_sample_proves_nothing_and_equal_samples_have_no_noise():
    assert unpaired_gain([1], [9, 9]).margin == paired_gain([1], [9]).margin == math.inf
    assert unpaired_gain([0.1] * 3, [0.2] * 3).margin == 0


def test_pure_noise_passes_for_a_gain_about_one_time_in_forty():
    draw = random.Random(1).gauss
    gains = [unpaired_gain([draw(0, 1) for _ in range(5)], [draw(0, 2) for _ in range(5)]) for _ in range(1000)]
    assert 12 <= sum(gain.low > 0 for gain in gains) <= 38
