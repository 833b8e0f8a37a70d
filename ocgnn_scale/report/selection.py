"""Which groups get a card, and which of their members are explained."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.explanation import Explanation
from ocgnn_scale.decision.groups import Groups
from ocgnn_scale.engine import Nodes
from ocgnn_scale.report.findings import MEMBERS, Card, Suspect

Explain = Callable[[Nodes], list[Explanation]]


def choose_cards(
    groups: Groups, explain: Explain, *, cards: int, explained: int, spare: Sequence[int] = ()
) -> list[Card]:
    """Cards for the first groups, and then for the `spare` nodes, which are not flagged.

    Each card's first member is explained, and then as many others as `explained` leaves room for.
    """
    numbers = range(1, min(cards, len(groups)) + 1)
    first = groups.numbers <= cards
    alerts, of_alerts = groups.alerts[first], groups.numbers[first]
    members: list[NDArray[Any]] = [alerts[of_alerts == number] for number in numbers]
    earlier = [groups.earlier[groups.earlier_numbers == number].tolist() for number in numbers]
    for node in spare[: cards - len(members)]:
        members.append(np.array([node]))
        earlier.append([])

    shown = [nodes[:MEMBERS].tolist() for nodes in members]
    wanted = [*(nodes[0] for nodes in shown), *(node for nodes in shown for node in nodes[1:])][:explained]
    found = zip(wanted, explain(np.array(wanted)), strict=True) if wanted else ()
    suspects = {node: Suspect(node, why.reasons, why.views) for node, why in found}
    return [
        Card([suspects.get(node, Suspect(node)) for node in nodes], len(group), before)
        for nodes, group, before in zip(shown, members, earlier, strict=True)
    ]
