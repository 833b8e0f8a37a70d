"""`edges-v2` holds the first stored model of edges, its tables and its results. It is never written again.

The model has learned from labels, and reads every kind of column: numbers with gaps, categories, the ends'
own features, and relations with and without times.
"""

from pathlib import Path

import numpy as np
import pytest

from ocgnn_scale import OCGNN, load_dataset

FOLDER = Path(__file__).parents[1] / "fixtures" / "edges-v2"


def test_the_first_model_of_edges_gives_the_results_that_it_gave():
    detector, recorded = OCGNN.load(FOLDER, device="cpu"), dict(np.load(FOLDER / "results.npz"))
    graph = load_dataset(FOLDER / "bank.toml", encoding=detector.encoding_)
    found = detector.score_table(graph) | {"embedding": detector.embed(graph)}
    assert detector.threshold_ == pytest.approx(recorded.pop("threshold"))
    assert (found["flagged"] != recorded.pop("flagged")).sum() <= 1  # a held-out normal is on the threshold
    np.testing.assert_allclose(found["p_value"], recorded.pop("p_value"), atol=0.02)  # one step is 1/55
    for name, expected in recorded.items():
        np.testing.assert_allclose(found[name], expected, atol=3e-4, err_msg=name)
