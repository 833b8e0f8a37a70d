import csv
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.report.results import check_output, ranking, write_embeddings, write_scores
from ocgnn_scale.system import memory

AWKWARD = ["007", "=1+1", "@SUM(A1)", "-2+3", "+4930123", "-5", 'a,"b"', "two\nlines", " =x", "é"]


def edgeless(count, ids=None):
    ids = None if ids is None else pa.array(ids)
    return Graph(np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros((count, 0), "f"), ids=ids)


def falling(count):
    return {"score": np.arange(count, 0, -1, dtype=np.float32), "flagged": np.arange(count) < 2}


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranking_is_a_stable_sort_from_high_to_low(dtype):
    rounded = np.random.default_rng(0).normal(size=5000).round(1)
    scores = np.r_[rounded, 0.0, -0.0, 0.0, np.inf, -np.inf, 1e-40].astype(dtype)
    assert ranking(scores).tolist() == sorted(range(len(scores)), key=lambda node: -scores[node])


def test_scores_round_trip_through_csv_in_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_BYTES", 4096)
    rng = np.random.default_rng(0)
    scores = (rng.normal(size=1000) * 10.0 ** rng.integers(-12, 12, 1000)).astype(np.float32)
    columns = {"score": scores, "flagged": scores > 0, "p_value": rng.random(1000)}
    write_scores(tmp_path / "scores.csv", edgeless(1000), columns)

    assert (tmp_path / "scores.csv").read_text().startswith("node,score,flagged,p_value\n")
    node, score, flagged, p_value = np.array(rows_of(tmp_path / "scores.csv")[1:]).T
    order = node.astype(int)
    assert order.tolist() == np.argsort(-scores).tolist()
    assert (score.astype(np.float32) == scores[order]).all()
    assert (p_value.astype(float) == columns["p_value"][order]).all()
    assert (flagged == np.where(scores[order] > 0, "1", "0")).all()


def test_chosen_nodes_keep_their_ids_and_repeats(tmp_path):
    columns = {"score": np.array([1.5, 2.5, 1.5], "f"), "flagged": np.array([0, 1, 0])}
    write_scores(tmp_path / "scores.csv", edgeless(3, ["a", "b", "c"]), columns, np.array([2, 0, 2]))
    assert (tmp_path / "scores.csv").read_text() == "node,score,flagged\na,2.5,1\nc,1.5,0\nc,1.5,0\n"


def test_formulas_stay_text_in_csv_and_other_ids_are_untouched(tmp_path):
    write_scores(tmp_path / "scores.csv", edgeless(len(AWKWARD), AWKWARD), falling(len(AWKWARD)))
    written = [row[0] for row in rows_of(tmp_path / "scores.csv")[1:]]
    formulas = {"=1+1", "@SUM(A1)", "-2+3", " =x"}
    assert written == [f"'{name}" if name in formulas else name for name in AWKWARD]


def test_parquet_keeps_ids_exactly(tmp_path):
    write_scores(tmp_path / "scores.parquet", edgeless(len(AWKWARD), AWKWARD), falling(len(AWKWARD)))
    table = parquet.read_table(tmp_path / "scores.parquet")
    assert table["node"].to_pylist() == AWKWARD
    assert table["flagged"].to_pylist() == [1, 1] + [0] * 8


def test_no_nodes_give_a_table_with_no_rows(tmp_path):
    for name in ("scores.csv", "scores.parquet"):
        write_scores(tmp_path / name, edgeless(1, ["a"]), falling(0), np.zeros(0, int))
    assert rows_of(tmp_path / "scores.csv") == [["node", "score", "flagged"]]
    assert parquet.read_table(tmp_path / "scores.parquet").shape == (0, 3)


def test_embeddings_are_written_in_node_order(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_BYTES", 64)
    embeddings = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
    for name in ("e.npy", "e.parquet"):
        write_embeddings(tmp_path / name, edgeless(10, AWKWARD), embeddings)
    table = parquet.read_table(tmp_path / "e.parquet")
    assert (np.load(tmp_path / "e.npy") == embeddings).all()
    assert table["node"].to_pylist() == AWKWARD
    assert table["embedding"].to_pylist() == embeddings.tolist()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "scores.csv").write_text("old")
    with pytest.raises(IndexError):
        write_scores(tmp_path / "scores.csv", edgeless(3), {**falling(3), "short": np.zeros(1)})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_bad_name_is_refused_with_the_good_endings(tmp_path):
    with pytest.raises(InputError, match=r"scores\.xlsx.*\.csv or \.parquet"):
        check_output(tmp_path / "scores.xlsx", (".csv", ".parquet"))
    with pytest.raises(InputError, match="is a folder"):
        check_output(tmp_path, (".csv",))


def test_writing_csv_imports_neither_pandas_nor_duckdb(tmp_path):
    script = """
import sys, numpy as np
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.report.results import write_scores
graph = Graph(np.zeros(3, int), np.zeros(0, "i"), np.zeros((2, 0), "f"))
write_scores(sys.argv[1], graph, {"score": np.ones(2, "f"), "flagged": np.ones(2, bool)})
assert not {"pandas", "duckdb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "scores.csv"], check=True)
