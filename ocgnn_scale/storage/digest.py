"""How `--resume` tells a run from others: by its settings, and by short checksums of its data."""

import json
import zlib
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.generations import generation_of
from ocgnn_scale.system.threads import in_threads

if TYPE_CHECKING:
    from ocgnn_scale.datasets.protocol import Protocol, Roles
    from ocgnn_scale.graph import Graph

Job = dict[str, Any]
"""What a run was asked to do: its settings, and under "data" a digest of its input."""

GENERATION = "behavior:"
"""In a digest, it comes before the generation of the columns of behaviour, unless that is the first."""

_PIECE_BYTES = 16 << 20
_FIRST_ROLES = ("normals", "validation", "anomalies", "labelled", "classes")
_graphs: "WeakKeyDictionary[Graph, list[str]]" = WeakKeyDictionary()  # a run asks for its digest twice


def job_difference(saved: Job, job: Job) -> str | None:
    """How a saved job differs from this one, in words. A setting that it does not know is no difference."""
    for name, value in json.loads(json.dumps(job)).items():
        if saved.get(name, value) != value:
            before, now = ("unset" if part is None else part for part in (saved[name], value))
            return "other data" if name == "data" else f"{name} {before}, not {now}"
    return None


def data_digest(graph: "Graph", roles: "Roles") -> str:
    """A digest of all that training reads. Checkpoints hold it, so its value for given data never changes.

    Roles that the first checkpoint format did not have count only where they hold something.
    """
    if graph not in _graphs or graph.store is None:  # only a store's arrays cannot have changed
        parts = [graph.indptr, graph.indices, graph.x, graph.weights]
        _graphs[graph] = list(in_threads(array_digest, parts))
    arrays = [getattr(roles, name) for name in _FIRST_ROLES]
    further = [
        f"{name}:{array_digest(nodes)}"
        for name, nodes in sorted(vars(roles).items())
        if name not in _FIRST_ROLES and nodes is not None and np.size(nodes)
    ]
    if (generation := generation_of(graph.encoding)) > 1:
        further.append(f"{GENERATION}{generation}")
    return "-".join([*_graphs[graph], *map(array_digest, arrays), *further, *_typed_digest(graph)])


def _typed_digest(graph: "Graph") -> list[str]:
    """One checksum of the other types and the relations, or none for a plain graph."""
    parts: list[object] = [(name, array_digest(part.x)) for name, part in graph.other_types.items()]
    for relation in graph.relations:
        parts += [relation.key, *map(array_digest, (relation.indptr, relation.indices, relation.weights))]
    return [f"typed:{zlib.crc32(json.dumps([graph.node_type, parts]).encode()):x}"] if parts else []


def run_digest(graph: "Graph", protocol: "Protocol") -> str:
    """A digest of all that a run's results depend on, which includes the ids and the evaluation labels."""
    arrays = [protocol.test, protocol.truth, protocol.validation, graph.row_counts]
    if isinstance(graph, EdgeGraph):
        arrays += [part.x for part in graph.whole.types.values()]
        for events in graph.whole.events:
            arrays += [events.sources, events.targets, events.times, *(one.values for one in events.columns)]
    if graph.ids is not None:
        ids = graph.ids.cast("large_string")
        _, offsets, text = ids.buffers()
        bounds = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
        arrays += [np.diff(bounds), np.frombuffer(text, np.uint8)[bounds[0] : bounds[-1]]]
    return "-".join([data_digest(graph, protocol.roles), *map(array_digest, arrays)])


def array_digest(array: Any) -> str:
    """The CRC-32 of an array's bytes. Of an array past 1 GiB, it reads evenly spaced pieces."""
    content = np.ascontiguousarray([] if array is None else array).reshape(-1).view(np.uint8)
    step, checksum = _PIECE_BYTES * max(1, -(-len(content) // (1 << 30))), len(content) % 2**32
    for first in range(0, len(content), step):
        checksum = zlib.crc32(content[first : first + _PIECE_BYTES].data, checksum)
    return f"{checksum:x}"
