"""Several graphs with the same features, side by side as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.csr import Csr
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.relation import Relation
from ocgnn_scale.system import memory


def disjoint_union(graphs: Sequence[Graph], like: Graph) -> Graph:
    """The nodes of each graph after those of the one before, with no edge from one graph to another.

    It has the types and the relations of `like`, and only what a model computes its scores from.
    """
    parts: dict[str, dict[str, Any]] = {}
    for name, model in like.types.items():
        nodes = [graph.types[name] for graph in graphs if name in graph.types] or [model]
        sizes, counts = [part.num_nodes for part in nodes], [part.row_counts for part in nodes]
        parts[name] = _stacked(nodes, sizes, sizes, model)._asdict() | {
            "x": _joined([part.x for part in nodes]),
            "row_counts": None if any(part is None for part in counts) else _joined(counts),
            "directed": model.directed,
            "feature_names": model.feature_names,
            "node_type": name,
        }
    others = {name: Graph(**parts[name]) for name in like.other_types}

    relations = []
    for model_relation in like.relations:
        name, source, target = model_relation.name, model_relation.source, model_relation.target
        held = [
            next((one for one in graph.relations if one.key == model_relation.key), None) for graph in graphs
        ]
        sources, targets = (
            [graph.types[end].num_nodes if end in graph.types else 0 for graph in graphs]
            for end in (source, target)
        )
        targets[-1] += len(parts[target]["x"]) - sum(targets)  # where no graph has the type
        rows = _stacked(held, sources, targets, model_relation)
        relations.append(Relation(name, source, target, *rows, reverse=model_relation.reverse))
    return Graph(
        **parts[like.node_type], other_types=others, relations=tuple(relations), encoding=like.encoding
    )


def _stacked(
    blocks: Sequence[Graph | Relation | None], sources: list[int], targets: list[int], like: Graph | Relation
) -> Csr:
    """The block-diagonal matrix. A block of None has no edges."""
    size = sum(block.num_edges for block in blocks if block is not None)
    indptr, indices = memory.allocate(sum(targets) + 1, np.int64), memory.allocate(size, np.int32)
    weights = None if like.weights is None else memory.allocate(size, np.float32)
    row = column = done = 0
    for block, width, height in zip(blocks, sources, targets, strict=True):
        indptr[row + 1 : row + height + 1] = done
        if block is not None:
            indptr[row + 1 : row + height + 1] += block.indptr[1:]
            part, done = slice(done, done + block.num_edges), done + block.num_edges
            np.add(block.indices, column, out=indices[part])
            if weights is not None:
                weights[part] = 1 if block.weights is None else block.weights
        row, column = row + height, column + width
    return Csr(indptr, indices, weights)


def _joined(arrays: Sequence[Any]) -> NDArray[Any]:
    joined = memory.allocate((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    return np.concatenate(arrays, out=joined)
