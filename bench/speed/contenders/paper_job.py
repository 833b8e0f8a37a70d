"""What `train --recipe paper` does, written on a peer: centre, train, score every node, and write the scores.

    python -m bench.speed.contenders.paper_job MODULE FORM STORE NORMALS.npz STEPS OUT.csv

It takes our shortcut of an exact first hop. It writes no model and no report, which our run also does.
"""

import sys
from importlib import import_module
from itertools import islice

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from bench.speed.contenders.first_hop import FirstHopSage
from bench.speed.contenders.peer import descent, distances, read_store, seed_batches
from bench.speed.work import Work

CENTER_SAMPLE, FALSE_ALARM_RATE = 4096, 0.05


def main(module: str, form: str, store: str, normals: str, steps: str, out: str) -> None:
    work, graph = Work("step", store), read_store(store)
    library = import_module(f"bench.speed.contenders.{module}").library(form, work.one_hop(), graph)
    network = FirstHopSage(work, graph.x, library.whole_graph())
    train, held_out = (torch.from_numpy(nodes) for nodes in np.load(normals).values())
    with torch.no_grad():
        center = network.embed(library, train[torch.randperm(len(train))[:CENTER_SAMPLE]]).mean(0)

    descend = descent(network.weights, library.fused_update)
    for batch in islice(seed_batches(len(train), work.batch), int(steps)):
        descend(distances(network.embed(library, train[batch]), center=center))

    scores = distances(network.embed_all(), in_place=True, center=center).numpy()
    threshold, order = np.quantile(scores[held_out], 1 - FALSE_ALARM_RATE), np.argsort(-scores)
    ranked = scores[order]
    csv.write_csv(
        pa.table({"node": order, "score": ranked, "flagged": (ranked > threshold).view(np.int8)}), out
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
