import numpy as np
import pytest
import torch

from ocgnn_scale import load_dataset
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.ranks import SOLO
from ocgnn_scale.settings import Settings
from ocgnn_scale.views.contrast import Contrast
from ocgnn_scale.views.fixed import Gaussian, compress
from ocgnn_scale.views.lesson import Lesson
from ocgnn_scale.views.preparation import profile
from ocgnn_scale.views.weighting import Scale, weigh

NONE = np.empty(0, np.int64)


@pytest.fixture(scope="module")
def demo():
    return profile(load_dataset("demo"), Settings(), Statistics(), SOLO)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_compress_is_asinh():
    x = torch.tensor([-1e4, -3, -0.1, 0, 0.5, 40])
    torch.testing.assert_close(compress(x), x.asinh())


def test_fitted_nodes_get_the_distance_that_they_would_have_if_left_out(demo):
    normals = np.arange(60)
    gaussian = Gaussian.fit(demo, normals)
    left_out = torch.stack([Gaussian.fit(demo, np.delete(normals, i)).measure(demo)[0][i] for i in normals])
    torch.testing.assert_close(gaussian.measure(demo, fitted_on=normals)[0][:60], left_out, rtol=0.03, atol=0)
    assert (gaussian.measure(demo)[0][:60] < 0.97 * left_out).all()


def test_cross_fitting_shows_no_contrast_between_two_random_samples(demo, rng):
    normals, pool = np.split(rng.permutation(3000)[:400], 2)
    contrast, cross_fitted = Contrast.fit(demo, normals, pool.repeat(2), rng)
    pooled = np.arange(600) >= 200
    in_sample = contrast.measure(demo)[np.concatenate([normals, pool.repeat(2)])]
    assert ranking_metrics(in_sample.numpy(), pooled)["auroc"] > 0.62
    assert ranking_metrics(cross_fitted.numpy(), pooled)["auroc"] < 0.56


def test_the_contrast_finds_a_community_that_no_normal_belongs_to(demo, rng):
    outside = np.arange(3000) % 5 == 0
    normals = np.flatnonzero(~outside)[:300]
    contrast, _ = Contrast.fit(demo, normals, np.setdiff1d(np.arange(3000), normals), rng)
    values = contrast.measure(demo)
    assert ranking_metrics(values.numpy(), outside)["auroc"] > 0.85
    assert abs(values[normals].mean()) < 1e-4


def test_surprise_is_minus_the_log_of_the_tail_and_grows_linearly_past_the_knee():
    scale = Scale.fit(torch.linspace(0, 1, 10_001))
    found = scale.apply(torch.tensor([-5, 0.5, 0.9, 1, 100, 1e6]))
    np.testing.assert_allclose(found[:3], -np.log([1, 0.5, 0.1]), atol=1e-3)
    assert (found.diff() > 0).all()
    assert float(found[-1] / found[-2]) == pytest.approx(1e4, rel=0.02)
    assert scale._replace(knee=torch.tensor(torch.inf)).apply(torch.tensor([1e6])) < 40


def test_a_view_that_varies_only_by_rounding_adds_nothing():
    values = 3 + 1e-6 * torch.linspace(0, 1, 100)
    assert Scale.fit(values).apply(values).max() < 1e-3


def test_weights_stay_near_the_prior_until_a_view_sets_the_pool_apart():
    normal, pooled = torch.randn(5000, 3, generator=torch.Generator().manual_seed(0)).split([1000, 4000])
    none, prior = normal[:0], torch.tensor([0.5, 1.5, 2])
    torch.testing.assert_close(weigh(normal, pooled, none, prior), prior / 4, atol=0.02, rtol=0)
    pooled[:800, 0] += 4
    pooled[:800, 1] -= 4
    weights = weigh(normal, pooled, none, prior)
    assert weights[0] > 0.9
    assert weights[1] < weights[2]


def test_a_few_known_anomalies_are_enough_to_pick_the_view_that_shows_them():
    normal, anomalous = torch.randn(505, 3, generator=torch.Generator().manual_seed(0)).split([500, 5])
    weights = weigh(normal, normal[:0], anomalous + torch.tensor([0, 4, -4]), torch.ones(3))
    assert weights[1] > 0.85


def test_the_pool_loses_degrees_that_no_normal_has(demo, rng):
    graph = demo.passes.graph
    normals = np.flatnonzero(graph.degrees >= 8)[::4]
    pool = Lesson.from_normals(graph, normals, NONE, NONE, rng).pool
    assert graph.degrees[pool].min() == 8
    assert len(pool) == (graph.degrees >= 8).sum() - len(normals)


def test_fair_normals_keep_the_anomalies_and_the_held_out_in_the_pool(demo, rng):
    graph = demo.passes.graph
    normals, held_out = np.split(rng.permutation(np.flatnonzero(graph.y == 0))[:500], [400])
    pool = Lesson.from_normals(graph, normals, held_out, NONE, rng).pool
    assert np.isin(np.flatnonzero(graph.y), pool).mean() > 0.9
    assert np.isin(held_out, pool).mean() > 0.9
    assert not np.isin(normals, pool).any()


def test_presumed_normals_hold_almost_no_anomaly(demo, rng):
    normals = Lesson.without_normals(demo, NONE, rng).normals
    assert len(normals) == pytest.approx(2100, abs=2)
    assert demo.passes.graph.y[normals].sum() <= 3
