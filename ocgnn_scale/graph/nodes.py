"""The ways in which users name nodes: masks, positions and ids of their own."""

import sys
from collections.abc import Iterator, Set
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


def as_numpy(value: Any, what: str) -> NDArray[Any]:
    """A list, set, tensor, series or array as an array, without a copy where possible."""
    if hasattr(value, "detach"):  # a torch tensor
        tensor = value.detach().cpu().to_dense()
        value = (tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy()
    elif hasattr(value, "toarray"):  # a SciPy matrix
        value = value.toarray()
    elif isinstance(value, list | tuple | Set | Iterator):
        value = list(value)
        # NumPy would pad every text to the longest one, and turn long integers into floats.
        if any(isinstance(entry, str) or (isinstance(entry, int) and entry >= 2**63) for entry in value):
            return np.fromiter(value, object, len(value))
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError(f"{what} have rows of different lengths; give an array") from None


def as_ids(ids: Any, origin: str) -> "pa.Array":
    """Node ids as distinct texts."""
    import pyarrow.compute as pc

    text = _text(ids)
    if text.null_count:
        raise InputError(f"{origin}: node {pc.index(text.is_null(), True).as_py()} has no id; give each one")
    if len(text.unique()) < len(text):
        counts = text.value_counts()
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0].as_py()
        raise InputError(f"{origin}: the id {repeated!r} is given to several nodes; ids must be distinct")
    return text


def locate(
    nodes: Any, num_nodes: int, ids: "pa.Array | None", strict: bool = True, reordered: bool = False
) -> NDArray[np.int64]:
    """Positions of `nodes`: a boolean mask, or members of `ids`, or positions where there are no `ids`.

    `reordered` says that the nodes are not in the order in which the user gave them, as after reading tables.
    """
    given = as_numpy(nodes, "the nodes")
    if given.ndim > 1 and given.size != len(given):
        raise InputError(f"the nodes have shape {list(given.shape)}; give a flat list of ids, or a mask")
    given = given.reshape(-1)
    if not len(given):
        return np.empty(0, np.int64)
    if given.dtype.kind == "O" and all(isinstance(entry, bool | np.bool_) for entry in given):
        given = given.astype(bool)
    is_series = given.dtype.kind == "b" and hasattr(nodes, "iloc")
    if is_series and _holds_ids(nodes.index, num_nodes, ids, reordered):
        return np.sort(locate(np.asarray(nodes.index, object)[given], num_nodes, ids, strict))
    if given.dtype.kind == "b":
        if len(given) != num_nodes:
            raise InputError(f"the mask has {len(given):,} entries for {num_nodes:,} nodes; give one a node")
        return np.flatnonzero(given)
    if given.dtype.kind in "iuf" and len(given) == num_nodes > 2 and ((given == 0) | (given == 1)).all():
        raise InputError("the nodes are a 0 or a 1 for each node, which would be read as ids; give booleans")
    positions = _by_position(given, num_nodes) if ids is None else _by_id(given, ids)
    if strict and len(unknown := np.flatnonzero(positions < 0)):
        more = f", nor are {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        hint = f"its nodes are numbered from 0 to {num_nodes - 1}"
        if ids is not None:
            hint = f"ids are compared as text, and look like {ids[0].as_py()!r}"
        raise InputError(f"node {given[unknown[:1]].tolist()[0]!r} is not in the graph{more}; {hint}")
    return positions


def _holds_ids(index: Any, num_nodes: int, ids: "pa.Array | None", reordered: bool) -> bool:
    """Whether the index of a pandas mask holds ids. If not, the mask must be safe to apply by position."""
    is_numbered = index.dtype.kind in "iu"
    if ids is not None and (index.name is not None or not is_numbered):
        return True
    if not reordered and (not is_numbered or (index == np.arange(len(index))).all()):
        return False
    if ids is None and index.name is not None and 0 <= index.min() <= index.max() < num_nodes:
        return True
    raise InputError(
        "the mask is a pandas Series whose index holds row numbers, and the graph's nodes may be in another "
        "order than those rows; give the ids, as table.loc[mask, 'id'], or index the Series by id"
    )


def _by_position(given: NDArray[Any], num_nodes: int) -> NDArray[np.int64]:
    if given.dtype.kind not in "iuf":  # as read from a file
        texts = (str(entry).strip() for entry in given.tolist())
        given = np.array([int(text) if text.isdecimal() and len(text) < 19 else -1 for text in texts])
    known = (given >= 0) & (given < np.float64(num_nodes)) & (given == np.floor(given))
    return np.where(known, given, np.int64(-1)).astype(np.int64)


def _by_id(given: NDArray[Any], ids: "pa.Array") -> NDArray[np.int64]:
    import pyarrow.compute as pc

    # Hash the ids asked for, which are usually few, and stream the graph's ids past them.
    wanted = _text(given).cast(ids.type).dictionary_encode(null_encoding="encode")
    matches = pc.index_in(ids, value_set=wanted.dictionary)
    positions = np.full(len(wanted.dictionary), -1, np.int64)
    positions[np.asarray(matches.drop_null())] = np.asarray(pc.indices_nonzero(matches.is_valid()))
    return positions.take(np.asarray(wanted.indices))


def _text(ids: Any) -> "pa.Array":
    import pyarrow as pa

    if isinstance(ids, pa.ChunkedArray):
        ids = ids.combine_chunks()
    if not isinstance(ids, pa.Array):
        array = as_numpy(ids, "the ids").reshape(-1)
        if array.dtype.kind == "f" and (np.abs(array) < 2**53).all() and (array == np.floor(array)).all():
            array = array.astype(np.int64)
        if array.dtype.kind in "iuUS":
            ids = pa.array(array)
        else:
            ids = pa.array(
                [None if entry is None else str(entry) for entry in array.tolist()], pa.large_string()
            )
    return ids if pa.types.is_string(ids.type) else ids.cast(pa.large_string())
