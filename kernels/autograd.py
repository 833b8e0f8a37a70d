"""What the back ends' autograd functions have in common."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in tensors)


def backward_pass(backward: Callable[[Any, Tensor], Any]) -> Any:
    """Decorates a `backward`: it has no derivative of its own, and stays in float32 under autocast."""
    checked = once_differentiable(backward)

    @wraps(backward)
    def in_float32(ctx: Any, grad: Tensor) -> Any:
        if not torch.is_autocast_enabled(grad.device.type):
            return checked(ctx, grad)
        with torch.autocast(grad.device.type, enabled=False):
            return checked(ctx, grad)

    return in_float32
