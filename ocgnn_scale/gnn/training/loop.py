"""The training loop."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from ocgnn_scale import progress
from ocgnn_scale.errors import Interrupted
from ocgnn_scale.gnn.training.history import History
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.system.signals import deferred_signals

EpochCallback = Callable[[dict[str, float]], object]

_REPORT_EVERY = 16  # steps between waits for the device and for the other ranks


def train(
    step: Step,
    steps: int,
    history: History,
    *,
    on_epoch: EpochCallback | None = None,
    save: Callable[[], None] | None = None,
    save_every: int = 1,
) -> None:
    """Go on from the end of `history` up to `steps`. With `save`, Ctrl-C and SIGTERM save and then stop."""
    per_epoch, records = step.groups[0].steps_per_epoch, []
    step.network.train()
    with progress.bar("Training", steps - history.steps) as advance, _signals(bool(save)) as signals:
        for done in range(history.steps + 1, steps + 1):
            records.append(step(done - 1))

            epoch_ends = on_epoch is not None and (done % per_epoch == 0 or done == steps)
            save_is_due = save is not None and (done % save_every == 0 or done == steps)
            if not (epoch_ends or save_is_due or done % _REPORT_EVERY == 0 or done == steps):
                continue
            stop = _report(records, max(signals, default=0), history, step.ranks)
            advance(len(records))
            records.clear()
            if save and (save_is_due or stop):
                save()
            if on_epoch and epoch_ends and _asks_to_stop(on_epoch, step, history) and not stop:
                if save:
                    save()
                break
            if stop:
                raise Interrupted(f"stopped at step {done:,} of {steps:,} and saved", stop)
    step.network.eval()


def _report(records: list[Tensor], signum: int, history: History, ranks: Ranks) -> int:
    """Add all ranks' records to the history, and return a signal that any rank has had, or 0."""
    mine = torch.stack(records).cpu()
    everyone = ranks.gather(torch.cat([mine, mine.new_full((1, 3), signum)]))
    mine[:, :2] = everyone[:, :-1, :2].sum(0)
    history.extend(mine)
    return int(everyone[:, -1].max())


def _asks_to_stop(on_epoch: EpochCallback, step: Step, history: History) -> bool:
    """Call back, and return whether the callback raised `StopIteration` on any rank."""
    try:
        on_epoch(_epoch_metrics(history, step.groups[0].steps_per_epoch) | step.network.metrics())
    except StopIteration:
        return bool(step.ranks.sum(torch.ones(1)))
    return bool(step.ranks.sum(torch.zeros(1)))


def _epoch_metrics(history: History, per_epoch: int) -> dict[str, float]:
    finished = (history.steps - 1) // per_epoch
    losses = history.loss[finished * per_epoch :]
    loss = sum(losses) / len(losses)
    return {"epoch": finished + 1, "step": history.steps, "loss": loss, "radius2": history.radius2[-1]}


@contextmanager
def _signals(wanted: bool) -> Iterator[list[int]]:
    """Collect signals instead of dying of them."""
    with ExitStack() as restore:
        caught = restore.enter_context(deferred_signals()) if wanted else []
        yield caught
    if caught:  # it came during the last save
        raise Interrupted("stopped after training, and saved", caught[0])
