import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopledger.events.values.tree import encode
from loopledger.tools.pages.changes import changes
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
        ("a" * 999 + "b", "a" * 999 + "c", {"x": f"-…{'a' * 40}b +…{'a' * 40}c"}),
        ({1}, math.inf, {"x": '-[1] +"inf"'}),
    ],
)
def test_a_change_names_the_place_and_shows_only_what_differs(old, new, expected):
    found = changes({"x": encode(old), "same": [1]}, {"x": encode(new), "same": [1]})
    assert {change.path: " ".join(map("".join, change.lines)) for change in found} == expected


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
