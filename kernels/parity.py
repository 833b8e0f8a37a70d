"""The quick check: an op of a back end, on a device, against the reference in float64 on the CPU."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale.kernels import reference
from ocgnn_scale.kernels.neighbors import Aggregation, Neighbors, Reduce, TimedRows

OPS = (
    "sample_neighbors",
    "sample_before",
    "relabel",
    "number_new",
    "aggregate",
    "aggregate_distance",
    "attend",
    "dropout",
    "histogram",
    "running_quantile",
    "shared_neighbors",
    "average_trees",
)

TOLERANCE = 2e-3
"""Of the quick check. It has room for a process that has allowed TF32; a wrong kernel is out by far more."""

Arguments = tuple[Any, ...]


def check(op: str, function: Callable[..., Any], device: torch.device, same_draws: bool = True) -> str | None:
    """What is wrong with `function` as `op` on this device, or None.

    A sampler with a generator of its own (`same_draws=False`) is held to the rows that it must take whole.
    """
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
            worst = max(error(op, function, case, device) for case in _cases(op, device, same_draws))
    except Exception as failure:  # compilers and drivers raise all kinds, and each means the same here
        return f"{type(failure).__name__}: {failure}".strip().splitlines()[0]
    return None if worst <= TOLERANCE else f"differs from the reference by {worst:.2g}"


def error(op: str, function: Callable[..., Any], arguments: Arguments, device: torch.device) -> float:
    """The largest ‖found - expected‖ / ‖expected‖ over the results and the gradients.

    `arguments` are on the CPU, and those that require a gradient have it compared. One rounding to half
    precision is free. A NaN, a wrong shape or a wrong integer gives infinity.
    """
    found = _outcome(op, function, arguments, lambda tensor: tensor.to(device, copy=True))
    widen = op in ("aggregate", "aggregate_distance", "attend")
    expected = _outcome(
        op,
        getattr(reference, op),
        arguments,
        lambda tensor: tensor.double() if widen and tensor.is_floating_point() else tensor.clone(),
    )
    return max(_difference(*pair) for pair in zip(found, expected, strict=True))


def random_rows(degrees: list[int], sources: int, index: torch.dtype = torch.int32) -> Neighbors:
    """CSR rows of the given lengths. Repeats and self loops occur."""
    indptr = torch.tensor([0, *degrees]).cumsum(0)
    indices = torch.randint(sources, (sum(degrees),), generator=torch.Generator().manual_seed(0), dtype=index)
    return Neighbors.from_csr(indptr, indices, num_sources=sources)


def random_values(*shape: int, seed: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Normal values that require a gradient."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
    return values.to(dtype).requires_grad_()


def with_factors(rows: Neighbors) -> Neighbors:
    """The same rows with a random weight, row scale, column scale and loop."""
    sizes = len(rows.indices), rows.num_rows, rows.num_sources, rows.num_rows
    weight, row, column, loop = (random_values(n, seed=i).detach().abs() + 0.5 for i, n in enumerate(sizes))
    return rows._replace(weight=weight, row_scale=row, column_scale=column, loop=loop)


def with_times(rows: Neighbors) -> TimedRows:
    """CSR rows whose edges are numbered in turns: the first entry of each row, then the second, and so on."""
    row, places = rows.entries()
    return TimedRows(rows, ((places - rows.start[row]) * rows.num_rows + row).to(rows.indices.dtype))


def _cases(op: str, device: torch.device, same_draws: bool) -> Iterator[Arguments]:
    """On a CPU only the types of a default run occur, since each further one is seconds of compiling."""
    graph = random_rows([3, 0, 1, 300, *range(2, 10), *[4] * 28], 40)
    nodes = torch.tensor([5, 3, -1, 1, 5, *range(6, 20)], dtype=torch.int32)
    key, fanout = torch.tensor([-(2**62) - 12345]), 5
    count, table, _ = reference.sample_neighbors(graph, nodes, fanout, key, 1)
    sampled = Neighbors(torch.arange(len(nodes)) * fanout, count, table, nodes, 40, fanout)

    if op == "sample_neighbors":
        yield graph, nodes if same_draws else nodes[graph.count[nodes] <= fanout], fanout, key, 1
    elif op == "sample_before":
        before = 40 * torch.tensor([2, 190, 9, 9, 0, *range(14)]) + nodes
        yield with_times(graph), nodes, before, fanout, True, key, 1
        before = before if same_draws else before.clamp(max=40 * fanout)
        yield with_times(graph), nodes, before, fanout, False, key, 1
    elif op == "number_new":
        yield nodes.long() * 2**33, torch.where(table < 0, -1, table.long() * 2**33)
    elif op == "relabel":
        yield nodes, table, torch.full((40,), -1, dtype=torch.int32)
    elif op == "dropout":
        yield random_values(len(nodes), 33, seed=1).detach(), nodes, 0.6, key, 2
    elif op == "histogram":
        special = torch.tensor([0, math.inf, math.nan], dtype=torch.float32)
        yield torch.cat([random_values(2000, seed=1).detach(), special]), 0x7F80
    elif op == "running_quantile":
        old, new = (reference.histogram(random_values(300, seed=n).detach() * n, 0x7F80) for n in (9, 1))
        yield old.double(), new, 0.9, 100.0
    elif op == "shared_neighbors":
        yield graph, graph.select(nodes), graph.count < 9, 6
    elif op == "average_trees":
        x, thresholds, leaves = (
            random_values(*shape, seed=1).detach() for shape in ((70, 4), (3, 7), (3, 8))
        )
        yield x, (torch.arange(21, dtype=torch.int32) % 4).view(3, 7), thresholds, leaves
    elif op == "attend":
        for rows in (sampled, graph):
            yield random_values(40, 12, seed=1), rows, *(random_values(2, 6, seed=seed) for seed in (2, 3))
    else:
        kinds: list[tuple[Neighbors, Reduce, torch.dtype]] = [(sampled, "mean", torch.float32)]
        kinds.append((graph, "mean", torch.float32))
        if device.type != "cpu":
            kinds += [(sampled, "max", torch.float16), (with_factors(sampled), "sum", torch.bfloat16)]
        for rows, reduce, dtype in kinds:
            x = random_values(40, 20, seed=1, dtype=dtype)
            weight, own_weight = random_values(20, 9, seed=2), random_values(20, 9, seed=3)
            last = True if op == "aggregate" else random_values(9, seed=4).detach()  # ReLU, or the centre
            yield Aggregation(x, rows, reduce, weight, x, own_weight), last


def _outcome(
    op: str, function: Callable[..., Any], arguments: Arguments, place: Callable[[Tensor], Tensor]
) -> list[Tensor | None]:
    """What the function returns for copies of the arguments, then their gradients."""
    copies: dict[int, Tensor] = {}  # by identity, so that `own is x` stays true

    def copied(value: Any) -> Any:
        if isinstance(value, Aggregation | Neighbors | TimedRows):
            return type(value)(*map(copied, value))
        if isinstance(value, Tensor) and id(value) not in copies:
            copies[id(value)] = place(value.detach()).requires_grad_(value.requires_grad)
        return copies[id(value)] if isinstance(value, Tensor) else value

    arguments = tuple(map(copied, arguments))
    result = function(*arguments)
    if op == "relabel":
        return _in_any_order(len(arguments[0]), arguments[2], *result)
    leaves = [tensor for tensor in copies.values() if tensor.requires_grad]
    if not leaves:
        return list(result) if isinstance(result, tuple) else [result]
    upstream = random_values(*result.shape, seed=9).detach()
    upstream[2::3] = 0  # as under a soft boundary, where backward passes skip rows
    return [result, *torch.autograd.grad((result * upstream.to(result.device)).sum(), leaves)]


def _in_any_order(
    rows: int, slots: Tensor, sources: Tensor, own: Tensor, indices: Tensor
) -> list[Tensor | None]:
    """A relabelling without what a back end may choose: the order of the new sources, and their padding."""
    new = sources[rows:].sort().values
    named = torch.cat([sources, sources.new_full((1,), -1)])  # place -1 names node -1
    return [sources[:rows], new[new >= 0], named[own], own < 0, named[indices], indices < 0, slots]


def _difference(found: Tensor | None, expected: Tensor | None) -> float:
    if found is None or expected is None:
        return 0.0 if found is expected else math.inf
    found, expected = found.detach().cpu(), expected.detach()
    if found.shape != expected.shape:
        return math.inf
    if not expected.is_floating_point():
        return 0.0 if found.dtype == expected.dtype and torch.equal(found, expected) else math.inf
    rounding = torch.finfo(found.dtype).eps / 2 * expected.abs()
    gap = ((found.double() - expected).abs() - rounding).clamp(min=0)
    return float((gap.norm() / expected.norm().clamp(min=1e-3)).nan_to_num(math.inf, math.inf))
