"""What a model learns about its training graph other than by gradient."""

from collections.abc import Callable

from torch import Tensor

from ocgnn_scale.ranks import Ranks


class Statistics(dict[str, Tensor]):
    """Named tensors, each computed the first time that it is asked for and then kept with the model.

    So one function both fits and applies a preparation, and a new graph is put on the training graph's scale.
    """

    def fit(self, name: str, ranks: Ranks, compute: Callable[[], Tensor]) -> Tensor:
        """Every rank computes, and all keep rank 0's result: machines may round differently."""
        if name not in self:
            self[name] = ranks.gather(compute().contiguous())[0].clone()
        return self[name]
