import pytest
import torch

from ocgnn_scale import InputError, ranks
from ocgnn_scale.engine import passes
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


@pytest.mark.parametrize(("rank", "expected"), [(2, [(0, 8), (2, 12), (0, 3)]), (3, [])])
def test_only_a_machines_first_rank_exchanges_rows_and_each_row_once(monkeypatch, rank, expected):
    """Of 23 rows in chunks of 4, two ranks on one machine and three on another."""
    sent = []  # the source rank and the number of rows
    monkeypatch.setattr(passes, "_CHUNK_ROWS", 4)
    monkeypatch.setattr(Ranks, "wait", lambda _: None)
    monkeypatch.setattr(
        torch.distributed,
        "broadcast",
        lambda content, source, group: sent.append((source, len(content) // 4)),
    )
    place = Ranks(rank, 5, rank - 2, 3, machines=(range(2), range(2, 5)))
    passes.fill(place, "", [torch.zeros(23)], lambda rows: [torch.ones(rows.stop - rows.start)])
    assert sent == expected
