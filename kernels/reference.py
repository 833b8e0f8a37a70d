"""Every op in plain torch. This is the `torch` back end, and the definition that the others must match."""

import torch
from torch import Tensor

from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Neighbors, TimedRows

# SplitMix64's constants, as int64: torch has no unsigned arithmetic, but wraps around in the same way.
GOLDEN = 0x9E3779B97F4A7C15 - 2**64
MIXERS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)  # a shift and a factor each

_PAIRS = 1 << 17  # of a node and a partner, whose rows `shared_neighbors` holds in memory at once


def sample_neighbors(
    graph: Neighbors, nodes: Tensor, fanout: int, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Counts [R], the table of neighbours [R · fanout] padded with -1, and their weights, padded with 0."""
    rows = graph.select(nodes)
    places = _uniform_places(rows, _draws(key, stream, nodes, fanout))
    weight = None if graph.weight is None else _take(graph.weight, places, 0)
    return rows.count.clamp(max=fanout), _take(graph.indices, places, -1), weight


def sample_before(
    rows: TimedRows, nodes: Tensor, before: Tensor, fanout: int, latest: bool, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor]:
    """How many entries are eligible [R], and the tables [R · fanout] of neighbours and of edges."""
    past = rows_before(rows, nodes, before)
    if latest:
        picks = (past.count - fanout).clamp(min=0)[:, None] + torch.arange(fanout, device=nodes.device)
        places = _places(past, picks)
    else:
        counters = torch.arange(len(nodes), device=nodes.device)
        places = _uniform_places(past, _draws(key, stream, counters, fanout))
    return past.count, _take(past.indices, places, -1), _take(rows.edges, places, -1)


def rows_before(rows: TimedRows, nodes: Tensor, before: Tensor) -> Neighbors:
    """The nodes' rows, each cut short at its time. Bisection finds the count a bit at a time."""
    whole = rows.neighbors.select(nodes)
    count = torch.zeros_like(whole.count)
    for bit in reversed(range(len(rows.edges).bit_length())):
        more = count.long() + (1 << bit)
        last = torch.where(more <= whole.count, whole.start + more - 1, -1)
        count = torch.where((last >= 0) & (_take(rows.edges, last, 0) < before), more.int(), count)
    return whole._replace(count=count)


def _uniform_places(rows: Neighbors, draws: Tensor) -> Tensor:
    """The places in `rows.indices` of a distinct entry for each of `draws` [R, fanout], or -1."""
    degree, fanout = rows.count.long(), draws.shape[1]
    picks = torch.arange(fanout, device=draws.device).repeat(len(draws), 1)
    for j in range(fanout):  # Floyd: draw from 0..top, and take top itself if that one is taken
        top = degree - fanout + j
        pick = (draws[:, j] * (top + 1)) >> 32
        taken = (picks[:, :j] == pick[:, None]).any(1)
        picks[:, j] = torch.where(degree > fanout, torch.where(taken, top, pick), j)
    return _places(rows, picks)


def _places(rows: Neighbors, picks: Tensor) -> Tensor:
    return torch.where(picks < rows.count[:, None], rows.start[:, None] + picks, -1).view(-1)


def number_new(known: Tensor, met: Tensor) -> tuple[Tensor, Tensor]:
    """Where in `met` each new value first stands, and the number of each of `met`."""
    distinct, inverse = torch.cat([known, met]).unique(return_inverse=True)
    places = torch.arange(len(inverse), device=met.device)
    first = torch.full_like(distinct, len(places)).scatter_reduce(0, inverse, places, "amin")
    first = first[inverse[len(known) :]]  # for each of `met`, where its value first stands
    is_new = (first == places[len(known) :]) & (met >= 0)
    numbers = torch.cat([places[: len(known)], len(known) - 1 + is_new.cumsum(0)])
    return is_new.nonzero()[:, 0], torch.where(met >= 0, numbers[first], -1)


def relabel(nodes: Tensor, indices: Tensor, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sources (`nodes`, then the new ones), and the places of `nodes` and of `indices` among them."""
    sources = torch.cat([nodes, indices[(indices >= 0) & ~torch.isin(indices, nodes)].unique()])
    known, order = sources.sort(stable=True)
    own = torch.where(nodes >= 0, torch.arange(len(nodes), device=nodes.device), -1)
    places = _take(order, torch.where(indices >= 0, torch.searchsorted(known, indices), -1), -1)
    return sources, own.to(nodes.dtype), places.to(indices.dtype)


def aggregate(operands: Aggregation, relu: bool, hints: Hints | None = None) -> Tensor:
    x, neighbors, reduce = operands.x, operands.neighbors, operands.reduce
    row, places = neighbors.entries()
    factors = entry_factors(neighbors, reduce, row, places, torch.promote_types(x.dtype, torch.float32))
    messages = _widened(x)[neighbors.indices[places]] * factors[:, None]
    z = messages.new_zeros(neighbors.num_rows, x.shape[1])
    if reduce == "max":
        z = (z - torch.inf).scatter_reduce(0, row[:, None].expand_as(messages), messages, "amax")
        z = torch.where(neighbors.count[:, None] > 0, z, 0)
    else:
        z = z.index_add(0, row, messages)
    return finish(z, operands, relu)


def entry_factors(
    neighbors: Neighbors, reduce: str, row: Tensor, places: Tensor, dtype: torch.dtype = torch.float32
) -> Tensor:
    """What each of `neighbors.entries()` is multiplied by."""
    factor = torch.ones_like(row, dtype=dtype)
    if reduce == "mean":
        factor = factor / neighbors.count[row]
    if neighbors.weight is not None:
        factor = factor * neighbors.weight[places]
    if neighbors.row_scale is not None:
        factor = factor * neighbors.row_scale[row]
    if neighbors.column_scale is not None:
        factor = factor * neighbors.column_scale[neighbors.indices[places]]
    return factor


def finish(z: Tensor, operands: Aggregation, relu: bool) -> Tensor:
    """What follows the reduction over neighbours: the loop, the projection, the own term and the ReLU."""
    x, neighbors, _, weight, own, own_weight = operands
    if neighbors.loop is not None:
        z = z + neighbors.loop[:, None] * _own_rows(x, neighbors)
    if weight is not None:
        z = z @ weight
    if own is not None and own_weight is not None:
        z = z + _own_rows(own, neighbors) @ own_weight
    return z.relu() if relu else z


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    return (aggregate(operands, relu=False) - center).square().sum(1)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    rows, x = neighbors.num_rows, _widened(x)
    row, places = neighbors.entries()
    row = torch.cat([row, torch.arange(rows, device=row.device)])  # the node itself is one more entry
    own = _own_rows(x, neighbors).view(rows, *source.shape)
    values = torch.cat(
        [x[neighbors.indices[places]].view(len(places), *source.shape), own]
    )  # [entries, H, D]
    logits = torch.nn.functional.leaky_relu((values * source).sum(2) + (own * target).sum(2)[row], 0.2)
    highest = logits.detach()[len(places) :].scatter_reduce(
        0, row[:, None].expand_as(logits), logits.detach(), "amax"
    )
    share = (logits - highest[row]).exp()
    share = share / torch.zeros_like(highest).index_add(0, row, share)[row]
    return torch.zeros_like(own).index_add(0, row, share[:, :, None] * values).flatten(1)


def dropout(x: Tensor, nodes: Tensor, rate: float, key: Tensor, stream: int) -> Tensor:
    kept = _draws(key, stream, nodes, x.shape[1]) >= int(rate * 2**32)
    return torch.where(kept, x * (1 / (1 - rate)), 0)


def histogram(values: Tensor, buckets: int) -> Tensor:
    bucket = (values.view(torch.int32) >> 16).long()
    counted = (bucket >= 0) & (bucket < buckets)
    return bucket.new_zeros(buckets).index_add(0, bucket.clamp(0, buckets - 1), counted.long())


def running_quantile(counts: Tensor, added: Tensor, q: float, horizon: float) -> Tensor:
    counts.mul_((added.sum().double() / -horizon).exp()).add_(added)
    through, both = counts.cumsum(0), torch.arange(2, device=counts.device)
    rank = (through[-1] - 1) * q
    places = torch.minimum(rank.floor() + both + 0.5, through[-1] - 0.5)  # the middles of the two values
    bucket = torch.searchsorted(through, places)
    remaining = (through[bucket] - places) / counts[bucket]  # the bucket's share above the place
    values = bucket_edge(bucket + 1).lerp(bucket_edge(bucket), remaining)
    return values[0].lerp(values[1], rank.frac()).float()


def shared_neighbors(graph: Neighbors, rows: Neighbors, eligible: Tensor, limit: int) -> Tensor:
    entry_row, places = rows.entries()
    entry_node = rows.indices[places]
    row, partner = partners(entry_row, entry_node, rows.num_rows, eligible, limit)
    edges, counts = entry_row * graph.num_sources + entry_node, []
    for some_rows, some_partners in zip(row.split(_PAIRS), partner.split(_PAIRS), strict=True):
        pair, places = graph.select(some_partners).entries()
        is_shared = torch.isin(some_rows[pair] * graph.num_sources + graph.indices[places], edges)
        counts.append(pair[is_shared].bincount(minlength=len(some_rows)))
    return mean_counts(row, torch.cat(counts), rows.num_rows)


def partners(row: Tensor, node: Tensor, rows: int, eligible: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Up to `limit` of each row's eligible entries (row, node): the middle ones of that many equal parts."""
    is_eligible = eligible[node]
    available = row[is_eligible].bincount(minlength=rows)
    taken = available.clamp(max=limit)
    row = torch.repeat_interleave(taken)
    part = torch.arange(len(row), device=row.device) - (taken.cumsum(0) - taken)[row]
    place = (available.cumsum(0) - available)[row] + (2 * part + 1) * available[row] // (2 * taken[row])
    return row, node[is_eligible][place]


def mean_counts(row: Tensor, counts: Tensor, rows: int) -> Tensor:
    """float32 [rows]: the mean of each row's int64 `counts`, rounded once, and 0 where it has none."""
    sums = counts.new_zeros(rows).index_add(0, row, counts)
    return (sums.double() / row.bincount(minlength=rows).clamp(min=1)).float()


def bucket_edge(bucket: Tensor) -> Tensor:
    """float64: bucket b holds the values from edge b up to, but not including, edge b + 1."""
    return (bucket.int() << 16).view(torch.float32).double().clamp(max=torch.finfo(torch.float32).max)


def _draws(key: Tensor, stream: int, nodes: Tensor, draws: int) -> Tensor:
    """[R, draws] random integers below 2³²."""
    state = _mix(_mix(_mix(key) + stream) ^ nodes.long())
    return _shift(_mix(state[:, None] + GOLDEN * torch.arange(1, draws + 1, device=nodes.device)), 32)


def _mix(z: Tensor) -> Tensor:
    for bits, factor in MIXERS:
        z = (z ^ _shift(z, bits)) * factor
    return z ^ _shift(z, 31)


def _shift(z: Tensor, bits: int) -> Tensor:
    """A right shift that brings in zeros, as on an unsigned integer."""
    return (z >> bits) & ((1 << (64 - bits)) - 1)


def _take(values: Tensor, places: Tensor, padding: int) -> Tensor:
    """`values[places]`, with `padding` where the place is -1."""
    if not len(values):
        return values.new_full(places.shape, padding)
    return torch.where(places >= 0, values[places], padding)


def _own_rows(x: Tensor, neighbors: Neighbors) -> Tensor:
    rows = _widened(x)[neighbors.own]
    return torch.where(neighbors.own[:, None] >= 0, rows, 0).to(torch.promote_types(x.dtype, torch.float32))


def _widened(x: Tensor) -> Tensor:
    """Half-precision rows that take a gradient, as fp32: the gradient too must be summed in fp32."""
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.requires_grad else x


def average_trees(x: Tensor, columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    places = torch.zeros(len(leaves), len(x), dtype=torch.int64, device=x.device)
    for _ in range(leaves.shape[1].bit_length() - 1):
        values = x.T.gather(0, columns.gather(1, places).long())
        places = 2 * places + 1 + (values > thresholds.gather(1, places))
    return leaves.gather(1, places - columns.shape[1]).mean(0)
