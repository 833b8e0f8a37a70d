import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from ocgnn_scale.evaluation.metrics import flag_metrics, ranking_metrics


@pytest.mark.parametrize("levels", [1, 4, 10_000])
def test_ranking_metrics_equal_scikit_learns_with_ties_or_without(levels):
    random = np.random.default_rng(levels)
    anomalous = random.random(500) < 0.2
    scores = np.floor(levels * random.random(500) ** np.where(anomalous, 0.5, 1))
    expected = [roc_auc_score(anomalous, scores), average_precision_score(anomalous, scores)]
    assert list(ranking_metrics(scores, anomalous).values()) == pytest.approx(expected)


def test_metrics_that_have_no_meaning_are_none():
    assert ranking_metrics(np.arange(3.0), np.zeros(3)) == {"auroc": None, "average_precision": None}
    assert flag_metrics([0, 0], [0, 1]) == {"precision": None, "recall": 0, "false_alarms": 0}
