"""Moments and durations, as users write them and as arrays hold them.

A moment is a number of seconds since 1970 in UTC, or a step number where a table counts time in steps.
A duration is in the same unit.
"""

import math
import numbers
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from ocgnn_scale.errors import InputError

Moment = str | float | date | np.datetime64
Duration = str | float | timedelta | np.timedelta64

DAY = 86_400

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3_600),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_LENGTH = re.compile(r"\s*(\d+\.?\d*(?:e[-+]?\d+)?)\s*([a-z]*)\s*")
_STEP_WORDS = ("step", "steps")


def parse_moment(value: Any, in_steps: bool = False, name: str = "until") -> float:
    """Read "2026-03-01", "2026-03-01T12:00+01:00", a date object, a Unix time or a step number.

    A time without a zone is in UTC, as in a table. `name` is what an error calls the value.
    """
    number = _number(value)
    if in_steps:
        if number is None:
            raise InputError(f"{name} is {str(value)!r}, but the times are step numbers; give a number")
        return number
    if number is not None and not re.fullmatch(r"(19|20)\d{6}", f"{number:.15g}"):  # as in 20260301
        return next((number / unit for unit in (1e3, 1e6, 1e9) if 3e8 <= number / unit <= 4e9), number)
    try:
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        moment = datetime.fromisoformat(str(value).strip() if number is None else f"{number:.0f}")
    except ValueError:
        raise InputError(
            f"{name} is {str(value)!r}, which is no moment; write it as 2026-03-01 or 2026-03-01T12:00"
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()


def parse_duration(value: Any, in_steps: bool = False, name: str = "window") -> float:
    """Read "59d", "12h", "30m", "2w", a timedelta, or a bare number of steps.

    Where the times are dates, a number that is not text counts seconds. Text then needs its unit.
    """
    length, unit = _length(value, name)
    if in_steps and unit not in ("", *_STEP_WORDS):
        raise InputError(f"{name} is {str(value)!r}, but the times are step numbers; give a bare number")
    if not in_steps and isinstance(value, str) and unit not in _UNITS:
        raise InputError(f"{name} is {value!r}, but the times are dates; give a unit, as in {length:g}d")
    return length * _UNITS.get(unit, 1)


def duration_text(value: Any, name: str = "window") -> str:
    """A duration as text that `parse_duration` reads, before it is known what the times count."""
    length, unit = _length(value, name)
    return format_duration(length * _UNITS[unit]) if unit in _UNITS else f"{length:.15g}"


def format_moment(moment: float, in_steps: bool = False) -> str:
    """Such as "2026-03-01", "2026-03-01 12:30:00" or "120". `parse_moment` reads it back."""
    if in_steps or not -6e10 < moment < 2.5e11:
        return f"{moment:.15g}"
    return (_EPOCH + timedelta(seconds=moment)).replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")


def format_duration(length: float, in_steps: bool = False, *, rounded: bool = False) -> str:
    """Such as "59d", "12h" or "30 steps". Unless it is `rounded`, `parse_duration` reads it back exactly."""
    if in_steps:
        return f"{round(length, 1) if rounded else length:.15g} steps"
    fitting = (unit for unit in "dhm" if length >= _UNITS[unit] and (rounded or not length % _UNITS[unit]))
    unit = next(fitting, "s")
    return f"{round(length / _UNITS[unit], 1) if rounded else length / _UNITS[unit]:.15g}{unit}"


def _number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        return None
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None


def _length(value: Any, name: str) -> tuple[float, str]:
    """A positive number, and its unit if it has one."""
    text = str(value)
    if isinstance(value, timedelta):
        text = f"{value.total_seconds()}s"
    elif isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M", "generic"):
        text = f"{value / np.timedelta64(1, 's')}s"
    found = _LENGTH.fullmatch(text)
    if not (found and 0 < float(found[1]) < 1e30 and found[2] in ("", *_UNITS, *_STEP_WORDS)):
        raise InputError(
            f"{name} is {str(value)!r}, which is no length of time; write it as 59d, 12h, 30m or a number "
            "of steps"
        )
    return float(found[1]), found[2]
