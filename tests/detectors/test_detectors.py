import numpy as np
import pytest
import torch

from ocgnn_scale import load_dataset
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.splits import other_nodes, positives_and_negatives, unlabelled_pool
from ocgnn_scale.decision.tail_scale import TailScale
from ocgnn_scale.decision.weighting import evidence
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.detectors.mahalanobis import Gaussian, Mahalanobis
from ocgnn_scale.engine import Split
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.features.scaling import asinh
from tests.samples import unfitted

NONE = np.empty(0, np.int64)


@pytest.fixture(scope="module")
def demo():
    run = unfitted(load_dataset("demo"))[1]
    run.compute("x")
    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted_on(run, normals, suspects, *operators):
    """An executor with fresh operators, which are fitted on these nodes."""
    run = run.with_operators(operators)
    run.split = Split(normals, normal_sample=normals, reference=normals, suspects=suspects)
    return run


def significance(normal, unlabelled, cases):
    normals, others, known = np.split(
        np.arange(10**5), np.cumsum([len(normal), len(unlabelled), len(cases)])
    )[:3]
    split = Split(normals, anomalies=known, reference=normals, suspects=np.concatenate([others, known]))
    return evidence(torch.cat([normal, unlabelled, cases]).T, split)


def tail_scale(reference, knee=3.0):
    scale = TailScale.fit(reference[None], torch.tensor([knee]))
    return lambda values: scale.apply(values[None])[0]


def test_asinh_is_torchs():
    x = torch.tensor([-1e4, -3, -0.1, 0, 0.5, 40])
    torch.testing.assert_close(asinh(x), x.asinh())


def test_fitted_nodes_get_the_distance_that_they_would_have_if_left_out(demo):
    normals, detector = np.arange(60), Mahalanobis()
    run = fitted_on(demo, normals, NONE, detector, detector.gaussian)
    left_out = torch.cat(
        [
            fitted_on(demo, np.delete(normals, i), NONE, Gaussian()).rows("gaussian", [i])[:, 0]
            for i in normals
        ]
    )
    torch.testing.assert_close(detector.held_out_values(run, normals), left_out, rtol=0.03, atol=0)
    assert (run["features"][:60] < 0.97 * left_out).all()


def test_cross_fitting_shows_no_difference_between_two_random_samples(demo, rng):
    (normals, others), detector = np.split(rng.permutation(3000)[:400], 2), LinearDiscriminant()
    run = fitted_on(demo, normals, others.repeat(2), detector)
    nodes, is_other = run.split.compared, np.arange(600) >= 200
    assert ranking_metrics(run["contrast"].numpy()[nodes], is_other)["auroc"] > 0.62
    assert ranking_metrics(detector.held_out_values(run, nodes).numpy(), is_other)["auroc"] < 0.56


def test_the_discriminant_finds_a_community_that_no_normal_belongs_to(demo):
    outside = np.arange(3000) % 5 == 0
    normals = np.flatnonzero(~outside)[:300]
    values = fitted_on(demo, normals, np.setdiff1d(np.arange(3000), normals), LinearDiscriminant())[
        "contrast"
    ]
    assert ranking_metrics(values.numpy(), outside)["auroc"] > 0.85
    assert abs(values[normals].mean()) < 1e-4


def test_the_scale_is_minus_the_log_of_the_tail_and_grows_linearly_past_the_knee():
    reference = torch.linspace(0, 1, 10_001)
    found = tail_scale(reference)(torch.tensor([-5, 0.5, 0.9, 1, 100, 1e6]))
    np.testing.assert_allclose(found[:3], -np.log([1, 0.5, 0.1]), atol=1e-3)
    assert (found.diff() > 0).all()
    assert float(found[-1] / found[-2]) == pytest.approx(1e4, rel=0.02)
    assert tail_scale(reference, torch.inf)(torch.tensor([1e6])) < 40


def test_a_detector_that_varies_only_by_rounding_adds_nothing():
    values = 3 + 1e-6 * torch.linspace(0, 1, 100)
    assert tail_scale(values)(values).max() < 1e-3


def test_there_is_no_evidence_until_a_detector_sets_the_unlabelled_nodes_apart():
    normal, others = torch.randn(5000, 3, generator=torch.Generator().manual_seed(0)).split([1000, 4000])
    assert significance(normal, others, normal[:0]).max() < 1.7
    others[:800, 0] += 4
    others[:800, 1] -= 4
    z = significance(normal, others, normal[:0])
    assert z[0] > 7.5 and z[1] == 0


def test_a_few_known_anomalies_are_enough_to_pick_the_detector_that_shows_them():
    normal, anomalous = torch.randn(505, 3, generator=torch.Generator().manual_seed(0)).split([500, 5])
    z = significance(normal, normal[:0], anomalous + torch.tensor([0, 4, -4]))
    assert z[1] > 5.5 and z[0] < 2 and z[2] == 0


def test_the_unlabelled_nodes_lose_degrees_that_no_normal_has(demo, rng):
    graph = demo.graph
    normals = np.flatnonzero(graph.degrees >= 8)[::4]
    unlabelled = unlabelled_pool(graph, other_nodes(graph, normals), normals, NONE, rng)[0]
    assert graph.degrees[unlabelled].min() == 8
    assert len(unlabelled) == (graph.degrees >= 8).sum() - len(normals)


def test_fair_normals_keep_the_anomalies_and_the_held_out_among_the_unlabelled(demo, rng):
    graph = demo.graph
    normals, held_out = np.split(rng.permutation(np.flatnonzero(graph.y == 0))[:500], [400])
    unlabelled = unlabelled_pool(graph, other_nodes(graph, normals), normals, held_out, rng)[0]
    assert np.isin(np.flatnonzero(graph.y), unlabelled).mean() > 0.9
    assert np.isin(held_out, unlabelled).mean() > 0.9
    assert not np.isin(normals, unlabelled).any()


def test_presumed_normals_hold_almost_no_anomaly(demo, rng):
    normals = positives_and_negatives(demo, Roles()).train
    assert len(normals) == pytest.approx(2100, abs=2)
    assert demo.graph.y[normals].sum() <= 3
