import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocgnn_scale.decision.calibration import Budget, Conformal, require_normals
from ocgnn_scale.errors import InputError


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=120), st.integers(1, 99))
def test_a_score_is_above_the_threshold_exactly_when_its_p_value_is_within_the_rate(held_out, percent):
    conformal, scores = Conformal(np.sort(np.float32(held_out))), np.arange(-1, 32, 0.5)
    rate = max(percent / 100, 1 / (len(held_out) + 1))
    np.testing.assert_array_equal(scores > conformal.threshold(rate), conformal.p_values(scores) <= rate)


@pytest.mark.parametrize(("rate", "flagged"), [(0.01, 2), (0.05, 10), (0.29, 58)])
def test_of_exchangeable_scores_the_share_asked_for_is_flagged(rate, flagged):
    scores = np.arange(200, dtype=np.float32)
    assert sum(s > Conformal(scores[scores != s]).threshold(rate) for s in scores) == flagged


def test_too_few_normals_for_a_rate_is_an_error_that_says_how_many_are_needed():
    require_normals(99, 0.01)
    with pytest.raises(InputError, match=r"at least 99 held-out normals.* there are 98"):
        require_normals(98, 0.01)


def test_the_default_rate_rises_to_the_least_that_few_normals_allow():
    few = Conformal(np.arange(9, dtype=np.float32))
    assert few.default_rate == 0.1
    assert "10%, the least that 9 held-out normals allow" in few.describe(few.default_rate)
    assert Conformal(np.arange(19, dtype=np.float32)).default_rate == 0.05


@pytest.mark.parametrize(("nodes", "error"), [(1000, 0), (1_000_000, 10)])
def test_a_budget_flags_the_top_share(nodes, error):
    scores = np.random.default_rng(0).permutation(nodes).astype(np.float32)
    assert (scores > Budget.of(scores).threshold(0.03)).sum() == pytest.approx(0.03 * nodes, abs=error)
