import shutil
import zipfile

import pytest

from bench.ogb_layout import ARXIV, write_archive, write_folder
from ocgnn_scale import InputError, load_dataset
from ocgnn_scale.datasets.generated import Size
from tests.commands import read_scores, run_here
from tests.graph.test_store import assert_same, leftovers, python

SMALL = Size(300, 900, 4)


@pytest.fixture
def archive(mirror):
    return write_archive(mirror.folder, SMALL)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return load_dataset(write_folder(tmp_path_factory.mktemp("ogb"), SMALL))


def test_a_data_set_is_downloaded_and_converted_once(mirror, archive, expected, tmp_path):
    assert_same(load_dataset("ogbn-arxiv", data_dir=tmp_path), expected)
    assert leftovers(tmp_path) == ["ogbn_arxiv", "stores"]
    shutil.rmtree(tmp_path / "ogbn_arxiv")
    assert_same(load_dataset("ogbn-arxiv", data_dir=tmp_path), expected)
    assert mirror.requests == [("arxiv.zip", 0)]


def test_a_broken_connection_resumes(mirror, archive, expected, tmp_path):
    mirror.hang_up_after = 2000
    assert_same(load_dataset("ogbn-arxiv", data_dir=tmp_path), expected)
    assert [start for _, start in mirror.requests] == list(range(0, archive.stat().st_size, 2000))


@pytest.mark.parametrize(("ranges", "part", "starts"), [(True, 99, [99]), (False, 99, [0]), (True, 0, [0])])
def test_an_earlier_runs_part_is_used_where_the_server_allows(
    mirror, archive, expected, tmp_path, ranges, part, starts
):
    mirror.ranges = ranges
    (tmp_path / "arxiv.zip.part").write_bytes(archive.read_bytes()[:part])
    assert_same(load_dataset("ogbn-arxiv", data_dir=tmp_path), expected)
    assert [start for _, start in mirror.requests] == starts


def test_a_part_longer_than_the_file_is_dropped(archive, expected, tmp_path):
    (tmp_path / "arxiv.zip.part").write_bytes(bytes(10**6))
    assert_same(load_dataset("ogbn-arxiv", data_dir=tmp_path), expected)


def test_a_server_that_never_gets_further_is_given_up_on(mirror, archive, tmp_path):
    mirror.ranges, mirror.hang_up_after = False, 2000
    with pytest.raises(InputError, match="closed early"):
        load_dataset("ogbn-arxiv", data_dir=tmp_path)


@pytest.mark.parametrize(
    ("name", "file"), [("ogbn-papers100M", "papers100M-bin.zip"), ("Cora", "cora/ind.cora.allx")]
)
def test_with_no_network_the_error_says_which_file_to_put_where(tmp_path, name, file):
    with pytest.raises(InputError, match=f"cannot download http://127.*put it at {tmp_path / file}"):
        load_dataset(name, data_dir=tmp_path)


@pytest.mark.parametrize("served", [False, True], ids=["placed", "served"])
@pytest.mark.parametrize("spoil", [lambda _: b"", lambda data: data[: len(data) // 2], lambda _: b"<html>"])
def test_a_bad_archive_is_named_and_a_good_one_then_works(archive, expected, tmp_path, served, spoil):
    good, place = archive.read_bytes(), archive if served else tmp_path / "arxiv.zip"
    place.write_bytes(spoil(good))
    with pytest.raises(InputError, match=r"arxiv\.zip: is cut off.*put"):
        load_dataset("ogbn-arxiv", data_dir=tmp_path)
    assert not (tmp_path / "ogbn_arxiv").exists() and leftovers(tmp_path / "stores") == []
    place.write_bytes(good)
    assert_same(load_dataset("ogbn-arxiv", data_dir=tmp_path), expected)
    assert place.exists()


@pytest.mark.parametrize("name", ["arxiv/../../escaped", "{tmp}/escaped"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (data := tmp_path / "data").mkdir()
    with zipfile.ZipFile(data / "arxiv.zip", "w") as archive:
        archive.writestr(name.format(tmp=tmp_path), "text")
    with pytest.raises(InputError, match="outdated or incomplete"):
        load_dataset("ogbn-arxiv", data_dir=data)
    assert all(path.is_relative_to(data / "ogbn_arxiv") for path in tmp_path.rglob("escaped"))


@pytest.mark.slow
@pytest.mark.parametrize("state", ["missing", "stale", "unconverted"])
def test_two_processes_share_a_folder_without_a_prompt(mirror, archive, expected, tmp_path, state):
    if state != "missing":
        write_folder(tmp_path / "ogbn_arxiv", SMALL)
    if state == "stale":
        (tmp_path / "ogbn_arxiv/RELEASE_v1.txt").rename(tmp_path / "ogbn_arxiv/RELEASE_v0.txt")
    code = "save_store(load_dataset('ogbn-arxiv', data_dir=sys.argv[1]), sys.argv[2])"
    runs = {tmp_path / name: python(code, tmp_path, tmp_path / name) for name in "ab"}
    for copy, run in runs.items():
        _, errors = run.communicate(timeout=120)
        if state == "stale":
            assert run.returncode and "delete it to download it again" in errors
        else:
            assert_same(load_dataset(copy), expected)
    assert len(mirror.requests) == (state == "missing")


@pytest.mark.slow
def test_an_archive_as_large_as_arxiv_goes_from_a_server_to_scores(mirror, tmp_path, capsys):
    write_archive(mirror.folder)
    job = "train", "--dataset", "ogbn-arxiv", "--data-dir", tmp_path, "--out", tmp_path / "run"
    assert run_here(capsys, *job).status == 0
    assert len(read_scores(tmp_path / "run" / "scores.csv")) == 169_343
    graph = load_dataset("ogbn-arxiv", data_dir=tmp_path)
    assert graph.x.shape == (169_343, 128) and graph.y.max() == 39
    assert 1.98 * ARXIV.edges < graph.num_edges <= 2 * ARXIV.edges
    assert [len(nodes) for nodes in graph.splits.values()] == [90_941, 29_799, 48_603]
