"""One value of an edge, set against the usual value among the training edges."""

from typing import Any

from ocgnn_scale.datasets.tables.encoders import Number
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.decision.edge_phrases import EdgePhrases
from ocgnn_scale.decision.reference import Reference
from ocgnn_scale.decision.usual import Usual
from ocgnn_scale.decision.wording import figure
from ocgnn_scale.features.edges.history import ENDS, SINCE_LAST, TIME
from ocgnn_scale.features.edges.layout import Layout
from ocgnn_scale.graph.graph import entity_encoding
from ocgnn_scale.graph.signature import Signature


class EdgeUsual(Usual):
    """Lengths of time get a unit, and the columns of the two ends are taken back to their tables' units."""

    def __init__(
        self, signature: Signature, reference: Reference, layout: Layout, encoding: dict[str, Any] | None
    ) -> None:
        super().__init__(signature, reference)
        self.phrases = EdgePhrases(layout.key[1], has_amounts=bool(layout.amount), in_steps=layout.in_steps)
        self.layout, places = layout, {label: place for place, label in enumerate(signature.labels)}
        for end, node_type in zip(ENDS, layout.key[::2], strict=True):
            for encoder in (
                Encoding.from_json(entity_encoding(encoding, node_type)).encoders if encoding else ()
            ):
                if isinstance(encoder, Number) and (label := f"the {end}'s {encoder.name}") in places:
                    self.units.numbers[places[label]] = encoder

    def sentence(self, reason: str) -> str:
        return self.phrases.text(reason)

    def _text(self, name: str, value: float, usual: float | None, is_high: bool) -> str:
        words, length = self.phrases.text(name), self.phrases.length
        if name.startswith(SINCE_LAST) and value >= 0.9999 * self.layout.window:
            return f"no {words.removeprefix(SINCE_LAST)} in the last {length(value, lately=True)}"
        if " = " in name or name.endswith((" is missing", " is a rare value")):
            return name if value == 1 else ""
        show = length if name.startswith(TIME) else figure
        typical = "" if usual is None else f" (typical: {show(usual)})"
        if name.startswith(SINCE_LAST) and (usual or 0) >= 0.9999 * self.layout.window:
            typical = f" (typical: none in {length(self.layout.window)})"
        return self.phrases.clause(name, value, typical) or f"{words} is {show(value)}{typical}"
