import torch

from ocgnn_scale.gnn.training.adamw import AdamW
from ocgnn_scale.ranks import SOLO


def test_steps_equal_those_of_torchs_adamw():
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator).requires_grad_() for shape in [(3, 5), (7, 1)]]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    optimizer, reference = AdamW(ours, 0.01, 0.3), torch.optim.AdamW(theirs, lr=0.01, weight_decay=0.3)
    for _ in range(20):
        optimizer.step(sum(weight.sin().sum() for weight in ours), SOLO)
        reference.zero_grad()
        sum(weight.sin().sum() for weight in theirs).backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)
