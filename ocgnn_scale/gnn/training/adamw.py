"""AdamW over one flat buffer.

One buffer makes one all-reduce and one fused update a step. It calls torch's functional AdamW, because the
first use of an optimiser class imports the compiler, which adds a second or more to every run.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ocgnn_scale.ranks import Ranks


class AdamW(nn.Module):
    """The update of `torch.optim.AdamW`. The parameters become views of its buffer, so move them first."""

    mean: Tensor
    variance: Tensor
    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__()
        self._weights, self._lr, self._weight_decay = list(parameters), lr, weight_decay
        self._flat = nn.utils.parameters_to_vector(self._weights).detach()
        nn.utils.vector_to_parameters(self._flat, self._weights)
        self.register_buffer("mean", torch.zeros_like(self._flat))
        self.register_buffer("variance", torch.zeros_like(self._flat))
        self.register_buffer("steps", self._flat.new_zeros(()))

    def step(self, loss: Tensor, ranks: Ranks) -> None:
        """Take a step on the sum of the ranks' losses."""
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        gradient = ranks.sum(torch.cat([part.reshape(-1) for part in gradients]))
        adamw(
            [self._flat],
            [gradient],
            [self.mean],
            [self.variance],
            [],
            [self.steps],
            fused=True,
            lr=self._lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
