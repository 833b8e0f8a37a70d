"""One table from several files, and from the containers that exports come in."""

import bz2
import gzip
import io
import json
import lzma
import random
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from ocgnn_scale import InputError, load_dataset
from ocgnn_scale.datasets import archives
from ocgnn_scale.datasets.tables import load_tables, read_nodes
from ocgnn_scale.system import memory
from tests.commands import run_here

EDGES = pd.DataFrame(
    {"from": ["José", "b", "c", "d"], "to": ["b", "c", "d", "José"], "amount": [1.5, 20, 3.25, 40]}
)
TEXT = EDGES.to_csv(index=False)
FIRST, SECOND = (half.to_csv(index=False) for half in (EDGES[:2], EDGES[2:]))


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:bz2") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


ROWS = [list(EDGES), *EDGES.to_numpy().tolist()]
# The files, and then what the user names.
CONTAINERS = {
    "two paths": ({"a.csv": FIRST, "b.csv": SECOND}, ["a.csv", "b.csv"]),
    "columns moved": ({"a.csv": FIRST, "b.csv": EDGES[2:].iloc[:, ::-1].to_csv(index=False)}, ["*.csv"]),
    "two formats": ({"a.csv": FIRST, "b.parquet": EDGES[2:].to_parquet(index=False)}, ["a.csv", "b.parquet"]),
    "header apart": ({"e/a.csv": "from,to,amount\n", "e/b.csv": TEXT.partition("\n")[2]}, ["e"]),
    "spark": (
        {
            "e.parquet/part-0.snappy.parquet": EDGES[:2].to_parquet(index=False),
            "e.parquet/part-1.snappy.parquet": EDGES[2:].astype({"amount": str}).to_parquet(index=False),
            "e.parquet/part-2.snappy.parquet": EDGES[:0].to_parquet(index=False),
            "e.parquet/_SUCCESS": "",
            "e.parquet/.part-0.crc": "crc",
        },
        ["e.parquet"],
    ),
    "json lines": ({"e.jsonl": EDGES.to_json(orient="records", lines=True)}, ["e.jsonl"]),
    "json array": ({"e.json": EDGES.to_json(orient="records", indent=2)}, ["e.json"]),
    "zip": ({"e.zip": zipped({"x/a.csv": FIRST, "x/b.csv": SECOND, "__MACOSX/._a.csv": "\0"})}, ["e.zip"]),
    "zip member": ({"all.zip": zipped({"x/e.csv": TEXT, "x/n.csv": "id\nb\n"})}, ["all.zip/e.csv"]),
    "tar": ({"e.tar.bz2": tarred({"g/out.g": TEXT, "g/meta.g": "name: g", "g/README": "x"})}, ["e.tar.bz2"]),
    "zstd": ({"e.csv.zst": pa.compress(TEXT.encode(), "zstd", asbytes=True)}, ["e.csv.zst"]),
    "bzip2": ({"e.csv.bz2": bz2.compress(TEXT.encode())}, ["e.csv.bz2"]),
    "xz": ({"e.csv.xz": lzma.compress(TEXT.encode())}, ["e.csv.xz"]),
    "workbook": ({"e.xlsx": workbook(notes=[["Read me"]], data=[["March"], [], *ROWS])}, ["e.xlsx"]),
    "sheet": ({"e.xlsx": workbook(nodes=[["id", "age"], ["b", 1]], edges=ROWS)}, ["e.xlsx/edges"]),
}


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture(scope="module")
def clean():
    return load_tables(EDGES)


@pytest.mark.parametrize("way", CONTAINERS)
def test_every_container_gives_the_same_graph(way, written, clean, contents):
    files, named = CONTAINERS[way]
    written(files)
    assert contents(load_tables(named)) == contents(clean)


def test_the_folders_of_a_partitioned_export_are_a_column(written):
    written({"e/kind=card/0.csv": FIRST, "e/kind=wire/0.csv": SECOND})
    for name in ("e", "e/*", "e/**/*.csv"):
        assert "4 rows in 2 parts" in (graph := load_tables(name)).notes[0]
        assert "share of kind = wire (out)" in graph.feature_names


def test_nested_objects_and_mixed_types_in_json_are_columns(written):
    nodes = [{"id": 1, "home": {"rent": 0.5}}, {"id": "b", "home": {"rent": 0.25}}]
    written({"n.jsonl": "\n".join(map(json.dumps, nodes)), "e.csv": "from,to\n1,b\n"})
    graph = load_tables("e.csv", "n.jsonl")
    assert (graph.ids.to_pylist(), graph.feature_names) == (["1", "b"], ("home.rent",))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_text_encoding_is_asked_for_and_then_read(encoding, written, clean, contents):
    written({"e.csv": TEXT.encode(encoding), "n.txt": "José\n".encode(encoding)})
    with pytest.raises(InputError, match=r"e\.csv: .*--text-encoding"):
        load_tables("e.csv")
    assert contents(load_tables("e.csv", text_encoding=encoding)) == contents(clean)
    assert clean.names(read_nodes("n.txt", clean, encoding)).tolist() == ["José"]


@pytest.mark.parametrize("name", ["n.xlsx", "n.zip", "n.jsonl"])
def test_a_list_of_nodes_comes_in_the_same_containers(name, written, clean):
    jsonl = '{"id": "c"}\n{"id": "b"}\n'
    written({"n.xlsx": workbook(n=[["id"], ["c"], ["b"]]), "n.zip": zipped({"n": "c\nb"}), "n.jsonl": jsonl})
    assert clean.names(read_nodes(name, clean)).tolist() == ["c", "b"]


@pytest.mark.parametrize(
    ("files", "named", "message"),
    [
        (
            {"a.csv": FIRST, "b.csv": "from,to\nc,d\n"},
            ["*.csv"],
            "b.csv: has no column 'amount', which a.csv",
        ),
        (
            {"a.csv": FIRST, "b.csv": SECOND + ",c,1\n"},
            ["*.csv"],
            "b.csv, data row 3, column 'from': an empty",
        ),
        ({"a.csv": FIRST}, ["a.csv", "./a.csv"], "a.csv: is given twice"),
        ({"e.xlsx": workbook(a=ROWS, b=ROWS)}, ["e.xlsx"], "sheets 'Sheet', 'a', 'b'; name one"),
        ({"e.zip": zipped({"e.csv": TEXT})}, ["e.zip/f.csv"], "holds no f.csv, only e.csv"),
        ({"e.zip": zipped({"e.zip": zipped({"e.csv": TEXT})})}, ["e.zip"], "an archive inside another"),
        ({"e.xls": "x"}, ["e.xls"], "save it as .xlsx"),
        ({}, ["*.csv"], "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parts_that_make_no_table_are_refused(files, named, message, written):
    written(files)
    with pytest.raises(InputError, match=message):
        load_tables(named)


def test_repeated_tables_are_joined_and_other_repeated_flags_are_refused(written, capsys):
    written({"a.csv": FIRST, "b.csv": SECOND, "m.csv": "id,age\nb,1\n", "n.csv": "id,age\nz,2\n"})
    tables = ["--edges", "a.csv", "--edges", "b.csv", "--features", "m.csv", "--features", "n.csv"]
    assert json.loads(run_here(capsys, "prepare", *tables, "--out", "s", "--json").out)["nodes"] == 5
    for command, flag in [
        ("prepare", "--out"),
        ("train", "--normals"),
        ("score", "--nodes"),
        ("bench", "--seed"),
    ]:
        refused = run_here(capsys, command, *tables, flag, 1, f"{flag}=2")
        assert refused.status == 1 and f"{flag} is given 2 times" in refused.err


def test_archives_past_the_limit_are_refused_under_a_memory_cap(written):
    """Each of these unpacks to 4 GiB, in a process that may hold a quarter of that."""
    mebibyte = b"1,2\n" * (1 << 18)
    declared = bytearray(zipped({"e.csv": "1,2\n"}))
    struct.pack_into("<I", declared, declared.index(b"PK\1\2") + 24, 2**32 - 2)
    written({"e.csv.gz": gzip.compress(mebibyte) * 4096, "e.zip": declared, "e.xlsx": declared})
    written({"e.csv.zst": pa.compress(mebibyte, "zstd", asbytes=True) * 4096})
    script = """
import resource, sys
from ocgnn_scale.datasets.tables import load_tables
from ocgnn_scale.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 28, 1 << 28))
for name in sys.argv[1:]:
    try:
        load_tables(name)
    except InputError as error:
        print(error)
"""
    names = ["e.csv.gz", "e.csv.zst", "e.zip", "e.xlsx"]
    out = subprocess.check_output([sys.executable, "-c", script, *names], text=True)
    assert [line.partition(" times")[0] for line in out.splitlines()] == [
        f"{name}: unpacks to over {archives.MAX_UNPACK_RATIO}" for name in names
    ]


def test_formats_that_are_loaded_whole_are_refused_by_their_declared_size(written, monkeypatch):
    variable = zlib.compress(struct.pack("<II", 14, 1 << 30) + bytes(64))
    written({"g.mat": b"MATLAB".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(variable)) + variable})
    written({"g.pt": zipped({"g/data.pkl": bytes(1 << 20)})})
    monkeypatch.setattr(memory, "capacity", lambda: 1 << 20)
    for name in ("g.mat", "g.pt"):
        with pytest.raises(InputError, match=f"{name}: unpacks to more than half of the memory"):
            load_dataset(name)


@pytest.mark.parametrize("way", ["json lines", "zip", "tar", "zstd", "workbook"])
def test_damaged_containers_give_a_graph_or_one_clear_line(way, written):
    rng, refused = random.Random(0), 0
    [(name, whole)] = CONTAINERS[way][0].items()
    for _ in range(10):
        content = bytearray(whole.encode() if isinstance(whole, str) else whole)
        at = rng.randrange(len(content))
        content[at : at + rng.choice([1, 1, 30])] = rng.randbytes(1)
        written({name: content})
        try:
            load_tables(name)
        except InputError as error:
            assert "\n" not in str(error) and str(error).startswith(name)
            refused += 1
    assert refused
