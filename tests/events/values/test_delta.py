import copy

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopledger.events.errors import ValueRefused
from loopledger.events.values.delta import diff, difference, patch, size
from loopledger.events.values.tree import encode

leaves = st.sampled_from([0, 1, 1.0, True, None, "", "a" * 100, "a" * 500, "a" * 500 + "b", (1,), -0.0, 0.0])
keys = st.sampled_from(["a", "b", "c", "$keys", "$parts", "new", 1])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(keys, inner), max_leaves=25)


@given(values, values, st.lists(values, max_size=3))
def test_a_delta_applied_to_the_old_value_gives_the_new_one(one, other, shared):
    old, new = encode([*shared, one, {"k": one}]), encode([other, *shared, {"k": other}])
    untouched = copy.deepcopy(old)
    delta = orjson.loads(orjson.dumps(diff(old, new)))
    assert orjson.dumps(patch(old, delta)) == orjson.dumps(new)
    assert size(delta) <= size(new)
    assert old == untouched


CHAT = [{"role": "user", "content": f"{turn:0200}"} for turn in range(100)]
NEW = {"role": "user", "content": "x" * 200}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CHAT, [*CHAT, NEW]),
        (CHAT, [NEW, *CHAT[1:]]),
        (CHAT, [*CHAT[1:], NEW]),
        ({"args": [CHAT]}, {"args": [[*CHAT, NEW]]}),
        (dict(enumerate(CHAT)), dict(enumerate([*CHAT, NEW]))),
        (tuple(CHAT), (*CHAT, NEW)),
        (str(CHAT), str(CHAT) + "x" * 200),
    ],
)
def test_one_new_item_is_stored_alone(old, new):
    assert size(diff(encode(old), encode(new))) < 350


@pytest.mark.parametrize("delta", [{"$parts": [[0, 9]]}, {"$parts": [{"new": "a"}]}, {"$keys": {}}, {"$parts": 3}])
def test_a_delta_that_does_not_fit_is_refused(delta):
    with pytest.raises(ValueRefused):
        patch([1], delta)


def test_a_difference_names_the_first_path_and_both_values():
    assert difference({"a": [1, {"b": 1}]}, {"a": [1, {"b": True}]}, "state") == ("state.a[1].b", 1, True)
    assert difference({"a": [1]}, {"a": [1]}) is None
