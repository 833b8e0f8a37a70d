"""A graph as an operator: its normalised adjacency, for the kernels, and its Laplacians, for SciPy.

With A the weighted adjacency, plus I where there are self loops, and D its row sums:

    none           A                   combinatorial Laplacian    D - A
    symmetric      D^-1/2 A D^-1/2     symmetric Laplacian        I - D^-1/2 A D^-1/2
    random-walk    D^-1 A              random-walk Laplacian      I - D^-1 A
"""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import BFLOAT16, Graph
from ocgnn_scale.graph.relation import Relation, RelationKey
from ocgnn_scale.kernels import Neighbors

NORMALIZATIONS = {"none": (0.0, 0.0), "symmetric": (-0.5, -0.5), "random-walk": (-1.0, 0.0)}
"""The powers of D to the left and to the right of A."""

_LAPLACIANS = {"combinatorial": "none", "symmetric": "symmetric", "random-walk": "random-walk"}


def as_tensor(array: NDArray[Any]) -> Tensor:
    """A graph's array as a tensor on the same memory, which may be read-only: never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == BFLOAT16 else tensor


def adjacency(graph: Graph, normalization: str | None = "random-walk", self_loops: bool = False) -> Neighbors:
    """Rows whose `mean` reduction applies the normalised adjacency. None gives the bare neighbour lists.

    Every normalisation is written as a mean times the degree in the whole graph. So the mean over a sample
    of a row is an unbiased estimate of the full layer, with no correction left to make.
    """
    rows = _bare_rows(graph, graph.num_nodes)
    if normalization is None or (normalization == "random-walk" and graph.weights is None and not self_loops):
        return rows
    left, right = _factors(graph, normalization, self_loops)
    return rows._replace(
        weight=None if graph.weights is None else as_tensor(graph.weights),
        row_scale=torch.from_numpy(left * graph.degrees.astype(np.float32)),
        column_scale=torch.from_numpy(right) if NORMALIZATIONS[normalization][1] else None,
        loop=torch.from_numpy(left * right) if self_loops else None,
    )


def relation_adjacency(
    graph: Graph, key: RelationKey, normalization: str | None = "random-walk"
) -> Neighbors:
    """Likewise for one relation. To the right of A, D holds what each source sends in that relation."""
    relation = next((relation for relation in graph.relations if relation.key == key), None)
    if relation is None:
        known = ", ".join(str(relation.key) for relation in graph.relations)
        raise InputError(f"the graph has no relation {key}; it has {known or 'only one kind of edge'}")
    rows = _bare_rows(relation, graph.types[relation.source].num_nodes)
    if normalization is None or (normalization == "random-walk" and relation.weights is None):
        return rows
    left, right = _diagonals(relation.strengths, normalization)[0], None
    if NORMALIZATIONS[normalization][1]:
        right = torch.from_numpy(_diagonals(graph.opposite(relation).strengths, normalization)[1])
    return rows._replace(
        weight=None if relation.weights is None else as_tensor(relation.weights),
        row_scale=torch.from_numpy(left * relation.degrees.astype(np.float32)),
        column_scale=right,
    )


def laplacian(graph: Graph, kind: str = "combinatorial") -> Any:
    """A SciPy CSR array. The row of a node with no neighbours is zero, as in `scipy.sparse.csgraph`."""
    from scipy import sparse

    if kind not in _LAPLACIANS:
        raise InputError(f"there is no {kind!r} Laplacian; choose from {', '.join(_LAPLACIANS)}")
    left, right = map(sparse.diags_array, _factors(graph, _LAPLACIANS[kind], self_loops=False))
    weights = np.ones(graph.num_edges, np.float32) if graph.weights is None else graph.weights
    matrix = sparse.csr_array((weights, graph.indices, graph.indptr), shape=(graph.num_nodes,) * 2)
    return (left @ (sparse.diags_array(graph.strengths) - matrix) @ right).tocsr()


def _bare_rows(edges: Graph | Relation, num_sources: int) -> Neighbors:
    indptr = as_tensor(edges.indptr)
    own = torch.arange(len(indptr) - 1, dtype=torch.int32)
    return Neighbors(indptr[:-1], indptr.diff().int(), as_tensor(edges.indices), own, num_sources)


def _factors(graph: Graph, normalization: str, self_loops: bool) -> list[NDArray[np.float32]]:
    return _diagonals(graph.strengths + np.float32(self_loops), normalization)


def _diagonals(strengths: NDArray[np.float32], normalization: str) -> list[NDArray[np.float32]]:
    """The diagonals to the left and to the right of A. A negative power of a zero degree is taken as zero."""
    if normalization not in NORMALIZATIONS:
        raise InputError(
            f"there is no normalization {normalization!r}; choose from {', '.join(NORMALIZATIONS)}"
        )
    return [
        np.power(
            strengths, np.float32(power), out=np.zeros_like(strengths), where=(strengths > 0) | (power == 0)
        )
        for power in NORMALIZATIONS[normalization]
    ]
