"""PyGOD's OCGNN on GraphSAGE, fitted and scored as its documentation shows.

python -m bench.speed.contenders.pygod_fit STORE EPOCHS
"""

import json
import sys
import time

import torch
from pygod.detector import OCGNN
from torch_geometric.nn import GraphSAGE

from bench.speed.contenders.pyg_plain import read_data
from bench.speed.work import BETA, CENTER, LEARNING_RATE, WEIGHT_DECAY, Task, Work


def detector(work: Work, epochs: int) -> OCGNN:
    """Its embedding is always as wide as its hidden layers."""
    return OCGNN(
        hid_dim=work.hidden,
        num_layers=len(work.fanout),
        num_neigh=list(work.fanout),
        batch_size=work.batch,
        epoch=epochs,
        beta=BETA,
        lr=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        backbone=GraphSAGE,
        bias=False,
    )


def task(work: Work, form: str) -> Task:
    """Its network's exact scores with the work's weights and centre, to show that it is the same model."""
    data, model = read_data(work.graph), detector(work, 1)
    model.in_dim = data.num_features
    model.model = network = model.init_model(**model.kwargs)
    for layer, values in zip(network.gnn.convs, work.weights(data.num_features), strict=True):
        for linear, value in zip((layer.lin_l, layer.lin_r), values, strict=True):
            linear.weight.detach().copy_(torch.from_numpy(value).T)
    network.warmup, network.c = 0, torch.full((work.hidden,), CENTER)
    return Task(lambda: model.decision_function(data), lambda: [model.decision_function(data)])


def main(store: str, epochs: str) -> None:
    data, began = read_data(store), time.perf_counter()
    model = detector(Work("step", store), int(epochs)).fit(data)
    fitted = time.perf_counter()
    model.decision_function(data)
    print(json.dumps({"train": fitted - began, "score": time.perf_counter() - fitted}))


if __name__ == "__main__":
    main(*sys.argv[1:])
