from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import InputError
from ocgnn_scale.graph.events import time_order
from ocgnn_scale.graph.times import (
    duration_text,
    format_duration,
    format_moment,
    parse_duration,
    parse_moment,
)

MARCH = 1_772_323_200


@pytest.mark.parametrize(
    "value",
    [
        *("2026-03-01", "2026-03-01T01:00+01:00", "20260301", "1772323200", MARCH, MARCH * 1000),
        *(date(2026, 3, 1), datetime(2026, 3, 1, 2, tzinfo=timezone(timedelta(hours=2)))),
        *(np.datetime64("2026-03-01", "ns"), pd.Timestamp("2026-03-01")),
    ],
)
def test_every_spelling_gives_one_moment(value):
    assert parse_moment(value) == MARCH


@pytest.mark.parametrize(
    "value", ["36h", "1.5 days", "2160m", 129_600, timedelta(hours=36), np.timedelta64(36, "h")]
)
def test_every_spelling_gives_one_duration(value):
    assert parse_duration(value) == 129_600


def test_what_is_printed_is_read_back():
    assert [format_moment(MARCH), format_moment(MARCH + 61), format_moment(7, True)] == [
        "2026-03-01",
        "2026-03-01 00:01:01",
        "7",
    ]
    for length, in_steps in [(59 * 86_400, False), (90, False), (0.25, False), (30, True)]:
        assert parse_duration(format_duration(length, in_steps), in_steps) == length
    assert [duration_text(one) for one in ("2w", timedelta(hours=12), 30)] == ["14d", "12h", "30"]


@pytest.mark.parametrize("value", ["", "nan", "0d", "1M", "soon", True, None, np.datetime64("NaT", "s")])
def test_anything_else_is_refused(value):
    for parse in (parse_moment, parse_duration):
        with pytest.raises(InputError, match="write it as"):
            parse(value)


@pytest.mark.parametrize("strays", [[], [np.nan] * 9, [-np.inf, 1e308, np.inf, np.nan], [-1e18, 2.5e11]])
def test_the_order_of_time_is_stable_however_far_apart_the_times_lie(strays):
    rng = np.random.default_rng(0)
    times = rng.permutation([*(MARCH + rng.integers(0, 300, 1_000) / 1e6), *strays])
    expected = times.argsort(kind="stable")
    np.testing.assert_array_equal(time_order(times, keep_undated=True), expected)
    np.testing.assert_array_equal(time_order(times), expected[~np.isnan(times[expected])])
