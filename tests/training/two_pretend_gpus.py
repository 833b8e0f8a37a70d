"""Run by torchrun for `test_replay_with_ranks.py`: each rank has a stand-in GPU, and gloo plays NCCL."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from ocgnn_scale import OCGNN, Graph, progress
from ocgnn_scale.gnn.training.adamw import AdamW
from ocgnn_scale.ranks import join_ranks
from tests.pretend_gpu import PretendGPU, Recording

SETTINGS = {"recipe": "paper", "fanout": (2,), "embedding_dim": 4, "batch_size": 16, "steps": 7, "lr": 0.05}


def losses(device, backend, **options):
    random = np.random.default_rng(0)
    graph = Graph.from_edges(random.integers(32, size=(2, 80)), random.normal(size=(32, 4)))
    return list(OCGNN(**SETTINGS, device=device, backend=backend).fit(graph, **options).history_.loss)


def main():
    replays, replay, update = [], Recording.replay, AdamW.step

    def wait_for_the_device(optimizer, loss, ranks):
        update(optimizer, loss, ranks)
        loss.item()  # after both collectives, so two graphs have been captured by now

    with join_ranks("cpu") as ranks, pytest.MonkeyPatch.context() as patch, PretendGPU(patch):
        ranks = replace(ranks, local_rank=0, local_size=1)  # the stand-in has one device
        progress.show(ranks.rank == 0)
        patch.setattr(Recording, "replay", lambda graph: replays.append(replay(graph)))
        for case in ("captured", "refused on rank 1"):
            if case != "captured" and ranks.rank == 1:
                patch.setattr(AdamW, "step", wait_for_the_device)
            replays.clear()
            found = {"case": case, "losses": losses("cuda", "triton", ranks=ranks), "replays": len(replays)}
            sys.stdout.write(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
