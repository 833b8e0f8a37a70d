"""How well scores rank anomalies. scikit-learn gives the same values, but is slow to import."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def ranking_metrics(scores: NDArray[Any], anomalous: NDArray[Any]) -> dict[str, float | None]:
    """AUROC and average precision, or None for both unless there are normal nodes and anomalies."""
    anomalous = np.asarray(anomalous, bool)
    found, others = np.sort(scores[anomalous]), np.sort(scores[~anomalous])
    if not len(found) or not len(others):
        return {"auroc": None, "average_precision": None}
    below, not_above = others.searchsorted(found, "left"), others.searchsorted(found, "right")
    hits = len(found) - found.searchsorted(found, "left")  # anomalies that score at least as high as each one
    return {
        "auroc": float((below.mean() + not_above.mean()) / (2 * len(others))),
        "average_precision": float((hits / (hits + len(others) - below)).mean()),
    }


def flag_metrics(flagged: NDArray[Any], anomalous: NDArray[Any]) -> dict[str, float | None]:
    """Precision, recall and false-alarm rate of the flags. A share of nothing is None."""
    flagged, anomalous = np.asarray(flagged, bool), np.asarray(anomalous, bool)
    shares = {
        "precision": anomalous[flagged & ~anomalous.all()],  # with no normal node it would always be 1
        "recall": flagged[anomalous],
        "false_alarms": flagged[~anomalous],
    }
    return {name: float(values.mean()) if len(values) else None for name, values in shares.items()}


def precision_at(scores: NDArray[Any], anomalous: NDArray[Any], count: int) -> float:
    """The share of anomalies among the `count` highest scores. Nodes that tie for the last place share it."""
    anomalous, count = np.asarray(anomalous, bool), min(count, len(scores))
    last = np.partition(scores, -count)[-count]
    above = anomalous[scores > last]
    return float((above.sum() + (count - len(above)) * anomalous[scores == last].mean()) / count)
