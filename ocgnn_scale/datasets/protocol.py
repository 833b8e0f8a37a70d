"""The rules for who is normal, and for which nodes the metrics come from."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph

Nodes = NDArray[np.int64]

_REVEALED, _HELD_OUT = 0.15, 0.2
_TRAIN, _VALIDATION = 0.6, 0.15


def _none() -> Nodes:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Roles:
    """What training may know about the nodes, as sorted positions. It holds no label kept for evaluation."""

    normals: Nodes | None = None
    """Known normals. With None, all nodes are taken as mostly normal."""
    validation: Nodes = field(default_factory=_none)
    """Further known normals, never trained on."""
    anomalies: Nodes = field(default_factory=_none)
    labelled: Nodes = field(default_factory=_none)
    """For `classify`: the training nodes, with their `classes`."""
    classes: Nodes = field(default_factory=_none)

    def hold_out(self, seed: int) -> tuple[Nodes, Nodes]:
        """The normals to train on and those that set the threshold: the validation normals, else a fifth."""
        assert self.normals is not None
        if len(self.validation):
            return self.normals, self.validation
        held_out, train = _split(self.normals, _random(seed, 1), _HELD_OUT)
        return train, held_out

    def within(self, kept: NDArray[np.bool_]) -> "Roles":
        """The roles in the graph that is left of the `kept` nodes."""
        place = np.cumsum(kept) - 1
        named = {name: nodes for name, nodes in vars(self).items() if name != "classes" and nodes is not None}
        moved = {name: place[nodes[kept[nodes]]] for name, nodes in named.items()}
        return Roles(**moved, classes=self.classes[kept[self.labelled]])


@dataclass(frozen=True)
class Protocol:
    """The roles, the rule that gave them, and the nodes kept for evaluation."""

    rule: str
    roles: Roles
    test: Nodes = field(default_factory=_none)
    truth: NDArray[Any] = field(default_factory=_none)
    """Of the test nodes: 1 for an anomaly, else 0; for `classify`, the class."""
    validation: Nodes = field(default_factory=_none)

    def visible(self, graph: Graph) -> NDArray[np.bool_]:
        """The nodes that inductive training sees: not the evaluation nodes, else not the data set's own."""
        hidden = [self.test, self.validation]
        if not len(self.test):
            hidden = [graph.splits.get(name, _none()) for name in ("valid", "test")]
        kept = np.ones(graph.num_nodes, bool)
        kept[np.concatenate(hidden)] = False
        for known in (self.roles.normals, self.roles.anomalies, self.roles.labelled):
            kept[_none() if known is None else known] = True
        if kept.all() or not kept.any():
            amount = "none" if kept.all() else "nothing else"
            raise InputError(f"inductive training hides the evaluation nodes, but this graph has {amount}")
        return kept


def choose_protocol(
    graph: Graph, objective: str = "one-class", *, normals: Any = None, anomalies: Any = None,
    normal_class: int | str | None = None, label_column: int | None = None, reveal_labels: bool = True,
    seed: int = 0,
) -> Protocol:  # fmt: skip
    """Apply the first rule that fits. `normals` and `anomalies` are positions.

    Without `reveal_labels`, labels serve the metrics alone, and only `normals` can make a node known.
    """
    labels = _labels(graph, label_column)
    if objective != "one-class":
        if not (normals is None and anomalies is None and normal_class is None):
            raise InputError(f"the {objective} objective takes no normals, anomalies or normal class")
        return (
            _for_classes(graph, labels, seed)
            if objective == "classify"
            else Protocol("no labels used", Roles())
        )
    chosen = None if normal_class is None else _class_number(graph, labels, normal_class)
    if normals is not None:
        normals = np.unique(normals)
        if not len(normals):
            raise InputError("there are no normal nodes; list at least one, or give no list at all")
        protocol = _evaluated(f"rule 1: {len(normals):,} nodes were given as normal", labels, normals, chosen)
    elif labels is None or not reveal_labels:
        protocol = _evaluated("rule 4: all nodes are taken as mostly normal", labels, None, chosen)
    elif chosen is None and labels.max() <= 1 and graph.class_names is None:
        protocol = _reveal_normals(labels, seed)
    else:
        protocol = _one_class(graph, labels, _largest(labels) if chosen is None else chosen, seed)
    return protocol if anomalies is None else _with_anomalies(graph, protocol, np.unique(anomalies), normals)


def _reveal_normals(labels: NDArray[Any], seed: int) -> Protocol:
    normals = np.flatnonzero(labels == 0)
    if not len(normals):
        raise InputError("there are no normal nodes: every label is 1, which means anomalous")
    known, _ = _split(normals, _random(seed, 0), max(_REVEALED, 1 / len(normals)))
    rule = f"rule 2: labels are 0/1, and {len(known):,} of the normal nodes ({_REVEALED:.0%}) are revealed"
    return _evaluated(rule, labels, known, 0)


def _one_class(graph: Graph, labels: NDArray[Any], normal: int, seed: int) -> Protocol:
    random, members = _random(seed, 0), np.flatnonzero(labels == normal)
    train, validation, test = _split(members, random, max(_TRAIN, 1 / len(members)), _VALIDATION)
    others = np.flatnonzero((labels != normal) & (labels >= 0))
    wanted = max(len(others), len(validation) + len(test), 1)  # where others are too few, they are shared out
    outside_validation, outside_test, _ = _split(others, random, len(validation) / wanted, len(test) / wanted)
    test = np.union1d(test, outside_test)
    name = normal if graph.class_names is None else graph.class_names[normal]
    rule = f"rule 3: class {name} is normal; {len(train):,} of its {len(members):,} nodes are for training"
    roles = Roles(train, validation)
    return Protocol(rule, roles, test, labels[test] != normal, np.union1d(validation, outside_validation))


def _evaluated(rule: str, labels: NDArray[Any] | None, known: Nodes | None, normal: int | None) -> Protocol:
    """Every labelled node that is not known goes to the test."""
    if labels is None:
        return Protocol(rule, Roles(known))
    unknown = labels >= 0
    if known is not None:
        unknown[known] = False
    if normal is not None or labels.max() <= 1:
        normal_classes = [_largest(labels[known]) if normal is None and known is not None else normal or 0]
    else:
        normal_classes = [_largest(labels)] if known is None else np.unique(labels[known]).tolist()
    test = np.flatnonzero(unknown)
    return Protocol(rule, Roles(known), test, ~np.isin(labels[test], normal_classes))


def _with_anomalies(graph: Graph, protocol: Protocol, anomalies: Nodes, given: Nodes | None) -> Protocol:
    if given is not None and len(both := np.intersect1d(anomalies, given)):
        raise InputError(f"node {graph.names(both[:1])[0]} is given both as normal and as an anomaly")
    roles, kept = protocol.roles, ~np.isin(protocol.test, anomalies)
    normals = None if roles.normals is None else np.setdiff1d(roles.normals, anomalies)
    if len(anomalies) == graph.num_nodes or (normals is not None and not len(normals)):
        raise InputError("there are no normal nodes: all are given as anomalies")
    roles = Roles(normals, np.setdiff1d(roles.validation, anomalies), anomalies)
    return replace(protocol, roles=roles, test=protocol.test[kept], truth=protocol.truth[kept])


def _for_classes(graph: Graph, labels: NDArray[Any] | None, seed: int) -> Protocol:
    if labels is None:
        raise InputError(
            "classify needs one column of labels; where there are several, name the label column"
        )
    if "train" in graph.splits:
        parts = (np.unique(graph.splits.get(name, _none())) for name in ("train", "valid", "test"))
        (train, validation, test), source = (
            (part[labels[part] >= 0] for part in parts),
            "the data set's own split",
        )
    else:
        train, validation, test = _split(np.flatnonzero(labels >= 0), _random(seed, 0), _TRAIN, _VALIDATION)
        source = "a random 60/15/25 split"
    if len(np.unique(labels[train])) < 2:
        raise InputError("classify needs training nodes of at least two classes")
    roles = Roles(labelled=train, classes=labels[train].astype(np.int64))
    return Protocol(
        f"{source}: {len(train):,} labelled nodes are for training", roles, test, labels[test], validation
    )


def _labels(graph: Graph, column: int | None) -> NDArray[Any] | None:
    """[N] the one column of labels, if there is one and it labels any node."""
    table = (
        np.empty((graph.num_nodes, 0), np.int32) if graph.y is None else graph.y.reshape(graph.num_nodes, -1)
    )
    if column is not None and not 0 <= column < table.shape[1]:
        raise InputError(f"there is no label column {column}: the data has {table.shape[1]}, counted from 0")
    if column is None and table.shape[1] != 1:
        return None
    labels = table[:, column or 0]
    return labels if labels.max() >= 0 else None


def _class_number(graph: Graph, labels: NDArray[Any] | None, name: int | str) -> int:
    if labels is None:
        raise InputError(f"there is no class {name}: the data has no single column of labels")
    present = np.unique(labels[labels >= 0]).tolist()
    numbers = {str(k if graph.class_names is None else graph.class_names[k]): k for k in present}
    if str(name) not in numbers:
        listed = ", ".join(list(numbers)[:20]) + (", ..." if len(numbers) > 20 else "")
        raise InputError(f"no node has class {name}; the classes are {listed}")
    return int(numbers[str(name)])


def _largest(labels: NDArray[Any]) -> int:
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    return int(classes[counts.argmax()]) if len(classes) else 0


def _random(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed, 1 << 20, stream])


def _split(nodes: Nodes, random: np.random.Generator, *shares: float) -> list[Nodes]:
    """Random parts of the given shares, and the rest, each sorted."""
    cuts = np.cumsum([round(share * len(nodes)) for share in shares])
    return [np.sort(part) for part in np.split(random.permutation(nodes), cuts)]
