import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopledger.events.values.tree import encode
from loopledger.tools.changes import changes
from loopledger.tools.outline import WHOLE, Cutter, outline
from loopledger.tools.pages.scales import scale
from loopledger.tools.wording import duration, round_dollars

RECORDS = [{"n": number} for number in range(4)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (1, True, {"x": "-1 +true"}),
        (
            {"a": {"b": 1}, "$c": 2},
            {"a": {"b": 2}, "d e": None},
            {"x.a.b": "-1 +2", "x['$c']": "-2", "x['d e']": "+null"},
        ),
        ([1], [1, 2, 3], {"x[1:3]": "+[2, 3]"}),
        (RECORDS[:3], RECORDS[1:], {"x[0]": '-{"n": 0}', "x[2]": '+{"n": 3}'}),
        (RECORDS, [*RECORDS[:3], {"n": 9}], {"x[3].n": "-3 +9"}),
        ("a\nb\nc\nd", "a\nb\nC\nd", {"x": " b -c +C  d"}),
        ("a\nb", "a\r\nb", {"x": "…only line endings changed"}),
        ({1}, math.inf, {"x": "-[1] +inf"}),
    ],
)
def test_a_change_names_the_place_and_shows_only_what_differs(old, new, expected):
    found = changes({"x": encode(old), "same": [1]}, {"x": encode(new), "same": [1]}, Cutter(1200))
    assert {change.path: " ".join(line.sign + line.text for line in change.lines) for change in found} == expected


def test_a_long_line_keeps_the_word_that_changed_wherever_it_is():
    old = "word " * 2000
    for room in (300, WHOLE):
        ((_, (went, came)),) = changes({"x": old + "red " + old}, {"x": old + "blue " + old}, cutter := Cutter(room))
        assert (went.parts[1::2], came.parts[1::2]) == (["red"], ["blue"])
        assert cutter.has_cut == (len(came.text) < 400) == (room == 300)


@given(*[st.lists(st.sampled_from(["a", "b c", "b d", ""]), min_size=2, max_size=12)] * 2)
def test_a_whole_difference_accounts_for_every_line(old, new):
    found = changes({"x": "\n".join([*old, "end"])}, {"x": "\n".join([*new, "end"])}, Cutter(WHOLE))
    went, came = (Counter(line.text for each in found for line in each.lines if line.sign == sign) for sign in "-+")
    assert Counter(old) - went + came == Counter(new)


def test_a_large_value_has_a_line_for_each_part_and_its_texts_as_they_are():
    value = {"prompt": "Dear sir,\nhello.", "tries": [{"text": "a\nb"}, 2], "seen": {3}}
    assert (
        outline(encode(value))
        == "prompt:\n  Dear sir,\n  hello.\ntries:\n  - text:\n      a\n      b\n  - 2\nseen: [3]"
    )


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=4))
def test_an_axis_keeps_any_numbers_in_order_and_in_view_under_distinct_labels(values):
    axis = scale(values)
    places = [axis(value) for value in sorted(values)]
    assert places == sorted(places) and 0 <= places[0] <= places[-1] <= 100
    assert 2 <= len(axis.ticks) == len({tick.label for tick in axis.ticks}) <= 8


def test_money_and_time_are_rounded_for_reading_but_never_to_nothing():
    assert [round_dollars(nanos) for nanos in (0, 1, 438_912_345, 1_234_567_891_234)] == [
        "$0.00",
        "$0.000000001",
        "$0.4389",
        "$1,234.57",
    ]
    assert [duration(time) for time in (1200, 59_990_000, 3_725e6)] == ["1.2 ms", "1 min", "1 h 2 min"]
