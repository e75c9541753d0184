"""Properties of the reducer."""

import math

from hypothesis import given
from hypothesis import strategies as st

from nsysdoc.experiment.reduce import smallest


@given(st.integers(1, 200), st.data())
def test_the_reducer_finds_exactly_what_is_needed_in_few_tests(count, data):
    needed = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3))
    asked = set()
    found = smallest(range(count), lambda part: asked.add(part) or needed <= set(part))
    assert set(found) == needed
    assert len(asked) <= len(needed) * (math.log2(count) + 3)


@given(st.sets(st.frozensets(st.integers(0, 5), min_size=1)), st.booleans())
def test_the_reducer_is_sound_when_nothing_is_monotonic(enough, first_likely):
    enough.add(frozenset(range(6)))
    found = frozenset(smallest(range(6), lambda part: frozenset(part) in enough, first_likely=first_likely))
    assert found in enough
    assert not any(found - {item} in enough for item in found)


def test_the_reducer_prefers_two_early_items_to_a_late_one():
    assert smallest("abcd", lambda part: "d" in part or {"a", "c"} <= set(part)) == ("a", "c")
