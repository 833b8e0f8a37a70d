import pytest
import torch

from ocgnn_scale import InputError, ranks
from ocgnn_scale.ranks import CPU, Ranks


@pytest.fixture
def old_gpu(monkeypatch):
    """torch lists two GPUs, and has no code for them."""

    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nadvice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", fail)
    ranks.gpu_fault.cache_clear()
    yield
    ranks.gpu_fault.cache_clear()


def test_auto_passes_over_a_gpu_that_torch_has_no_code_for_and_cuda_says_why(old_gpu):
    assert Ranks().device("auto") == CPU
    with pytest.raises(InputError, match=r"cannot run on cuda:1 \(CUDA error: no kernel image.*device\);"):
        Ranks().device("cuda:1")


def test_each_rank_of_a_machine_has_a_gpu_of_its_own(old_gpu, monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))
    assert Ranks(3, 4, 1, 2).device("auto") == Ranks(1, 2, 0, 1).device("cuda:1") == torch.device("cuda:1")
    assert Ranks(3, 4, 1, 2, all_have_gpus=False).device("auto") == CPU
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        Ranks(3, 4, 1, 2).device("cuda:1")
