"""ocgnn-scale: the step that `train` takes, and the pass that `score` makes."""

from itertools import chain, count

import torch
from torch import Tensor

from bench.work import BETA, CENTER, CHECKED_SEEDS, EMBEDDING, HEADS, LEARNING_RATE, WEIGHT_DECAY, Task, Work
from ocgnn_scale import kernels
from ocgnn_scale.benchmark.bandwidth import fastest_reader
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.fitting import new_model
from ocgnn_scale.gnn.training.setup import new_step
from ocgnn_scale.graph import open_store
from ocgnn_scale.settings import Settings

FORMS = {
    "": {"precompute": "off", "precision": "fp32"},
    "shortcuts": {"precompute": "auto", "precision": "bf16"},
}


def task(work: Work, form: str) -> Task:
    graph = open_store(work.graph)
    settings = Settings(
        recipe="paper", encoder=work.encoder, fanout=tuple(work.fanout), hidden=work.hidden, heads=HEADS,
        embedding_dim=EMBEDDING, batch_size=work.batch, beta=BETA, lr=LEARNING_RATE,
        normalization="none" if work.encoder == "gin" else None,  # the peers' GIN adds its neighbours up
        weight_decay=WEIGHT_DECAY, device="cpu", **FORMS.get(form, FORMS[""]),
    )  # fmt: skip
    model = new_model(settings, graph, Roles())
    network, run = model.network, model.executor(graph, fitting=True)
    data, run.split = network.inputs(run), model.split(run, Roles())
    if work.kind == "fused":
        rows = data.neighbors.select(slice(work.batch))
        return _gather(data.x, rows) if form == "gather" else _fused(data.x, rows)

    encoder, center = network.encoder, network.sphere.center.fill_(CENTER)
    for weight, values in zip(encoder.parameters(), chain(*work.weights(graph.num_features)), strict=True):
        weight.detach().copy_(torch.from_numpy(values))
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
        distances = encoder.distance(step.sampler(*checked), center)
        return [distances, *torch.autograd.grad(distances.mean(), list(encoder.parameters()))]

    return Task(sample, reached) if work.kind == "sample" else Task(lambda: step(next(numbers)), outputs)


def _fused(x: Tensor, rows: kernels.Neighbors) -> Task:
    center = torch.full(x.shape[1:], CENTER)

    def run() -> list[Tensor]:
        return [kernels.aggregate_distance(x, rows, center)]

    return Task(run, run)


def _gather(x: Tensor, rows: kernels.Neighbors) -> Task:
    """The ceiling of the fused op: only to read the same rows in the same order."""
    sources = rows.indices[rows.entries()[1]]
    _, read = fastest_reader([(x, sources)], seconds=0.1)
    return Task(lambda: read(x, sources), list)
