from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from ocgnn_scale import Graph, InputError

PLAIN = Graph.from_edges([], num_nodes=4)


@pytest.fixture(scope="module")
def named():
    return Graph.from_edges([], ids=["007", "7", "x", "12345678901234567890123"])


@pytest.mark.parametrize(
    "convert", [list, iter, np.uint8, np.float64, torch.tensor, pd.Series, partial(map, str)]
)
def test_positions_keep_their_order_and_repeats(convert):
    located = PLAIN.locate(convert([3, 0, 3]))
    assert (located.tolist(), located.dtype) == ([3, 0, 3], np.int64)


@pytest.mark.parametrize("convert", [list, torch.tensor, lambda mask: pd.Series(mask, dtype="boolean")])
def test_a_mask_selects_positions_whether_or_not_there_are_ids(named, convert):
    for graph in (PLAIN, named):
        assert graph.locate(convert([False, True, False, True])).tolist() == [1, 3]


def test_ids_are_compared_as_text(named):
    assert named.locate(["x", "007", "x"]).tolist() == [2, 0, 2]
    assert named.locate([7, 12345678901234567890123]).tolist() == [1, 3]
    assert named.locate(pd.Series([7.0])).tolist() == [1]
    assert named.locate("x").tolist() == named.locate({"x"}).tolist() == [2]
    assert named.locate([]).tolist() == []


def test_ids_in_a_list_are_kept_exactly():
    for ids in (["a", "a\0", "b" * 10**6, *map(str, range(10**5))], [-1, 2**63 + 1, 2**63 + 2]):
        assert Graph.from_edges([], ids=ids).locate(ids).tolist() == list(range(len(ids)))


def test_names_undo_locate(named):
    assert named.names([2, 0]).tolist() == ["x", "007"]
    assert PLAIN.names([2, 0]).tolist() == [2, 0]


@pytest.mark.parametrize("unknown", [-1, 4, 1.5, "x", 10**30, None])
def test_an_unknown_position_is_named(unknown):
    with pytest.raises(InputError, match=f"node {unknown!r} is not in the graph"):
        PLAIN.locate([0, unknown])


@pytest.mark.parametrize("unknown", ["07", 2, None])
def test_an_unknown_id_is_named(named, unknown):
    with pytest.raises(InputError, match=f"node {unknown!r} is not in the graph"):
        named.locate([unknown])


def test_a_mask_of_the_wrong_length_is_refused():
    with pytest.raises(InputError, match="2 entries for 4 nodes"):
        PLAIN.locate([True, False])


def test_a_pandas_mask_is_aligned_by_its_index_or_refused():
    graph = Graph.from_edges([[0], [1]], ids=["a", "b", "c", "d"])
    assert graph.locate(pd.Series([True, False, True], index=list("dbc"))).tolist() == [2, 3]
    numbered = Graph.from_edges(
        [[0], [1]], ids=[7, 8, 9], encoding={}
    )  # as from tables, which are sorted by id
    assert numbered.locate(pd.Series([True, False], index=pd.Index([9, 7], name="id"))).tolist() == [2]
    plain = Graph.from_edges([[0], [1]], num_nodes=3)
    assert plain.locate(pd.Series([False, True, False])).tolist() == [1]
    for target, index in ((numbered, range(3)), (plain, [2, 0, 1])):
        with pytest.raises(InputError, match="index holds row numbers"):
            target.locate(pd.Series([True, False, False], index=index))
