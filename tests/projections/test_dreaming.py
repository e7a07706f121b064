from hypothesis import given
from hypothesis import strategies as st

from loopledger.projections import Memory, dream


def experiences(*groups):
    """Each group is a count and the fields that its experiences share."""
    fields = [shared for count, shared in groups for _ in range(count)]
    return [Memory(**{"text": f"try {n}", "number": n} | shared) for n, shared in enumerate(fields, 1)]


def test_a_lesson_abstracts_the_experiences_that_it_cites():
    [lesson] = dream(
        experiences(
            (2, {"strategy": "cache", "success": True, "features": {"size": 2}}),
            (1, {"strategy": "cache", "success": True, "features": {"size": 8}, "importance": 0.8, "text": "Halved."}),
            (1, {"strategy": "cache", "success": True, "importance": 0.29}),
        )
    )
    assert (lesson.kind, lesson.title, lesson.strategy, lesson.success) == ("lesson", "cache succeeded", "cache", True)
    assert lesson.data == {"description": "cache succeeded 3 times, with size 2 to 8."}
    assert lesson.text.endswith("For example: Halved.")
    assert (lesson.evidence, lesson.features, lesson.importance) == ([1, 2, 3], {"size": 4}, 0.6)


def test_the_hundred_most_important_become_ten_lessons():
    lessons = dream(iter(experiences((500, {"importance": 0.3}), (100, {"importance": 0.9}), (9, {}))))
    assert [lesson.evidence for lesson in lessons] == [list(range(n, n + 10)) for n in range(501, 601, 10)]


def test_a_strategy_that_succeeded_often_gives_one_lesson_with_an_example_in_ten():
    [lesson] = dream(experiences((30, {"strategy": "cache", "success": True})))
    assert (lesson.title, lesson.evidence) == ("cache succeeded", list(range(1, 31)))
    assert lesson.text.endswith("For example: try 1 | try 11 | try 21")


def test_many_successes_do_not_crowd_out_a_failure():
    failure = {"strategy": "retry", "success": False, "importance": 0.3}
    lessons = dream(experiences((1, failure), (300, {"strategy": "cache", "success": True, "importance": 1})))
    assert [lesson.evidence for lesson in lessons if lesson.title == "retry failed"] == [[1]]


def test_nothing_important_teaches_nothing():
    assert dream(experiences((5, {"importance": 0.1}), (5, {"kind": "lesson"}))) == []


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from([True, False, None]), st.floats(0, 1)), max_size=300))
def test_lessons_are_few_and_each_kept_experience_is_cited_once_under_its_own_outcome(rows):
    memories = experiences(*[(1, {"strategy": f"s{s}", "success": ok, "importance": i}) for s, ok, i in rows])
    lessons = dream(memories)
    cited = [number for lesson in lessons for number in lesson.evidence]
    assert len(cited) == len(set(cited)) == min(100, sum(importance >= 0.3 for *_, importance in rows))
    assert len(lessons) <= 10 + len(cited) / 10
    assert all(memories[number - 1].success == lesson.success for lesson in lessons for number in lesson.evidence)


def test_a_failure_keeps_its_strategys_name_among_many_that_succeeded():
    successes = [(5, {"strategy": f"way {n}", "success": True}) for n in range(12)]
    assert "guess failed" in [
        lesson.title for lesson in dream(experiences(*successes, (1, {"strategy": "guess", "success": False})))
    ]
