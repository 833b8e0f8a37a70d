"""From a network and a graph to a training step."""

from ocgnn_scale import progress
from ocgnn_scale.engine import Executor
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.training.placement import place_step
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.system import memory


def new_step(network: Network, run: Executor, *, fresh: bool = True) -> Step:
    """The network's training step on `run.split`, ready to run. A resumed network is not `fresh`."""
    groups = network.seed_groups(run)
    _check_batch(network, run, sum(group.batch_size for group in groups))
    run.compute(*network.gathers)
    if not run.hold_if_room(*network.fits_on):
        progress.say("The first hop does not fit in memory beside the features, so each step samples it")
    if fresh:
        network.before_training(run)
    return place_step(network, network.inputs(run), groups, run.settings)


def _check_batch(network: Network, run: Executor, seeds: int) -> None:
    """Refuse a batch whose rows, with their gradients, could outgrow the machine."""
    size = network.encoder.batch_bytes(-(-seeds // run.ranks.size), run.graph, network.inputs(run).x.shape[1])
    size += 20 * sum(weight.numel() for weight in network.parameters())
    if size > memory.capacity():
        raise InputError(
            f"a batch can need {size / 2**30:,.1f} GiB, and there are {memory.capacity() / 2**30:,.1f}; "
            "lower batch_size, fanout or hidden"
        )
