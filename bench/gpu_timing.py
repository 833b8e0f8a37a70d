"""The timings of `make gpu-check`: a training epoch, the fused op, a whole run, and the path through NCCL.

Nothing is timed before it is checked.

usage: python -m bench.gpu_timing OUT.jsonl [--rehearse]
"""

import json
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from bench.pyg_support import adapt_pyg
from ocgnn_scale import Graph, kernels, load_dataset
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.engine import Split
from ocgnn_scale.fitting import new_model
from ocgnn_scale.gnn.training.gpu_steps import ReplayedStep
from ocgnn_scale.gnn.training.setup import new_step
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.graph.normalization import adjacency
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.ranks import SOLO, Ranks, new_gpu_group
from ocgnn_scale.settings import Settings
from ocgnn_scale.storage.run_folder import read_metrics

Row = dict[str, Any]
Job = tuple[Row, Callable[[], Row]]


class Workload(NamedTuple):
    dataset: str
    seeds: int  # in an epoch
    settings: Settings
    backends: tuple[str, ...]
    run_flags: tuple[str, ...] = ()  # of the whole run; with none, it is the default


_PAPER = Settings(
    recipe="paper", fanout=(15, 10, 5), hidden=256, batch_size=1024, precompute="off", device="cuda"
)
FULL = Workload("synthetic:products", 196_615, _PAPER, ("cuda", "triton"))
REHEARSAL = Workload(
    "synthetic:300,1500,8",
    40,
    replace(_PAPER, hidden=8, batch_size=16, device="cpu"),
    ("numba",),
    ("--steps", "5"),
)

_FUSED_WIDTH = 64


def jobs(workload: Workload) -> Iterator[Job]:
    """A row's labels, and the function that measures it. The least tried code comes last."""
    settings, device = workload.settings, SOLO.device(workload.settings.device)
    yield {"what": "machine"}, partial(machine, device)
    graph = load_dataset(workload.dataset)
    normals = np.sort(np.random.default_rng(0).choice(graph.num_nodes, workload.seeds, replace=False))
    build = partial(ready_step, graph, normals)

    epoch, losses = {"what": "epoch", "dataset": workload.dataset, "seeds": workload.seeds}, []
    for backend in ("torch", *reversed(workload.backends)):
        yield epoch | {"by": backend}, partial(our_epoch, build, replace(settings, backend=backend), losses)
    yield (
        epoch | {"by": "auto, first hop computed once"},
        partial(our_epoch, build, replace(settings, precompute="auto"), []),
    )

    aurocs: list[float] = []
    for where, run in (("cpu", "first"), (settings.device, "first"), (settings.device, "second")):
        labels = {"what": "whole default run", "dataset": workload.dataset, "by": f"{where}, {run} run"}
        yield labels, partial(whole_run, workload, where, aurocs)

    whole = adjacency(graph).to(device)
    for layout, rows in (
        ("whole rows", whole),
        ("fan-out 15", kernels.sample_neighbors(whole, whole.own, 15, 0)),
    ):
        for backend in workload.backends:
            yield {"what": "fused op", "rows": layout, "by": backend}, partial(fused_op, rows, backend)
    for layout in ("edge_index", "CSR"):
        yield epoch | {"by": f"PyG, {layout}"}, partial(pyg_epoch, build, settings, layout)
    yield epoch | {"by": "auto, in a group of one rank"}, partial(group_epoch, build, settings, losses)


def machine(device: torch.device) -> Row:
    """The bandwidth is that of a large copy, counting the bytes read and the bytes written."""
    on_gpu = device.type == "cuda"
    source = torch.randn(1 << (28 if on_gpu else 12), device=device)
    copy = partial(torch.empty_like(source).copy_, source)
    packages = {package.name: package.version for package in metadata.distributions()}
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else "cpu",
        "copy_gb_per_s": 2 * source.nbytes / seconds(copy, device, 20) / 1e9,
        **{name: packages.get(name) for name in ("torch", "triton", "torch-geometric")},
    }


def ready_step(graph: Graph, normals: Any, settings: Settings, ranks: Ranks = SOLO) -> Step:
    model = new_model(settings, graph, Roles(normals))
    run = model.executor(graph, ranks=ranks, fitting=True)
    run.split = Split(normals)
    return new_step(model.network, run)


def our_epoch(build: Callable[[Settings], Step], settings: Settings, losses: list[list[float]]) -> Row:
    """`losses` collects each back end's first ones, which must follow those of the first back end."""
    step = build(settings)
    step.network.train()
    with kernels.use_backend(settings.backend):
        losses.append([float(step(number)[0]) for number in range(6)])
        np.testing.assert_allclose(losses[-1], losses[0], rtol=1e-2, equal_nan=False)
        launches = None  # of a replayed step: its graphs, and the collectives between them
        if isinstance(step, ReplayedStep):
            launches = len(step.launches)
            assert launches, "the step could not be captured as a CUDA graph"
        return {"launches": launches, "first_losses": losses[-1], **time_epoch(step, step)}


def group_epoch(build: Callable[..., Step], settings: Settings, losses: list[list[float]]) -> Row:
    """The step that several GPUs take, with NCCL's collectives between CUDA graphs, but on one GPU."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        device = SOLO.device(settings.device)
        ranks = Ranks(gpu_group=new_gpu_group(device) if device.type == "cuda" else None)
        row = our_epoch(partial(build, ranks=ranks), settings, losses)
        assert device.type != "cuda" or row["launches"] > 1, "no collective ran between the graphs"
        return row
    finally:
        dist.destroy_process_group()


def whole_run(workload: Workload, device: str, aurocs: list[float]) -> Row:
    """The `train` command beyond Python's start-up, from a store. A first run also compiles its kernels.

    `aurocs` collects each run's, which must be that of the first, on the CPU.
    """
    from ocgnn_scale.cli import app

    with tempfile.TemporaryDirectory() as folder:
        flags = ["--dataset", workload.dataset, "--device", device, "--out", folder, *workload.run_flags]
        began = time.perf_counter()
        app(["train", *flags], standalone_mode=False)
        taken = time.perf_counter() - began
        metrics = read_metrics(Path(folder))
    aurocs.append(metrics["auroc"])
    np.testing.assert_allclose(aurocs[-1], aurocs[0], atol=0.01, equal_nan=False)
    return {"run_s": taken, "phases_s": metrics["seconds"], "auroc": metrics["auroc"]}


def pyg_epoch(build: Callable[[Settings], Step], settings: Settings, layout: str) -> Row:
    """PyG's SAGEConv on layers trimmed to the rows needed, with everything on the device.

    PyG samples only on the host, through optional packages. So it is given our sampler, which flatters it.
    """
    adapt_pyg()
    from torch_geometric.nn import SAGEConv

    ours = build(settings)
    neighbors, x, center = ours.sampler.neighbors, ours.sampler.x, ours.network.sphere.center
    layers, slots = torch.nn.ModuleList(), torch.full_like(neighbors.count, -1)
    for stage in ours.network.encoder.stages:
        layer = SAGEConv(*stage.weight.shape, bias=False)
        layer.load_state_dict({"lin_l.weight": stage.weight.T, "lin_r.weight": stage.own_weight.T})
        layers.append(layer.to(x.device))
    optimizer = torch.optim.AdamW(layers.parameters(), lr=1e-3, weight_decay=5e-4, fused=True)

    def distances(nodes: Tensor, key: Tensor) -> Tensor:
        blocks = []
        for hop, fanout in enumerate(settings.fanout):
            nodes, block = kernels.relabel(
                kernels.sample_neighbors(neighbors, nodes, fanout, key, hop), slots
            )
            nodes = nodes[nodes >= 0]  # the padding comes last
            blocks.append(block._replace(num_sources=len(nodes)))
        h = x.index_select(0, nodes)
        for layer, block in zip(layers, reversed(blocks), strict=True):
            edges = csr_matrix(block, 1) if layout == "CSR" else edge_index(block)
            h = layer((h, h[: block.num_rows]), edges)
            h = h if layer is layers[-1] else h.relu()
        return (h - center).square().sum(1)

    def inputs(number: int) -> tuple[Tensor, Tensor]:
        seeds, _, key = ours.inputs(number)
        return seeds[seeds >= 0].to(x.device), key.to(x.device)

    def step(number: int) -> None:
        distance = distances(*inputs(number))
        loss = (distance - distance.detach().quantile(1 - settings.beta)).relu().mean() / settings.beta
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    expected = ours.network.encoder.distance(ours.sampler(*inputs(0)), center)
    torch.testing.assert_close(distances(*inputs(0)), expected, rtol=1e-3, atol=1e-5)
    return time_epoch(step, ours)


def time_epoch(step: Callable[[int], object], like: Step) -> Row:
    steps, numbers = like.groups[0].steps_per_epoch, count()
    epoch = seconds(lambda: [step(next(numbers)) for _ in range(steps)], like.sampler.x.device, 3)
    return {"epoch_s": epoch, "step_ms": 1e3 * epoch / steps}


def fused_op(rows: Neighbors, backend: str) -> Row:
    """The mean over each row and its distance, beside `torch.sparse.mm` and a distance."""
    device, matrix = rows.own.device, csr_matrix(rows, 1 / rows.count.repeat_interleave(rows.count))
    x, center = (
        torch.randn(rows.num_sources, _FUSED_WIDTH, device=device),
        torch.randn(_FUSED_WIDTH, device=device),
    )
    fused = partial(kernels.aggregate_distance, x, rows, center)

    def unfused() -> Tensor:
        return (torch.sparse.mm(matrix, x) - center).square().sum(1)

    with kernels.use_backend(backend):
        torch.testing.assert_close(fused(), unfused(), rtol=1e-3, atol=1e-4)
        ours, theirs = seconds(fused, device, 20), seconds(unfused, device, 20)
    gathered = int(rows.count.sum()) * 4 * (_FUSED_WIDTH + 1)  # a row and an index an edge, cached or not
    return {"ms": 1e3 * ours, "unfused_ms": 1e3 * theirs, "gathered_gb_per_s": gathered / ours / 1e9}


def edge_index(rows: Neighbors) -> Tensor:
    row, places = rows.entries()
    return torch.stack([rows.indices[places].long(), row])


def csr_matrix(rows: Neighbors, values: Tensor | int) -> Tensor:
    columns = rows.indices[rows.indices >= 0]
    offsets = torch.cat([rows.count.new_zeros(1), rows.count.cumsum(0, dtype=torch.int32)])
    values = torch.ones_like(columns, dtype=torch.float32) * values
    return torch.sparse_csr_tensor(
        offsets, columns, values, (rows.num_rows, rows.num_sources), device=values.device
    )


def seconds(work: Callable[[], object], device: torch.device, repeats: int) -> float:
    """The median wall time, launches included, after one run that does not count."""
    wait, times = torch.get_device_module(device).synchronize, []
    for _ in range(repeats + 1):
        wait()
        began = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def main(out: Path, workload: Workload) -> None:
    for labels, job in jobs(workload):
        try:
            row = labels | job()
        except Exception:  # the rows after it may still be had
            row = labels | {"error": traceback.format_exc(limit=-4)}
        with out.open("a") as file:
            file.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), REHEARSAL if "--rehearse" in sys.argv else FULL)
