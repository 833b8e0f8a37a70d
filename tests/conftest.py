import os
from pathlib import Path

import pytest
import torch

from bench.pyg_support import adapt_pyg

adapt_pyg()

if not torch.cuda.is_available():  # Triton reads this once, when it is first imported
    os.environ.setdefault("TRITON_INTERPRET", "1")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public benchmark graphs, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the benchmark graphs are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep downloads and other cached files out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
