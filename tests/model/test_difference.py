"""The one comparison of two copies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetui.model.difference import Difference

copies = st.lists(st.sampled_from("abcdef"), max_size=7)


@pytest.mark.parametrize(
    ("theirs", "only_ours", "only_theirs", "traits"),
    [
        ("abc", "", "", {"needs_only_appends", "needs_only_inserts"}),
        ("abab", "c", "", {"needs_only_appends", "needs_only_inserts"}),
        ("ac", "b", "", {"has_hole", "needs_only_inserts"}),
        ("acb", "", "", {"is_reordered"}),
        ("abx", "c", "x", set()),
    ],
)
def test_how_a_copy_differs(theirs, only_ours, only_theirs, traits):
    found = Difference("abc", theirs)
    assert (found.only_ours, found.only_theirs) == (list(only_ours), list(only_theirs))
    every_trait = ("has_hole", "is_reordered", "needs_only_appends", "needs_only_inserts")
    assert {trait for trait in every_trait if getattr(found, trait)} == traits


@given(copies, copies)
def test_a_repair_appends_exactly_when_a_verdict_sees_only_a_missing_tail(ours, theirs):
    found = Difference(ours, theirs)
    is_only_a_tail = not (found.has_hole or found.is_reordered or found.only_theirs)
    assert found.needs_only_appends == is_only_a_tail
