"""Small graphs and quick fits that many tests share."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import torch

from ocgnn_scale import OCGNN, Graph, presets
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.fitting import new_model
from ocgnn_scale.gnn.sampling import BlockSampler
from ocgnn_scale.graph.normalization import adjacency, as_tensor

KEY = torch.tensor([7])


def random_graph(nodes=60, edges=200, features=5, seed=0, weighted=False, **options):
    """Degrees are uneven, and the last three nodes have no edges."""
    random = np.random.default_rng(seed)
    edge_index = ((nodes - 3) * random.random((2, edges)) ** 2).astype(int)
    x = random.standard_normal((nodes, features), np.float32)
    return Graph.from_edges(
        edge_index, x, weights=random.random(edges) + 0.5 if weighted else None, **options
    )


def edge_index_of(graph):
    targets = np.repeat(np.arange(graph.num_nodes), graph.degrees)
    return torch.tensor(np.stack([graph.indices, targets]))


def sample(encoder, graph, seeds=None, key=KEY, first_hop=None):
    neighbors = adjacency(graph, encoder.normalization, encoder.self_loops)
    seeds = torch.arange(graph.num_nodes) if seeds is None else torch.as_tensor(seeds)
    return BlockSampler(neighbors, as_tensor(graph.x), encoder.fanout, first_hop)(seeds, key)


def quick(**settings):
    return OCGNN(**{"recipe": "paper", "steps": 20, "device": "cpu"} | settings)


def unfitted(graph, **settings):
    """A model of the default preset, and an executor that fits its operators as they are needed."""
    model = new_model(OCGNN(device="cpu", **settings), graph, Roles())
    return model, model.executor(graph, fitting=True)


def state(detector):
    return {name: value.clone() for name, value in detector.model_.network.state_dict().items()}


def same_state(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def default_with_example_detector():
    """The default preset with one more line: the detector of examples/own_detector.py."""
    names = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_detector.py")) | vars(presets)
    before, after = inspect.getsource(presets.default).split("StructureDensity(),")
    exec(f"{before}StructureDensity(), NeighborResidual(),{after}", names)
    return presets.PRESETS["default"]._replace(build=names["default"])
