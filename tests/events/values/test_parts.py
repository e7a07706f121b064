import pytest

from loopledger.events.values.parts import with_part
from loopledger.events.values.tree import decode, encode


@pytest.mark.parametrize(
    ("value", "other", "path", "expected"),
    [
        (
            {"a": 1, "b.c": {"d": 1, "e": 1}},
            {"a": 2, "b.c": {"d": 2, "e": 2}},
            "b.c.d",
            {"a": 1, "b.c": {"d": 2, "e": 1}},
        ),
        ({"a": 1}, {"a": 2, "$new": 2}, "$new", {"a": 1, "$new": 2}),
        ([(1, 1), 1], [(2, 2), 2], "0.-1", [(1, 2), 1]),
        ({1: [1, 1], 2: 1}, {1: [2, 2], 2: 2}, "1.0", {1: [2, 1], 2: 1}),
        ({"a": [], "b": 1}, {"a": [2], "b": 2}, "a.0", {"a": [2], "b": 1}),
        (None, {"a": 2}, "a", {"a": 2}),
    ],
)
def test_only_the_part_is_carried_over(value, other, path, expected):
    assert decode(with_part(encode(value), encode(other), path)) == expected
