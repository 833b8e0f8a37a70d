import numpy as np
import pytest
import torch
from sklearn.tree import ExtraTreeRegressor

from ocgnn_scale import kernels
from ocgnn_scale.detectors.forest import _as_arrays
from ocgnn_scale.features.ranks import quantile_cuts, ranks_among


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("rows", [0, 1, 33, 700])
def test_stored_trees_predict_what_scikit_learn_does(backend, rows):
    """The trees are grown on ranks, of columns with ties, and evaluated on the values of other rows."""
    x = torch.randn(1200, 5, generator=torch.Generator().manual_seed(0))
    x[:, :2] = x[:, :2].round()
    cuts = quantile_cuts(x[700:], 255)
    ranks = ranks_among(cuts, x).numpy()
    target = (x[700:, 0] * x[700:, 3]).numpy()
    trees = [
        ExtraTreeRegressor(max_depth=depth, min_samples_leaf=3, random_state=depth).fit(ranks[700:], target)
        for depth in (1, 4, 8)
    ]
    parts = zip(*(_as_arrays(tree.tree_, cuts.numpy()) for tree in trees), strict=True)
    columns, thresholds, values = (torch.from_numpy(np.stack(part)) for part in parts)
    with kernels.use_backend(backend):
        found = kernels.average_trees(x[:rows], columns, thresholds, values[:, 255:])
    expected = np.mean([tree.predict(ranks) for tree in trees], 0)[:rows]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_column_that_the_rows_lack_is_refused():
    columns = torch.tensor([[3]], dtype=torch.int32)
    with pytest.raises(ValueError, match="columns"):
        kernels.average_trees(torch.zeros(2, 3), columns, torch.zeros(1, 1), torch.zeros(1, 2))
