"""The same tables, saved in other ways, give the same graph; broken ones give one clear line."""

import gzip
import random
import re

import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import load_tables, read_nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import limits


def joined(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def cells(rows, change):
    return [rows[0], *([change(cell) for cell in row] for row in rows[1:])]


def decimal_commas(rows):
    return joined(cells(rows, lambda cell: cell.replace(".", ",")), ";")


def grouped(cell):
    return f"{float(cell):,.2f}" if "." in cell else cell


def dated(pattern):
    return lambda rows: re.sub(r"(\d{4})-(\d\d)-(\d\d)", pattern, joined(rows))


SAVED_AS = {
    "tabs": lambda rows: joined(rows, "\t"),
    "pipes": lambda rows: joined(rows, "|"),
    "semicolons": lambda rows: joined(rows, ";"),
    "decimal commas": decimal_commas,
    "thousands commas": lambda rows: joined(cells(rows, lambda cell: f'"{grouped(cell)}"')),
    "thousands points": lambda rows: joined(
        cells(rows, lambda cell: grouped(cell).translate(str.maketrans(",.", ".,"))), ";"
    ),
    "accountancy": lambda rows: joined(cells(rows, lambda c: re.sub(r"^-(.*)", r"($\1)", c))),
    "byte-order mark": lambda rows: "\ufeff" + joined(rows),
    "CRLF": lambda rows: joined(rows, end="\r\n"),
    "mixed line ends": lambda rows: (
        joined(rows[:5], end="\r\n") + joined(rows[5:9], end="\r") + joined(rows[9:])
    ),
    "upper-case header": lambda rows: joined([[name.upper() for name in rows[0]], *rows[1:]]),
    "spaces around cells": lambda rows: joined([[f" {cell} " for cell in row] for row in rows]),
    "quotes": lambda rows: joined([[f'"{cell}"' for cell in row] for row in rows]),
    "empty rows": lambda rows: joined([[], *rows[:3], [], ["  "], [""] * len(rows[0]), *rows[3:], [], []]),
    "title": lambda rows: "Export of March, all branches\n\n" + joined(rows),
    "padded title": lambda rows: joined([["Export"] + [""] * (len(rows[0]) - 1), *rows]),
    "comments": lambda rows: "# from the ledger, 2024\n" + joined([*rows[:3], ["# checked"], *rows[3:]]),
    "separator hint": lambda rows: "sep=;\n" + joined(rows, ";"),
    "trailing separator": lambda rows: joined(rows, end=",\n"),
    "two files joined": lambda rows: joined([*rows[:9], rows[0], *rows[9:]]),
    "rows reversed": lambda rows: joined([rows[0], *rows[:0:-1]]),
    "day first": dated(r"\3/\2/\1"),
    "month first": dated(r"\2/\3/\1"),
    "dotted dates": dated(r"\3.\2.\1"),
    "all at once": lambda rows: "\ufeffExport\r\n\r\n" + decimal_commas(rows).replace("\n", " \r\n\r\n"),
}


@pytest.fixture(scope="module")
def clean(bank, contents, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("clean") / "table.csv" for _ in bank]
    for path, rows in zip(paths, bank, strict=True):
        path.write_text(joined(rows), encoding="utf-8")
    return load_tables(*paths)


@pytest.mark.parametrize("way", SAVED_AS)
def test_files_saved_as_people_do_give_the_clean_result(way, bank, clean, load, save, contents):
    assert contents(load(*map(SAVED_AS[way], bank))) == contents(clean)
    if way != "two files joined":
        for normals in (
            [["id"], ["007"], ["012"], ["003"]],
            [["since", "id"], ["1", "007"], ["2", "012"], ["3", "003"]],
        ):
            found = read_nodes(save("normals.csv", SAVED_AS[way](normals)), clean)
            assert sorted(found) == [3, 7, 12]


def test_gzip_parquet_and_data_frames_give_the_clean_result(bank, clean, save, contents, tmp_path):
    texts = [save(name, rows) for name, rows in zip(("e.csv", "n.csv"), bank, strict=True)]
    options = {
        "dtype": dict.fromkeys(("from", "to", "account_id"), str),
        "keep_default_na": False,
        "na_values": "",
    }
    frames = [
        pd.read_csv(path, parse_dates=[date], **options)
        for path, date in zip(texts, ("time", "opened"), strict=True)
    ]
    for path, frame in zip(texts, frames, strict=True):
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        frame.to_parquet(path.with_suffix(".parquet"))
    before = [frame.copy() for frame in frames]

    for suffix in (".csv.gz", ".parquet"):
        assert contents(load_tables(*(path.with_suffix(suffix) for path in texts))) == contents(clean)
    assert contents(load_tables(*frames)) == contents(clean)
    assert contents(
        load_tables(frames[0].sample(frac=1, random_state=0), frames[1].set_index("account_id"))
    ) == contents(clean)
    assert all(frame.equals(copy) for frame, copy in zip(frames, before, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n",
        "# Directed graph: roads, 2008\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "% sym unweighted\n  1   2 \n# note\n% a longer note\n\n2 \t3",
        "1,2\n2,3\n",
        "#source,target\n1,2\n2,3\n",
        "buyer,seller\n1,2\n2,3\n",
        ",nameOrig,nameDest\n0,1,2\n1,2,3\n",
    ],
)
def test_edge_lists_are_read_with_or_without_a_header(text, load):
    graph = load(text)
    assert graph.ids.to_pylist() == ["1", "2", "3"]
    assert graph.indices.tolist() == [1, 0, 2, 1]
    assert graph.num_features == 0


def test_a_list_of_names_keeps_its_first_row(load):
    assert load("ann bo\nbo cy\n").ids.to_pylist() == ["bo", "cy", "ann"]
    assert load("1,2,user\n2,3,user\n3,4,shop\n").num_edges == 6
    assert load("#a,#b\n#b,#c\n").num_edges == 4


def test_quoted_cells_hold_separators_quotes_and_line_breaks(load):
    graph = load('from,to\n"Li, Wei","say ""hi"""\n"two\nlines",x\n')
    assert set(graph.ids.to_pylist()) == {"Li, Wei", 'say "hi"', "two\nlines", "x"}


def test_paths_and_column_names_are_neither_patterns_nor_sql(tmp_path):
    name = "x\"'); DROP TABLE edges; --"
    folder = tmp_path / "day=1 '[a]"
    folder.mkdir()
    for stem, ids in (("e*", ["a", "b"]), ("e2", ["c", "d"])):
        frame = pd.DataFrame({"from": ids, "to": ids[::-1], name: [name, name]}).assign(amount=[1, 2])
        frame = pd.concat([frame, frame.assign(**{name: "$1"})])
        frame.to_csv(folder / f"{stem}.csv", index=False)
        frame.to_parquet(folder / f"{stem}.parquet", index=False)
    for suffix in ("csv", "parquet"):
        graph = load_tables(folder / f"e*.{suffix}")
        assert graph.ids.to_pylist() == ["a", "b"]
        assert f"share of {name} = {name} (out)" in graph.feature_names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", b"", "has no rows"),
        ("e.csv", b"from,to\n", "has no rows"),
        ("e.csv", b"a1\na2\n", "has one column"),
        ("e.csv", b"ann,bo\ncy,di\n", "line 1.*header or data"),
        ("e.csv", b"from,to,To\na,b,c\n", "two columns called 'To'"),
        ("e.csv", b"from,to\na,b\n\nc\nd,e\n", "line 4: 'c' does not have 2 cells"),
        ("e.csv", b"from,to,amount\na,b,1,5\nb,c,2,5\n", "line 2.*does not have 3 cells"),
        ("e.csv", b'from,to\na,b\nc,"d\ne,f\n', "line 3.*quote that is not closed"),
        ("e.csv", b"from,to,amount\na,b,1\nTotal,,1\n", "row 2, column 'to': an empty cell"),
        ("e.csv", "from,to\nä,b\n".encode("latin-1"), "not UTF-8"),
        ("e.csv", "from,to\na,b\n".encode("utf-16"), "not UTF-8"),
        ("e.csv", b"a" * (3 * limits.MAX_LINE_BYTES), "has a line of over"),
        ("e.csv", b"from,to" + b",c" * limits.MAX_EDGE_COLUMNS, "258 columns, and the limit is 256"),
        ("e.csv.gz", gzip.compress(b"from,to\n" + b"a,b\n" * 99)[:-9], "is cut off"),
        ("e.parquet", b"from,to\na,b\n", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_name_and_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_tables(tmp_path / name)


def test_what_is_no_table_is_refused(tmp_path):
    for source, message in (
        (tmp_path, "holds no files"),
        (tmp_path / "e.csv", "no such file"),
        (7, "neither a path"),
    ):
        with pytest.raises(InputError, match=message):
            load_tables(source)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_give_a_graph_or_one_clear_line(seed, bank, clean, tmp_path):
    rng = random.Random(seed)
    pieces = [
        b"",
        b",",
        b";",
        b'"',
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b" ",
        b"\t",
        b"#",
        b"-",
        b"e999",
        b"nan",
        b"9" * 30,
    ]
    files = [joined(rows[:12]).encode() for rows in bank] + [b"id\n007\n012\n"]
    paths = [tmp_path / name for name in ("e.csv", "n.csv", "normals.txt")]
    outcomes = set()
    for _ in range(30):
        for path, original in zip(paths, files, strict=True):
            content = bytearray(original)
            for _ in range(rng.choice([0, 0, 1, 3])):
                at = rng.randrange(len(content) + 1)
                content[at : at + rng.choice([0, 1, 1, 40])] = rng.choice(pieces)
            path.write_bytes(content)
        try:
            load_tables(*paths[:2], encoding=rng.choice([None, clean.encoding]))
            read_nodes(paths[2], clean)
            outcomes.add("read")
        except InputError as error:
            assert "\n" not in str(error) and str(tmp_path) in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
