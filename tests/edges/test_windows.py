import numpy as np
import pytest

from ocgnn_scale.features.edges.windows import CountWindow, KeyWindow
from ocgnn_scale.graph.events import Events
from ocgnn_scale.graph.pairs import number_pairs
from ocgnn_scale.system import memory

NODES, EDGES = 9, 400


def random_events(seed, target_type="node"):
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(NODES, size=(2, EDGES), dtype=np.int32)
    return Events(
        ("node", "edges", target_type), sources, targets, np.sort(rng.integers(150, size=EDGES)) / 2
    )


def in_calls(seed):
    """Rising places with repeats and gaps, cut into several calls."""
    return np.array_split(np.sort(np.random.default_rng(seed).integers(EDGES, size=120)), 5)


@pytest.mark.parametrize("length", [0.25, 3, 20, 1000])
@pytest.mark.parametrize("target_type", ["node", "other"])
def test_counts_are_those_of_the_earlier_edges_within_the_window(length, target_type):
    events, is_one_type = random_events(1, target_type), target_type == "node"
    pairs = number_pairs(events.sources, events.targets, both_ways=is_one_type)
    window = CountWindow(events, (NODES, NODES), pairs, length)
    for places in in_calls(2):
        for edge, found in zip(places, np.column_stack(window(places)), strict=True):
            matrix, seen = (
                np.zeros((NODES, NODES)),
                np.flatnonzero(events.times[:edge] >= events.times[edge] - length),
            )
            np.add.at(matrix, (events.sources[seen], events.targets[seen]), 1)
            s, t, linked = events.sources[edge], events.targets[edge], matrix > 0
            back, back_linked = matrix.T * is_one_type, linked.T & is_one_type
            mutual = linked & back_linked & ~np.eye(NODES, dtype=bool)
            expected = [matrix[s].sum(), matrix[:, t].sum(), matrix[s, t], back[s].sum(), back[:, t].sum()]
            expected += [back[s, t] * (s != t), linked[s].sum(), linked[:, t].sum(), back_linked[s].sum()]
            expected += [back_linked[:, t].sum(), mutual[s].sum(), mutual[t].sum()]
            assert found.tolist() == expected


@pytest.mark.parametrize("length", [0.25, 3, 20, 1000])
def test_a_summary_is_that_of_the_keys_edges_within_the_window(length):
    events, values = (
        random_events(3),
        np.random.default_rng(4).integers(-99, 99, EDGES).astype(np.float32) / 8,
    )
    window = KeyWindow(events.times, events.sources, NODES, length, values)
    for places in in_calls(5):
        moments, keys = events.times[places] + 0.125, events.targets[places]
        found = np.column_stack(window(keys, moments, places))
        for edge, key, moment, row in zip(places, keys, moments, found, strict=True):
            seen = np.flatnonzero((events.times[:edge] >= moment - length) & (events.sources[:edge] == key))
            ages, expected = moment - events.times[seen], [0, length, 0, 0, 0]
            if len(seen):
                expected = [len(seen), ages[-1], ages.mean(), values[seen].mean(), values[seen[-1]]]
            np.testing.assert_allclose(row, expected, rtol=1e-6)


@pytest.mark.parametrize("both_ways", [False, True])
def test_pairs_are_numbered_alike_however_often_the_table_grows(monkeypatch, both_ways):
    monkeypatch.setattr(memory, "CHUNK_BYTES", 64 * 50)
    first, second = np.random.default_rng(6).integers(40, size=(2, 3000), dtype=np.int32) << 20
    numbers, bound = number_pairs(first, second, both_ways=both_ways)
    pairs = list(zip(first.tolist(), second.tolist(), strict=True))
    number_of = dict(zip(pairs, numbers.tolist(), strict=True))
    assert [number_of[pair] for pair in pairs] == numbers.tolist()
    assert len(set(number_of.values())) == len(number_of)
    assert numbers.max() < bound
    if both_ways:
        returned = [(a, b) for a, b in number_of if a != b and (b, a) in number_of]
        assert returned
        assert all(number_of[a, b] ^ 1 == number_of[b, a] for a, b in returned)
