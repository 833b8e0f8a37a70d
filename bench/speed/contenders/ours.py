"""ocgnn-scale: the step that `train` takes, and the pass that `score` makes."""

from itertools import chain, count

import numpy as np
import torch
from torch import Tensor

from bench.speed.contenders import temporal
from bench.speed.contenders.relations import initial_weights, read_typed_store
from bench.speed.work import (
    BETA,
    CENTER,
    CHECKED_SEEDS,
    DEFAULT_DROPOUT,
    EMBEDDING,
    HEADS,
    LEARNING_RATE,
    WEIGHT_DECAY,
    Task,
    Work,
    centered,
)
from ocgnn_scale import kernels
from ocgnn_scale.benchmark.bandwidth import fastest_reader
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.fitting import new_model
from ocgnn_scale.gnn.training.setup import new_step
from ocgnn_scale.graph import open_store
from ocgnn_scale.settings import Settings

_TRIED = 1 << 21  # rows on which the faster reader is chosen

FORMS = {
    "": {"precompute": "off", "precision": "fp32"},
    "shortcuts": {"precompute": "auto", "precision": "bf16"},
}


def task(work: Work, form: str) -> Task:
    if work.kind == "temporal":
        return temporal.our_task(work, merged=form == "merged")
    graph, is_default = open_store(work.graph), work.kind == "default step"
    settings = Settings(
        recipe="default" if is_default else "paper",
        encoder=work.encoder,
        fanout=tuple(work.fanout),
        hidden=work.hidden,
        heads=HEADS,
        embedding_dim=EMBEDDING,
        batch_size=work.batch,
        beta=BETA,
        lr=LEARNING_RATE,
        normalization="none" if work.encoder == "gin" else None,  # the peers' GIN adds its neighbours up
        weight_decay=WEIGHT_DECAY,
        device="cpu",
        **({"dropout": DEFAULT_DROPOUT} if is_default else FORMS.get(form, FORMS[""])),
    )
    roles = Roles(normals=np.arange(0, graph.num_nodes, 2)) if is_default else Roles()
    model = new_model(settings, graph, roles)
    network, run = model.network, model.executor(graph, fitting=True)
    if is_default:  # the peers' features, in place of those that the recipe would prepare
        run.columns["x"] = torch.from_numpy(work.widened(centered(graph.x.copy())))
    if work.kind == "typed step":  # likewise, for every type
        tables = read_typed_store(work.graph).x
        run.columns["x"] = tables[graph.node_type]
        run.columns |= {other.name: tables[other.node_type] for other in network.encoder.other_types}
    data, run.split = network.inputs(run), model.split(run, roles)
    if work.kind == "fused":
        rows = data.neighbors.select(slice(work.batch))
        return _gathers([data.x], rows) if form == "gather" else _fused(data.x, rows)
    if form == "gather":  # each layer gathers rows as wide as its output
        size = graph.num_nodes
        tables = (data.x.view(-1)[: size * width].view(size, width) for width in (work.hidden, EMBEDDING))
        return _gathers(list(tables), data.neighbors)

    encoder, center = network.encoder, network.sphere.center.fill_(CENTER)
    if work.kind == "typed step":
        initial = initial_weights(work, read_typed_store(work.graph))
        stages = [level.relations | level.own for level in encoder.levels]
        weights, values = [stages[layer][name].weight for layer, name in initial], list(initial.values())
    else:
        weights = list(encoder.parameters())
        values = list(map(torch.from_numpy, chain(*work.weights(data.x.shape[1]))))
    for weight, value in zip(weights, values, strict=True):
        weight.detach().copy_(value.detach())
    score = torch.no_grad()(lambda: encoder.infer(data, center))
    if work.kind == "score":
        return Task(score, lambda: [score()])

    step, numbers = new_step(network, run, fresh=False), count()
    step.network.train()
    checked = torch.arange(CHECKED_SEEDS), torch.tensor([0])

    def sample() -> None:
        seeds, _, key = step.inputs(next(numbers))
        step.sampler(seeds, key)

    def reached() -> list[Tensor]:
        block = step.sampler(*checked).blocks[0]
        return [torch.cat([block.own, block.indices[block.entries()[1]]]).unique()]

    def outputs() -> list[Tensor]:
        distances = encoder.eval().distance(step.sampler(*checked), center)  # with no dropout
        encoder.train()
        return [distances, *torch.autograd.grad(distances.mean(), weights)]

    return Task(sample, reached) if work.kind == "sample" else Task(lambda: step(next(numbers)), outputs)


def _fused(x: Tensor, rows: kernels.Neighbors) -> Task:
    center = torch.full(x.shape[1:], CENTER)

    def run() -> list[Tensor]:
        return [kernels.aggregate_distance(x, rows, center)]

    return Task(run, run)


def _gathers(tables: list[Tensor], rows: kernels.Neighbors) -> Task:
    """The floor under a pass over whole rows: only to read the same rows of each table, in the same order."""
    sources = rows.indices[: int(rows.count.sum())]
    readers = [fastest_reader([(table, sources[:_TRIED])], seconds=0.1)[1] for table in tables]
    return Task(lambda: [read(table, sources) for read, table in zip(readers, tables, strict=True)], list)
