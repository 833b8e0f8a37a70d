import json
from pathlib import Path

import pytest

from tests.commands import finish, start, torchrun
from tests.training.two_pretend_gpus import losses

pytest.importorskip("triton")


@pytest.mark.slow
def test_two_ranks_replay_their_steps_or_both_fall_back():
    environment = {"TRITON_INTERPRET": "1", "OCGNN_CUDA_LIBRARY": "none", "CUDA_VISIBLE_DEVICES": ""}
    command = *torchrun(2)[:-1], "tests.training.two_pretend_gpus"
    done = finish(start(*command, env=environment, cwd=Path(__file__).parents[2]))
    results, expected = [json.loads(line) for line in done.out.splitlines()], losses("cpu", "numba")
    assert len(results) == 4
    for result in results:
        assert result["losses"] == pytest.approx(expected, rel=1e-3)
        # Four steps follow the three eager ones. The radius and the gradients cut each into three graphs.
        assert result["replays"] == (4 * 3 if result["case"] == "captured" else 0)
    assert done.err.count("could not be captured (it failed on another rank)") == 1
