import numpy as np
import pytest
import torch

from ocgnn_scale import StreamingQuantile


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1.0, 1e30])
@pytest.mark.parametrize("size", [1, 2, 7, 10_000])
@pytest.mark.parametrize("q", [0.0, 0.5, 0.9, 0.999, 1.0])
def test_quantile_is_within_one_percent_at_any_scale(q, size, scale):
    values = (np.random.default_rng(size).lognormal(0, 2, size) * scale).astype(np.float32)
    assert float(StreamingQuantile(q).update(values).value()) == pytest.approx(
        np.quantile(values, q), 0.01, 0
    )


def test_padding_and_nan_are_left_out_and_an_empty_sketch_has_no_value():
    sketch = StreamingQuantile(0.5).update(torch.tensor([-1, torch.nan, torch.inf]))
    assert sketch.count == 0 and sketch.value().isnan()
    assert sketch.update(torch.tensor([0.0, -0.0])).count == 2 and sketch.value() < 1e-38


@pytest.mark.parametrize("ordered", [False, True])
def test_seventeen_million_values_are_counted_exactly_alone_or_merged(ordered):
    values = np.random.default_rng(0).standard_exponential(17_000_000, np.float32)
    one, four = StreamingQuantile(0.9), [StreamingQuantile(0.9) for _ in range(4)]
    for number, chunk in enumerate(np.split(np.sort(values) if ordered else values, 17)):
        one.update(chunk)
        four[number % 4].update(chunk)
    merged = four[0].merge(four[1]).merge(four[2]).merge(four[3])
    assert one.count == 17_000_000 and torch.equal(one.counts, merged.counts)
    assert float(merged.value()) == pytest.approx(np.quantile(values, 0.9), 0.01)
    assert one.counts.nbytes <= 255 * 1024


@pytest.mark.parametrize(("horizon", "low", "high"), [(128, 0.08, 0.12), (None, 0.0, 0.02)])
def test_only_a_fading_sketch_follows_a_stream_that_shrinks_a_thousandfold(horizon, low, high):
    random, sketch, outside = np.random.default_rng(0), StreamingQuantile(0.9, horizon), []
    for scale in np.geomspace(1, 1e-3, 200):
        batch = torch.tensor(scale * random.chisquare(8, 256))
        outside.append((batch > sketch.update(batch).value()).float().mean())
    assert low <= np.mean(outside[50:]) <= high
