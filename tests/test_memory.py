import weakref

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.engine import Executor, passes
from ocgnn_scale.features.neighbors import TwoHops
from ocgnn_scale.settings import Settings
from ocgnn_scale.system import memory
from ocgnn_scale.system.pages import Pool
from tests.samples import random_graph
from tests.typed_samples import shops


@pytest.mark.parametrize(
    ("group", "limits"), [("0::/job/step", [3 << 30, 8 << 30]), ("0::/", [8 << 30]), ("", [])]
)
def test_the_limits_of_a_container_and_of_a_job_within_it_are_found(tmp_path, group, limits):
    files = {"proc/self/cgroup": f"1:cpu:/other\n{group}"}
    for folder, limit in {".": 8 << 30, "job": 3 << 30, "job/step": "max", "other": 1}.items():
        files[f"sys/fs/cgroup/{folder}/memory.max"] = limit
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory._group_limits(tmp_path) == limits


def test_the_budget_is_a_third_of_a_small_containers_memory(monkeypatch):
    monkeypatch.delenv("OCGNN_MEMORY_GIB", raising=False)
    monkeypatch.setattr(memory, "_group_limits", lambda: [3 << 20])
    assert memory.budget() == 1 << 20


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_two_hops_are_the_same_where_the_first_does_not_fit_in_memory(monkeypatch, precision):
    graph, nodes, hops = random_graph(weighted=True, dtype=precision), np.array([7, 0, 59, 7]), TwoHops("raw")
    held, crowded = (Executor(graph, [hops, hops.first_hop], Settings(device="cpu")) for _ in range(2))
    expected = hops.at(held, nodes)
    monkeypatch.setattr(memory, "physical", lambda: 2 * graph.x.nbytes)
    np.testing.assert_allclose(hops.at(crowded, nodes), expected, atol=1e-6)
    assert hops.first_hop.name in held.columns
    assert hops.first_hop.name not in crowded.columns


@pytest.mark.parametrize("graph", [random_graph(), shops()], ids=["plain", "typed"])
def test_training_samples_a_first_hop_that_does_not_fit_in_memory(monkeypatch, graph):
    def losses(**settings):
        return OCGNN(recipe="paper", steps=5, device="cpu", **settings).fit(graph).history_.loss

    held, sampled = losses(fanout=(2, 2)), losses(fanout=(2, 2), precompute="off")
    monkeypatch.setattr(memory, "stays_in_memory", lambda size: False)
    assert losses(fanout=(2, 2)) == pytest.approx(sampled, rel=1e-4)
    assert held != pytest.approx(sampled, rel=1e-4)


def test_a_crowded_fit_computes_no_first_hop_for_a_forest_without_trees(monkeypatch):
    graph, filled, fill = random_graph(), [], passes.fill
    monkeypatch.setattr(Forest, "_is_needless", lambda self, run: True)
    monkeypatch.setattr(passes, "fill", lambda *given: filled.append(given[1]) or fill(*given))

    def scores_and_passes():
        filled.clear()
        fitted = OCGNN(steps=5, precompute="off", device="cpu").fit(graph, np.arange(30))
        return fitted.decision_scores_, sum("mean of x" in description for description in filled)

    expected, roomy = scores_and_passes()
    monkeypatch.setattr(memory, "stays_in_memory", lambda size: False)
    found, crowded = scores_and_passes()
    assert (roomy, crowded) == (1, 0)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_results_are_the_same_in_chunks_that_spill(monkeypatch):
    fitted = OCGNN(steps=5, device="cpu").fit(random_graph(), np.arange(30)).model_
    values = torch.rand(20_000, len(fitted.head.detectors), generator=torch.Generator().manual_seed(0))
    expected = fitted.results(values)
    monkeypatch.setattr(memory, "CHUNK_BYTES", 1 << 16)
    monkeypatch.setenv("OCGNN_MEMORY_GIB", "0")
    np.testing.assert_equal(fitted.results(values), expected)


def test_a_large_array_that_is_gone_gives_its_pages_to_the_next_as_zeros():
    pool, size = Pool(), 9 << 20
    pages, first = pool.take(size, reuse=True)
    first[:] = 1
    view = torch.from_numpy(first[5:].view(np.int8))
    del first
    other_pages, other = pool.take(size, reuse=True)
    assert other_pages is not pages
    assert view.all()

    del view
    again, second = pool.take(size + 4096, reuse=True)
    assert again is pages
    assert not second.any()
    assert pool.live_bytes == len(other) + len(second)


def test_spare_pages_make_way_for_an_array_that_they_do_not_suit():
    pool = Pool()
    first = weakref.ref(pool.take(9 << 20, reuse=True)[0])
    assert first() is not None
    pool.take(20 << 20, reuse=True)
    assert first() is None
