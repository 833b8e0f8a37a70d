import gzip
import shutil
import sys

import numpy as np
import pytest

from bench.ogb_layout import write_csv, write_folder
from ocgnn_scale import Graph, InputError, load_dataset
from ocgnn_scale.datasets import catalog, generated
from ocgnn_scale.datasets.formats import numeric_csv, ogb
from ocgnn_scale.datasets.generated import Size
from ocgnn_scale.system import memory
from tests.graph.test_store import python

SMALL = Size(300, 900, 4)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(numeric_csv, "_BLOCK", 500)
    monkeypatch.setattr(memory, "CHUNK_BYTES", 1000)


@pytest.fixture
def oracle(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or ogb checks its version over the network
    return pytest.importorskip("ogb.io.read_graph_raw")


def assert_holds(graph, edges, x, directed):
    expected = Graph.from_edges(edges, x, directed=directed)
    for name in ("indptr", "indices", "x"):
        np.testing.assert_array_equal(getattr(graph, name), getattr(expected, name))


def write_binary(folder, edges, x, y):
    (folder / "raw").mkdir(parents=True)
    counts = {"num_nodes_list": [len(x)], "num_edges_list": [edges.shape[1]]}
    np.savez(folder / "raw/data.npz", edge_index=edges, node_feat=x, **counts)
    np.savez_compressed(folder / "raw/node-label.npz", node_label=y)
    (folder / "RELEASE_v1.txt").touch()
    return folder


def test_our_names_are_those_of_ogb():
    assert set(catalog.OGB) == set(ogb.catalog())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("name", "mirrored"), [("arxiv", False), ("products", True)])
def test_csv_folders_read_as_in_ogb(oracle, tmp_path, name, mirrored, directed):
    folder = write_folder(tmp_path / f"ogbn_{name}", SMALL)
    (theirs,) = oracle.read_csv_graph_raw(folder / "raw", add_inverse_edge=mirrored)
    for source in (f"ogbn-{name}", folder):
        graph = load_dataset(source, data_dir=tmp_path, directed=directed)
        assert_holds(graph, theirs["edge_index"], theirs["node_feat"], directed)
        np.testing.assert_array_equal(graph.y, np.loadtxt(folder / "raw/node-label.csv.gz"))
        np.testing.assert_array_equal(graph.splits["valid"], np.loadtxt(folder / "split/time/valid.csv.gz"))


def test_proteins_get_the_mean_of_their_edges_features(oracle, tmp_path):
    rng, raw = np.random.default_rng(0), write_folder(tmp_path / "ogbn_proteins", SMALL) / "raw"
    (raw / "node-feat.csv.gz").unlink()
    write_csv(raw / "edge-feat.csv.gz", rng.random((SMALL.edges, 8)).round(3))
    write_csv(raw / "node-label.csv.gz", labels := rng.integers(2, size=(SMALL.nodes, 112)))
    (theirs,) = oracle.read_csv_graph_raw(raw, add_inverse_edge=True)
    incident = theirs["edge_index"][0] == np.arange(SMALL.nodes)[:, None]
    means = incident @ theirs["edge_feat"] / np.maximum(1, incident.sum(axis=1, keepdims=True))

    graph = load_dataset("ogbn-proteins", data_dir=tmp_path)
    np.testing.assert_allclose(graph.x, means, rtol=1e-5)
    np.testing.assert_array_equal(graph.y, labels)
    assert "mean" in graph.notes[0]


def test_all_of_mag_reads_as_in_ogb(oracle, tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "mag"
    counts = {"author": 50, "field_of_study": 20, "institution": 7, "paper": 60}
    for key in generated.MAG.edges:
        pairs = np.column_stack([rng.integers(counts[name], size=200) for name in key[::2]])
        write_csv(folder / "raw/relations" / "___".join(key) / "edge.csv.gz", pairs)
        write_csv(folder / "raw/relations" / "___".join(key) / "num-edge-list.csv.gz", [200])
    write_csv(folder / "raw/node-feat/paper/node-feat.csv.gz", rng.random((60, 3)))
    write_csv(folder / "raw/node-label/paper/node-label.csv.gz", np.arange(60) % 7)
    for number, split in enumerate(("train", "valid", "test")):
        write_csv(folder / f"split/time/paper/{split}.csv.gz", np.arange(number, 60, 3))
    for name, rows in [
        ("num-node-dict", [counts, map(str, counts.values())]),
        ("triplet-type-list", generated.MAG.edges),
    ]:
        text = "".join(",".join(row) + "\n" for row in rows)
        (folder / f"raw/{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    (folder / "RELEASE_v2.txt").touch()
    shutil.make_archive(str(folder), "zip", tmp_path, "mag")

    (theirs,) = oracle.read_csv_heterograph_raw(folder / "raw")
    graph = load_dataset("ogbn-mag", data_dir=tmp_path, directed=True)
    citations = theirs["edge_index_dict"]["paper", "cites", "paper"]
    assert_holds(graph, citations, theirs["node_feat_dict"]["paper"], directed=True)
    assert graph.y[8] == 1 and graph.splits["test"][0] == 2
    assert {name: part.num_nodes for name, part in graph.types.items()} == {
        name: int(count) for name, count in theirs["num_nodes_dict"].items()
    }
    ours = {one.key: one for one in graph.relations if not one.reverse}
    assert ours.keys() == theirs["edge_index_dict"].keys()
    for key, (sources, targets) in theirs["edge_index_dict"].items():
        pairs = {(u, v) for u, v in zip(sources, targets, strict=True) if u != v or key[0] != key[2]}
        assert {pair for u, v, _ in ours[key].edges() for pair in zip(u, v, strict=True)} == pairs


def test_papers100m_reads_as_in_ogb(oracle, tmp_path):
    rng = np.random.default_rng(0)
    y = np.where(np.arange(400) % 9, np.nan, 3).reshape(-1, 1)
    folder = write_binary(
        tmp_path / "ogbn_papers100M", rng.integers(400, size=(2, 999)), rng.random((400, 5)), y
    )
    (theirs,) = oracle.read_binary_graph_raw(folder / "raw")
    graph = load_dataset("ogbn-papers100M", data_dir=tmp_path, directed=True)
    assert_holds(graph, theirs["edge_index"], theirs["node_feat"], directed=True)
    assert graph.y.tolist() == np.nan_to_num(y[:, 0], nan=-1).tolist()


UNDER_A_CAP = """
import resource
from ocgnn_scale.system import memory
from ocgnn_scale.datasets import prepare_dataset
from ocgnn_scale.datasets.formats import ogb
from ocgnn_scale.graph import csr
memory.CHUNK_BYTES, csr.RUN_EDGES, os.environ["OCGNN_MEMORY_GIB"] = 1 << 20, 1 << 15, "0.004"
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # every thread's stack counts against the cap
used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used * 1024 + (48 << 20),) * 2)
prepare_dataset(sys.argv[1], sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA counts private mappings only on Linux")
def test_arrays_of_several_times_the_memory_cap_are_converted(tmp_path):
    rng, nodes = np.random.default_rng(0), 300_000
    edges, x = rng.integers(nodes, size=(2, 6_000_000)), rng.random((nodes, 128), np.float32)  # 96 and 154 MB
    folder = write_binary(tmp_path / "papers", edges, x, y := rng.integers(9, size=nodes))
    assert python(UNDER_A_CAP, folder, tmp_path / "store").communicate()[1] == ""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "CHUNK_BYTES", 16 << 20)
        assert_holds(graph := load_dataset(tmp_path / "store"), edges, x, directed=False)
    np.testing.assert_array_equal(graph.y, y)


def test_a_converted_data_set_reopens_without_pickle_or_torch(tmp_path):
    load_dataset(folder := write_folder(tmp_path / "ogb", SMALL), data_dir=tmp_path)
    code = "import pickle; pickle.load = pickle.loads = pickle.Unpickler = sys.modules['torch'] = None\n"
    code += "assert load_dataset(sys.argv[1], data_dir=sys.argv[2]).num_nodes == 300\n"
    code += "assert 'ocgnn_scale.datasets.formats.ogb' not in sys.modules"
    assert python(code, folder, tmp_path).communicate()[1] == ""


def test_a_changed_folder_is_converted_again(tmp_path):
    load_dataset(folder := write_folder(tmp_path / "ogb", SMALL))
    write_csv(folder / "raw/node-label.csv.gz", np.full(SMALL.nodes, 5))
    assert set(load_dataset(folder).y) == {5}


@pytest.mark.parametrize("file", ["edge", "node-feat", "node-label"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-9], "is cut off"),
        (lambda data: gzip.compress(gzip.decompress(data).partition(b"\n")[2]), "has .* rows where"),
        (lambda data: data + data, "has .* rows where"),
    ],
)
def test_a_file_of_the_wrong_length_is_named(tmp_path, file, spoil, message):
    path = write_folder(tmp_path, SMALL) / f"raw/{file}.csv.gz"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=f"{file}.csv.gz: {message}"):
        load_dataset(tmp_path)


def parse(tmp_path, text, dtype=np.float64):
    (tmp_path / "t.gz").write_bytes(gzip.compress(text.encode()))
    return numeric_csv.whole(tmp_path / "t.gz", dtype, "mend it")


def test_numbers_parse_as_in_python(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(500) * 10.0 ** rng.integers(-30, 30, 500)
    cells = [format(value, style) for value in values for style in ("", ".6f", ".25f", "E", ".0f")]
    cells += [".5", "5.", "-0", "nan", "1e5", "007"]
    parsed = parse(tmp_path, "\r\n".join(f"{cell}," for cell in cells))
    np.testing.assert_allclose(parsed, [[float(cell), np.nan] for cell in cells], rtol=5e-16)


@pytest.mark.parametrize(
    "line", ["1", "1,2,3", "1,x", "1,-", "1,.", "1,2e", "1,2.5", "1,", "1,1e99", "1,2 3"]
)
def test_a_bad_line_is_refused(tmp_path, line):
    with pytest.raises(InputError, match=r"t\.gz: .*mend it"):
        parse(tmp_path, f"5,6\n{line}\n7,8\n", np.int64)


def test_the_published_labels_and_splits_of_arxiv_parse(shared_data):
    for path in (shared_data / "native/ogbn_arxiv").glob("[rs]*/**/*.csv.gz"):
        np.testing.assert_array_equal(numeric_csv.whole(path, np.int64, "")[:, 0], np.loadtxt(path))
