"""Generated graphs: a small demo with planted anomalies, and heavy-tailed graphs of any size."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import from_arrays
from ocgnn_scale.graph.build import RawGraph, RawRelation, check_width
from ocgnn_scale.graph.csr import EdgeChunk
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_NODES
from ocgnn_scale.system.threads import in_threads

VERSION = 1
"""Part of the name of a cached graph. Raise it whenever the generator's output changes."""

_HOMOPHILY = 0.65  # share of edges that are drawn within a class
_SIGNAL = 2.0  # length of a class's mean feature vector; the noise has variance 1 in every column
_RELABELLED = 0.05  # share of nodes whose label is drawn again, so that no detector is perfect
_SLOTS = 256
_EDGES_AT_ONCE = 1 << 19
_VALUES_AT_ONCE = 1 << 21


class Size(NamedTuple):
    nodes: int
    edges: int
    """Undirected pairs drawn. The few that repeat are merged."""
    features: int
    classes: int = 10


PRESETS = {"arxiv": Size(169_343, 1_166_243, 128, 40), "products": Size(2_449_029, 61_859_140, 100, 47)}


def parse_size(name: str) -> Size:
    """The size that `synthetic:arxiv` or `synthetic:NODES,EDGES,FEATURES` stands for."""
    text = name.removeprefix("synthetic:").replace("_", "").replace(" ", "")
    if text in PRESETS:
        return PRESETS[text]
    if not re.fullmatch(r"\d{1,18},\d{1,18},\d{1,18}", text):
        presets = ", ".join([*(f"synthetic:{preset}" for preset in PRESETS), "synthetic:mag"])
        raise InputError(f"{name}: write {presets} or synthetic:NODES,EDGES,FEATURES in whole numbers")
    size = Size(*map(int, text.split(",")))
    check_width(size.features, name)
    if not 2 <= size.nodes <= MAX_NODES:
        raise InputError(f"{name}: choose 2 to {MAX_NODES:,} nodes")
    if size.edges > (pairs := math.comb(size.nodes, 2)):
        raise InputError(f"{name}: {size.nodes:,} nodes have only {pairs:,} pairs; ask for fewer edges")
    return size


def synthetic(size: Size) -> RawGraph:
    """A degree-corrected block model, generated in chunks that each have a seed of their own.

    The node of rank r has an expected degree proportional to 1/√r, which is a power law of exponent 3, and
    belongs to the class of slot r mod 256. Ranks are scattered over the positions, so that neighbours are no
    nearer in memory than they are in a real graph.
    """
    rng = np.random.default_rng(0)
    slots = min(_SLOTS, size.nodes)
    shares = np.cumsum(1 / np.arange(2, size.classes + 2))  # a few large classes and many small ones
    slot_class = rng.permutation(np.searchsorted(shares / shares[-1], (np.arange(slots) + 0.5) / slots))
    partners = np.stack([rng.choice(np.flatnonzero(slot_class == own), 256) for own in slot_class])
    strangers = rng.random(partners.shape) > _HOMOPHILY
    partners[strangers] = rng.integers(slots, size=strangers.sum())  # [slots, 256] the other end's slot
    means = rng.standard_normal((size.classes, size.features), np.float32)
    means *= _SIGNAL / math.sqrt(max(1, size.features))
    stride = _stride(size.nodes)

    planted, y = memory.allocate(size.nodes, np.uint8), memory.allocate(size.nodes, np.int32)
    for rows in _steps(size.nodes, _VALUES_AT_ONCE):
        ranks = np.arange(rows.start, rows.stop)
        positions = ranks * stride % size.nodes
        planted[positions] = labels = slot_class[ranks % slots]
        y[positions] = np.where(rng.random(len(ranks)) < _RELABELLED, rng.permutation(labels), labels)

    def edges(rows: slice) -> EdgeChunk:
        rng, count = np.random.default_rng([1, rows.start]), rows.stop - rows.start
        ranks = (rng.random((2, count)) ** 2 * size.nodes).astype(np.int64)
        slot = ranks % slots
        ranks[1] += partners[slot[0], rng.integers(256, size=count, dtype=np.uint8)] - slot[1]
        source, target = ranks * stride % size.nodes
        return source, target, None

    def features(rows: slice) -> NDArray[np.float32]:
        rng = np.random.default_rng([2, rows.start])
        x = rng.standard_normal((rows.stop - rows.start, size.features), np.float32)
        x += means[planted[rows]]
        return x

    return RawGraph(
        "synthetic",
        size.nodes,
        in_threads(edges, _steps(size.edges, _EDGES_AT_ONCE)),
        in_threads(features, _steps(size.nodes, _VALUES_AT_ONCE // max(1, size.features))),
        {"y": y},
    )


class TypedSize(NamedTuple):
    nodes: dict[str, int]
    """The first type has the features and the labels."""
    edges: dict[RelationKey, int]
    features: int
    classes: int


MAG = TypedSize(
    {"paper": 736_389, "author": 1_134_649, "field_of_study": 59_965, "institution": 8_740},
    {
        ("paper", "cites", "paper"): 5_416_271,
        ("author", "writes", "paper"): 7_145_660,
        ("paper", "has_topic", "field_of_study"): 7_505_078,
        ("author", "affiliated_with", "institution"): 1_043_998,
    },
    128,
    349,
)
TYPED_PRESETS = {
    "synthetic:mag": MAG,
    "synthetic:mag-small": TypedSize(
        {name: count // 200 for name, count in MAG.nodes.items()},
        {key: count // 200 for key, count in MAG.edges.items()},
        16,
        10,
    ),
}


def synthetic_typed(size: TypedSize) -> RawGraph:
    """`synthetic` for the first type and its own relation. Other relations have the same tails, at random."""
    entity, *others = size.nodes
    own = next(key for key in size.edges if key[0] == key[2] == entity)
    plain = synthetic(Size(size.nodes[entity], size.edges[own], size.features, size.classes))
    assert plain.edges is not None

    def edges(key: RelationKey, seed: int, rows: slice) -> EdgeChunk:
        draws = np.random.default_rng([seed, rows.start]).random((2, rows.stop - rows.start)) ** 2
        source, target = (
            (draw * nodes).astype(np.int64) * _stride(nodes) % nodes
            for draw, nodes in zip(draws, (size.nodes[key[0]], size.nodes[key[2]]), strict=True)
        )
        return source, target, None

    relations = [RawRelation(own, plain.edges, plain.origin)] + [
        RawRelation(key, in_threads(partial(edges, key, seed), _steps(count, _EDGES_AT_ONCE)), plain.origin)
        for seed, (key, count) in enumerate(size.edges.items(), 3)
        if key != own
    ]
    types = [RawGraph(plain.origin, size.nodes[name], None, node_type=name) for name in others]
    return RawGraph.typed(plain.origin, [replace(plain, edges=None, node_type=entity), *types], relations)


def demo() -> RawGraph:
    """3,000 nodes in 5 communities, of which 120 are anomalies (label 1) of three kinds."""
    rng = np.random.default_rng(0)
    nodes, communities, width, links = 3000, 5, 16, 12_000
    community = np.arange(nodes) % communities
    x = rng.standard_normal((communities, width))[community] + 0.7 * rng.standard_normal((nodes, width))
    source, target = (rng.random((2, links)) ** 1.3 * nodes).astype(np.int64)
    target += np.where(rng.random(links) < 0.92, community[source] - community[target], 0)
    edges: list[NDArray[Any]] = [np.stack([source, target])]

    odd, misplaced, ringed = anomalies = rng.choice(nodes, (3, 40), replace=False)
    x[odd] += 1.2 * rng.standard_normal((len(odd), width))  # unusual features
    x[misplaced] = x[(misplaced + 1) % nodes]  # the usual features of another community
    edges += [np.stack(np.meshgrid(ring, ring)).reshape(2, -1) for ring in ringed.reshape(4, -1)]  # cliques
    y = np.isin(np.arange(nodes), anomalies)
    return from_arrays("demo", np.concatenate(edges, axis=1), x, y=y)


def _stride(nodes: int) -> int:
    """Multiplying by it scatters ranks over the positions."""
    return next(step for step in range(int(0.618 * nodes), nodes) if math.gcd(step, nodes) == 1)


def _steps(total: int, step: int) -> Iterator[slice]:
    """Chunks of a fixed size, since they seed the generators."""
    return (slice(low, min(low + step, total)) for low in range(0, total, step))
