import numpy as np
import pyarrow as pa
import pytest

from ocgnn_scale.datasets.tables import id_codes


@pytest.mark.parametrize("collide", [False, True])
def test_ids_get_the_codes_that_a_dict_gives(monkeypatch, collide):
    if collide:
        monkeypatch.setattr(id_codes, "_hash", lambda text, starts, lengths, hashes: hashes.fill(-1))
    rng, numbered, expected = np.random.default_rng(0), id_codes.IdCodes(), {}
    ids = [None, "", *("a" * length + end for length in range(26) for end in ("", "\0", "b", "é"))]
    ids += map(str, range(500))
    for size in (1, 0, 7, 3_000, 50):
        cells = pa.array([ids[at] for at in rng.integers(len(ids), size=size + 2)], pa.string())[2:]
        numbered.encode(cells, codes := np.empty(size, np.int32))
        assert codes.tolist() == [expected.setdefault(one, len(expected)) for one in cells.to_pylist()]
    assert numbered.ids.to_pylist() == list(expected)
