from pathlib import Path

import numpy as np
import pytest

from ocgnn_scale import OCGNN, kernels, load_dataset, presets
from ocgnn_scale.engine import Executor, Operator
from ocgnn_scale.settings import Settings
from tests.samples import default_with_example_detector, random_graph

ROOT = Path(__file__).resolve().parents[2]
GRAPH = random_graph()


class Counted(Operator):
    """Adds up what it reads and gathers, and counts the rows that it computes."""

    def __init__(self, name, reads=(), gathers=(), **attributes):
        super().__init__()
        vars(self).update(name=name, reads=reads, gathers=gathers, rows=0, **attributes)

    def forward(self, chunk):
        values = sum([*(chunk[name] for name in self.reads), *map(chunk.mean, self.gathers)])
        self.rows += len(values) > 1 and len(values)
        return values


def mean(values):
    return np.array([values[GRAPH.neighbors(v)].mean() if GRAPH.degrees[v] else 0 for v in range(60)])


def test_a_column_is_computed_once_and_a_temporary_one_is_freed_after_its_last_reader():
    shared, first = Counted("shared", ("degree",), keep=False), Counted("first", (), ("shared",))
    last = Counted("last", ("first",), ("shared", "first"))
    run = Executor(GRAPH, [shared, first, last], Settings(device="cpu"))
    run.compute("first")
    assert "shared" in run.columns
    once = mean(GRAPH.degrees)
    np.testing.assert_allclose(run["last"], 2 * once + mean(once), rtol=1e-5)
    assert "shared" not in run.columns
    assert shared.rows == first.rows == last.rows == 60


def test_a_temporary_column_that_needs_its_own_passes_is_held_for_its_reader():
    operators = [Counted("spread", ("degree",), hops=1, keep=False), Counted("reader", ("spread",))]
    run = Executor(GRAPH, operators, Settings(device="cpu"))
    np.testing.assert_allclose(run["reader"], mean(GRAPH.degrees), rtol=1e-5)
    assert "spread" not in run.columns


def test_a_few_rows_of_a_column_need_no_pass():
    column = Counted("column", ("degree", "degree"))
    run = Executor(GRAPH, [column], Settings(device="cpu"))
    assert run.rows("column", np.array([3, 5])).tolist() == (2 * GRAPH.degrees[[3, 5]]).tolist()
    assert column.rows == 2


def test_all_messages_travel_in_one_pass_a_round(monkeypatch):
    widths, aggregate = [], kernels.aggregate

    def counted(x, neighbors):
        widths.extend([x.shape[1]] * (neighbors.num_rows > 1))
        return aggregate(x, neighbors)

    monkeypatch.setattr(kernels, "aggregate", counted)
    operators = [Counted("a", ("degree",), hops=2), Counted("b", ("c",), hops=1), Counted("c", ("degree",))]
    run = Executor(GRAPH, operators, Settings(device="cpu"))
    run.compute("a", "b")
    assert widths == [2, 1]
    np.testing.assert_allclose(run["a"], mean(mean(GRAPH.degrees)), rtol=1e-5)
    np.testing.assert_allclose(run["b"], mean(GRAPH.degrees), rtol=1e-5)


def test_the_example_detector_is_weighted_saved_and_explained(monkeypatch, tmp_path):
    monkeypatch.setitem(presets.PRESETS, "default", default_with_example_detector())
    demo = load_dataset("demo")
    detector = OCGNN(steps=20, device="cpu").fit(demo, np.flatnonzero(demo.y == 0)[::4])
    detector.save(tmp_path)
    loaded = OCGNN.load(tmp_path, device="cpu")
    table = loaded.score_table(demo)
    np.testing.assert_array_equal(table["score"], detector.decision_scores_)
    node = int((table["share_neighbor_residual"] * table["score"]).argmax())
    assert demo.y[node] == 1
    assert loaded.decision_function(demo, [node]) == pytest.approx(table["score"][node], rel=1e-4)
    assert any(
        "far from its neighbours' mean: feature" in why for why in loaded.explain(demo, [node])[0].reasons
    )


def test_the_architecture_page_shows_the_example_as_it_is():
    example = (ROOT / "examples" / "own_detector.py").read_text()
    assert example[example.index("class ") :] in (ROOT / "docs" / "architecture.md").read_text()
