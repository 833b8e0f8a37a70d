"""One value of a node, set against the usual value in the training graph."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision import waves
from ocgnn_scale.decision.reference import Reference
from ocgnn_scale.decision.units import Units
from ocgnn_scale.decision.wording import figure, noun, percent
from ocgnn_scale.engine import Operator
from ocgnn_scale.features.scaling import Scale
from ocgnn_scale.graph.signature import Signature

_RARE = 0.12  # a value that a larger share of the nodes have, or go beyond, is no reason
_FAR = 1.2  # the same in standard deviations, for a column of which the model keeps no quantiles
_LOGARITHMS = {
    "degree": "number of neighbours",
    "neighbours' degree": "its neighbours' mean number of neighbours",
    "shared neighbours": "mean number of neighbours shared with each",
}
_WITHOUT_UNIT = ("likeness to its neighbours", "agreement among its neighbours", "size of its features")
_RATIO = re.compile(", over (its median|all before)")
_SCORES = ("burst of ", "spread of the neighbours' log")  # and columns whose names hold these
_DERIVED = (
    *_WITHOUT_UNIT,
    *_SCORES,
    "main partner (",
    "spread ",
    "neighbours'",
    "shared with",
    "mean degree",
)


class Reading(NamedTuple):
    text: str | None
    """Such as "income is 210,827 (typical: 39,700)". None where the value is an ordinary one."""
    side: str | None = None
    """As `Units.side` gives it."""
    is_plain: bool = True
    """Whether a reader could check it against the tables at a glance."""


class Usual:
    """What a model remembers of ordinary values. It is the same whichever part of a graph is scored."""

    def __init__(self, signature: Signature, reference: Reference) -> None:
        self.signature, self.units = signature, Units(signature)
        self.quantiles = reference.quantiles.numpy() if hasattr(reference, "quantiles") else None

    def read(self, operator: Operator, column: int, deviation: float, row: NDArray[np.float32]) -> Reading:
        """`deviation` is the node's value in that column of the `operator`, and `row` has its features."""
        name, value, usual = operator.labels[column], deviation, None
        if isinstance(operator, Scale):
            usual = float(operator.mean[column])
            value = usual + deviation / float(operator.scale[column])
        is_rare, is_high = abs(deviation) >= _FAR, deviation > 0
        if column < len(row) and name == self.units.labels[column]:
            if column in self.units.categories:
                return self._category(column, row)
            value = float(row[column])
            if self.quantiles is not None:
                known = self.quantiles[:, column]
                usual = float(known[waves.MEDIAN])
                is_rare, is_high = (
                    bool(min(np.mean(known >= value), np.mean(known <= value)) <= _RARE),
                    value > usual,
                )
            name, value = self.units.name(column), self.units.value(column, value)
            usual = None if usual is None else self.units.value(column, usual)
        elif name in _LOGARITHMS or name.startswith("log "):
            name = _LOGARITHMS.get(name, name.removeprefix("log "))
            value, usual = round(math.expm1(min(value, 80)), 2), usual and math.expm1(usual)
        text = (
            self._text(name, value, usual, is_high) if is_rare and (value or "spread" not in name) else None
        )
        side = self.units.side(name)
        is_plain = side is None or value > (usual or 0)  # that it does little is no news
        return Reading(
            text,
            None if name.startswith("partner's") else side,
            is_plain and not any(part in name for part in _DERIVED),
        )

    def sentence(self, reason: str) -> str:
        """A detector's reason, in the words of this kind of model."""
        return reason

    def _text(self, name: str, value: float, usual: float | None, is_high: bool) -> str | None:
        words = self.units.in_words(name)
        if name.startswith("partner's burst"):
            return words if is_high else None
        if name in _WITHOUT_UNIT or any(part in name for part in _SCORES):
            return f"{words} is unusually {'high' if is_high else 'low'}"
        if name.endswith(" is missing") and value == 1:
            return name
        show = percent if "share of " in name and 0 <= value <= 1 else figure
        typical = "" if usual is None else f" (typical: {show(usual)})"
        if ratio := _RATIO.search(words):
            times = f"{percent(value)} of" if 0 <= value < 1 else f"{figure(value)} times"
            return f"{_RATIO.sub('', words)} is {times} {ratio[1]}{typical * (value >= 1)}"
        return f"{words} is {show(value)}{typical}"

    def _category(self, column: int, row: NDArray[np.float32]) -> Reading:
        """Whichever category counted, it is the node's own that is named, and only if few others have it."""
        first, encoder = self.units.categories[column]
        own = np.flatnonzero(row[first : first + len(encoder.features)] == 1)
        if len(own) != 1 or (share := encoder.shares[own[0]]) > _RARE:
            return Reading(None)
        nodes = noun(self.signature.node_type, 2)
        return Reading(f"{encoder.features[own[0]]}, like {percent(share)} of {nodes}")
