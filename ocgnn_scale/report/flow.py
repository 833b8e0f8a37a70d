"""The drawing of a card: boxes on an ellipse, and arrows with amounts between them, in pixels."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.wording import counted, figure
from ocgnn_scale.report.evidence import Edge, End

WIDTH = 420

_BOXES, _ARROWS = 11, 24
_RADII = np.array([160.0, 118.0])
_LETTER, _HALF_HEIGHT = 6.9, 11  # pixels
_STEPS = np.linspace(0, 1, 41)[:, None]
_BENDS = (0, 0.2, -0.2, 0.4, -0.4)  # of an arrow's length

Points = NDArray[np.float64]


class Label(NamedTuple):
    """What a box says."""

    text: str
    title: str
    style: str
    caption: str = ""


class Box(NamedTuple):
    x: float
    y: float
    width: float
    label: Label
    caption_side: int
    """1 where the caption is below it, -1 above, and 0 without one."""


class Arrow(NamedTuple):
    path: str
    head: str
    """SVG path data. It is empty where the edges have no direction."""
    text: str
    x: float
    y: float
    half_text: float
    width: float
    style: str
    """A CSS class."""


@dataclass(frozen=True)
class Flow:
    boxes: list[Box]
    arrows: list[Arrow]
    top: float
    height: float


def draw(
    edges: Sequence[Edge], inner: Sequence[End], label: Callable[[End], Label], word: Callable[[str], str]
) -> Flow | None:
    """The `inner` nodes come first where not all fit. `word` gives the name of a type's nodes."""
    pairs, crowds = _bundled(edges, inner)
    if not pairs:
        return None
    order = _order(list(pairs))
    centres = _centres(order, [pair for pair, bundle in pairs.items() if bundle[0].directed])
    labels = {
        end: Label(text := counted(crowds[end], word(end[0])), text, "crowd") if end in crowds else label(end)
        for end in order
    }
    halves = {
        end: np.array([max(17, 8 + _LETTER * len(labels[end].text) / 2), _HALF_HEIGHT]) for end in order
    }
    taken = [(centres[end], halves[end]) for end in order]
    # A caption lies on the side away from the middle, where no arrow comes from.
    captions = {end: -1 if centres[end][1] < -1 else 1 for end in order if labels[end].caption}
    taken += [
        (centres[end] + [0, 19 * side], np.array([_LETTER * len(labels[end].caption) / 2.4, 7]))
        for end, side in captions.items()
    ]
    largest = max(abs(_total(bundle) or 0) for bundle in pairs.values()) or 1

    arrows, lowest = [], []
    for (source, target), bundle in pairs.items():
        others = [taken[at] for at, end in enumerate(order) if end not in (source, target)]
        bends = [0.16] if (target, source) in pairs else _BENDS
        curves = [_curve(centres[source], centres[target], bend) for bend in bends]
        curve = min(curves, key=lambda points: sum(_overlap(points, 5, *box).any() for box in others))
        outside = ~(
            _overlap(curve, 2, centres[source], halves[source])
            | _overlap(curve, 4, centres[target], halves[target])
        )
        curve = curve[outside] if outside.sum() > 2 else curve[17:24]
        total, text = _total(bundle), _text(bundle)
        size = np.array([_LETTER * len(text) / 2.2, 7])
        spots = curve[(len(curve) * np.array([0.5, 0.36, 0.64, 0.22, 0.78])).astype(int)]
        across, up = np.ptp(curve, axis=0)
        if up < 8 or (up < 30 and across < 2 * size[0] + 24):  # above an arrow that the text would hide
            spots = spots - [0, 11 + up / 2]
        spot = spots[np.sum([_overlap(spots, size, *box) for box in taken], axis=0).argmin()]
        taken += [(spot, size)] * bool(text)
        lowest += [curve[:, 1].min(), curve[:, 1].max(), spot[1]]
        width = 1.2 + 2 * math.sqrt(abs(total or 0) / largest)
        head = _head(curve) if bundle[0].directed else ""
        line = curve[np.linalg.norm(curve - curve[-1], axis=1) >= 5 * bool(head)]
        line = line if len(line) > 1 else curve
        middle = 2 * line[len(line) // 2] - (line[0] + line[-1]) / 2
        path = "M{:.0f} {:.0f}Q{:.0f} {:.0f} {:.0f} {:.0f}".format(*line[0], *middle, *line[-1])
        x, y = spot.round().tolist()
        arrows.append(Arrow(path, head, text, x, y, round(size[0] + 2), round(width, 1), _style(bundle)))
    boxes = []
    for end in order:
        x, y = centres[end].round().tolist()
        boxes.append(Box(x, y, round(2 * halves[end][0]), labels[end], captions.get(end, 0)))
    heights = [*(box.y + 12 * box.caption_side for box in boxes), *(box.y for box in boxes), *lowest]
    return Flow(boxes, arrows, round(min(heights)) - 18, round(max(heights) - min(heights)) + 38)


def _bundled(
    edges: Sequence[Edge], inner: Sequence[End]
) -> tuple[dict[tuple[End, End], list[Edge]], dict[End, int]]:
    """The edges by pair, and the size of each box that stands for a crowd of one node's partners."""
    edges = [edge for edge in edges if edge.source != edge.target]
    linked = defaultdict(set)
    for edge in edges:
        linked[edge.source].add((edge.target, edge.name, True))
        linked[edge.target].add((edge.source, edge.name, False))
    alike = defaultdict(list)
    for end, links in linked.items():
        if end not in inner and len(links) == 1:
            alike[end[0], *links].append(end)
    least = 4 if len(linked) <= _BOXES - 2 else 2
    crowds = {
        (ends[0][0], -1 - number): ends for number, ends in enumerate(alike.values()) if len(ends) >= least
    }
    box = {end: crowd for crowd, ends in crowds.items() for end in ends}

    pairs = defaultdict(list)
    for edge in edges:
        pairs[box.get(edge.source, edge.source), box.get(edge.target, edge.target)].append(edge)
    kept: dict[tuple[End, End], list[Edge]] = {}
    for pair in sorted(
        pairs, key=lambda pair: (-max(one.weight for one in pairs[pair]), -abs(_total(pairs[pair]) or 0))
    ):
        if len({end for ends in (*kept, pair) for end in ends}) <= _BOXES and len(kept) < _ARROWS:
            kept[pair] = pairs[pair]
    in_order = sorted(kept.items(), key=lambda item: min(_time(edge) for edge in item[1]))
    return dict(in_order), {crowd: len(ends) for crowd, ends in crowds.items()}


def _order(pairs: list[tuple[End, End]]) -> list[End]:
    """Depth first along the arrows from the earliest, so that a chain or a cycle runs around the ellipse."""
    order: list[End] = []

    def visit(end: End) -> None:
        if end not in order:
            order.append(end)
            for other in [b for a, b in pairs if a == end] + [a for a, b in pairs if b == end]:
                visit(other)

    targets = {target for _, target in pairs}
    for source, _ in sorted(pairs, key=lambda pair: pair[0] in targets):
        visit(source)
    return order


def _centres(order: list[End], arrows: list[tuple[End, End]]) -> dict[End, Points]:
    """A node that most others are linked to is in the middle, with its senders on the left."""
    partners = Counter(end for pair in dict.fromkeys(tuple(sorted(pair)) for pair in arrows) for end in pair)
    hub, count = max(
        partners.items(), key=lambda item: (item[1], item[0][0] == order[0][0]), default=(None, 0)
    )
    is_tree = sum(partners.values()) // 2 == len(partners) - 1
    is_hub = count >= max(3 if is_tree else 4, len(order) / 2) or (is_tree and count == len(order) - 1 > 1)
    around = [end for end in order if end != hub] if is_hub else order
    angles = {end: math.pi + 2 * math.pi * at / len(around) for at, end in enumerate(around)}
    left = [end for end in around if (end, hub) in arrows]
    right = [end for end in around if end not in left]
    if hub not in around and max(len(left), len(right)) <= 5 and left and right:
        for side, middle, turn in ((left, math.pi, -1), (right, 0, 1)):
            angles |= {end: middle + turn * 0.6 * (at - (len(side) - 1) / 2) for at, end in enumerate(side)}
    elif len(around) > 2:
        angles = {end: angle + math.pi / len(around) * (len(around) == 4) for end, angle in angles.items()}
    radii = _RADII * [1, min(1, 0.2 + 0.2 * is_hub + len(order) / 9)]
    centres = {end: radii * [math.cos(angle), math.sin(angle)] for end, angle in angles.items()}
    return {end: centres.get(end, np.zeros(2)) for end in order}


def _curve(start: Points, end: Points, bend: float) -> Points:
    across = np.array([end[1] - start[1], start[0] - end[0]])
    control = (start + end) / 2 + bend * across
    return (1 - _STEPS) ** 2 * start + 2 * _STEPS * (1 - _STEPS) * control + _STEPS**2 * end  # type: ignore[no-any-return]


def _overlap(points: Points, margin: Any, centre: Points, half: Points) -> NDArray[np.bool_]:
    return np.asarray((np.abs(points - centre) < half + margin).all(axis=1))


def _head(curve: Points) -> str:
    along = (curve[-1] - curve[-2]) / (np.linalg.norm(curve[-1] - curve[-2]) + 1e-9)
    base, across = curve[-1] - 10 * along, 4.5 * np.array([along[1], -along[0]])
    return "M{:.0f} {:.0f}L{:.0f} {:.0f}L{:.0f} {:.0f}Z".format(
        *curve[-1], *(base + across), *(base - across)
    )


def _total(bundle: list[Edge]) -> float | None:
    amounts = [edge.amount for edge in bundle if edge.amount is not None]
    return max(-1e100, min(sum(amounts), 1e100)) if amounts else None


def _style(bundle: list[Edge]) -> str:
    if any(edge.is_alert for edge in bundle):
        return "flagged"
    return "money" if _total(bundle) is not None else "tie" if bundle[0].directed else "link"


def _text(bundle: list[Edge]) -> str:
    total, times = _total(bundle), f"{len(bundle):,}×" * (len(bundle) > 1)
    return times if total is None else figure(total) + f" ({times})" * bool(times)


def _time(edge: Edge) -> float:
    return 0.0 if edge.events is None else float(edge.events.times[edge.place])
