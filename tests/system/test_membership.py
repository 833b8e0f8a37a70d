"""The protocol, with threads for ranks. `tests/test_ranks.py` runs it under torchrun."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist

from ocgnn_scale.errors import RankError
from ocgnn_scale.system import membership
from ocgnn_scale.system.membership import Membership


@pytest.fixture
def endings(monkeypatch):
    """The lines with which ranks would have exited."""
    lines = queue.Queue()
    monkeypatch.setattr(membership, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(membership, "_end", lines.put)
    return lines


def meet(store):
    members = [Membership(store, rank, 2) for rank in range(2)]
    with ThreadPoolExecutor(2) as pool:
        [attempt] = set(pool.map(lambda member: member.meet(60), members))
    return members, attempt


def test_each_attempt_has_a_name_of_its_own():
    store = dist.HashStore()
    (first, name), (second, other_name) = meet(store), meet(store)
    assert name != other_name
    assert [member.is_restart for member in first + second] == [False, False, True, True]


def test_a_restarted_rank_does_not_meet_the_dead_and_stops_the_living(endings):
    store = dist.HashStore()
    members, _ = meet(store)
    with members[0].watching(600):
        with pytest.raises(RankError, match="not all 2 ranks joined"):
            Membership(store, 1, 2).meet(0.2)
        assert "rank 1 was restarted" in endings.get(timeout=60)


def test_a_busy_rank_is_waited_for_and_a_silent_one_is_not(endings):
    members, _ = meet(dist.HashStore())
    with members[0].watching(0.5):
        with members[1].watching(0.5):
            time.sleep(1.5)
            assert endings.empty()
        assert "rank 1 has not answered" in endings.get(timeout=60)
