"""What training is told about the nodes, and which nodes the metrics come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.attributes import has_attributes
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.nodes import locate
from ocgnn_scale.graph.sets import union, without
from ocgnn_scale.settings import Settings

Nodes = NDArray[np.int64]

LABEL_USES = ("train", "evaluate")

_REVEALED, _HELD_OUT = 0.15, 0.2
_TRAIN, _VALIDATION = 0.6, 0.15
_MOST_OUT_OF_FOLD = 100_000  # nodes that are scored a second time, for the metrics
_NOT_POSITIONS = ("classes", "dates", "departed")
_MOSTLY_NORMAL = "no node is known to be normal, so most are taken to be"


def _none() -> Nodes:
    return np.empty(0, np.int64)


def departed_nodes(rows: Sequence[tuple[str, float, bool]] = ()) -> NDArray[Any]:
    """Records of an "id", its "date", and whether it "is_case" and not a dismissed alert."""
    longest = max((len(row[0]) for row in rows), default=1)
    return np.array(sorted(rows), [("id", f"U{longest}"), ("date", np.float64), ("is_case", np.bool_)])


@dataclass(frozen=True)
class Roles:
    """What training may know about the nodes, as sorted positions. It holds no label kept for evaluation."""

    normals: Nodes | None = None
    """Known normals. With None, all nodes are taken as mostly normal."""
    validation: Nodes = field(default_factory=_none)
    """Further known normals, never trained on."""
    anomalies: Nodes = field(default_factory=_none)
    """Confirmed cases."""
    labelled: Nodes = field(default_factory=_none)
    """For `classify`: the training nodes, with their `classes`."""
    classes: Nodes = field(default_factory=_none)
    dismissed: Nodes = field(default_factory=_none)
    """Alerts that were found harmless. They are normal, but no sample of the normals."""
    dated: Nodes = field(default_factory=_none)
    """The cases and dismissed alerts that are learned as they looked on their `dates`."""
    dates: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    departed: NDArray[Any] = field(default_factory=departed_nodes)
    """Those that have left the window, and so the graph, since their dates. See `departed_nodes`."""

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
        moved = {name: place[nodes[kept[nodes]]] for name, nodes in self._nodes().items()}
        kind = _HeldOutElsewhere if len(self.validation) else type(self)
        return kind(**moved, classes=self.classes[kept[self.labelled]], dates=self.dates[kept[self.dated]])

    @property
    def known(self) -> Nodes:
        """Every node of which training is told something."""
        return union(*(nodes for name, nodes in self._nodes().items() if name != "dated"))

    def with_dates(self, dates: Mapping[int, float]) -> "Roles":
        """The same roles, where the cases and dismissed alerts that are among `dates` have those."""
        listed = union(np.fromiter(dates, np.int64))
        dated = without(listed, without(listed, self.anomalies, self.dismissed))
        return replace(
            self, dated=dated, dates=np.array([dates[node] for node in dated.tolist()], np.float64)
        )

    def counts(self) -> dict[str, int]:
        """How many normals, held-out ones included, confirmed cases and dismissed alerts there are."""
        normals = 0 if self.normals is None else len(self.normals) + len(self.validation)
        cases = int(self.departed["is_case"].sum())
        return {
            "normals": normals,
            "anomalies": len(self.anomalies) + cases,
            "dismissed": len(self.dismissed) + len(self.departed) - cases,
        }

    def _nodes(self) -> dict[str, Nodes]:
        fields = vars(self).items()
        return {name: nodes for name, nodes in fields if name not in _NOT_POSITIONS and nodes is not None}


class _HeldOutElsewhere(Roles):
    """Roles in a part of a graph whose validation normals may lie outside it. No more are held out."""

    def hold_out(self, seed: int) -> tuple[Nodes, Nodes]:
        assert self.normals is not None
        return self.normals, self.validation


@dataclass(frozen=True)
class Protocol:
    """The roles, a sentence on how they were chosen, and the nodes that the metrics come from."""

    rule: str
    roles: Roles
    test: Nodes = field(default_factory=_none)
    truth: NDArray[Any] = field(default_factory=_none)
    """Of the test nodes: 1 for an anomaly, else 0; for `classify`, the class."""
    validation: Nodes = field(default_factory=_none)
    out_of_fold: bool = False
    """Whether the test nodes are trained on, so that the metrics must come from out-of-fold scores."""
    notes: tuple[str, ...] = ()
    """Sentences on listed nodes that are not in the graph."""

    def visible(self, graph: Graph) -> NDArray[np.bool_]:
        """The nodes that inductive training sees: not the evaluation nodes, else not the data set's own."""
        hidden = [self.test, self.validation]
        if not len(self.test):
            hidden = [graph.splits.get(name, _none()) for name in ("valid", "test")]
        kept = np.ones(graph.num_nodes, bool)
        kept[np.concatenate(hidden)] = False
        kept[without(self.roles.known, self.roles.validation)] = True
        if kept.all() or not kept.any():
            amount = "none" if kept.all() else "nothing else"
            raise InputError(f"inductive training hides the evaluation nodes, but this graph has {amount}")
        return kept

    def describe(self) -> list[str]:
        """What training is told, in sentences."""
        names = ("known normal", "confirmed case", "dismissed alert")
        counts = zip(self.roles.counts().values(), names, strict=True)
        used = ", ".join(f"{count:,} {name}{'s' * (count > 1)}" for count, name in counts if count)
        return [
            f"{self.rule[0].upper()}{self.rule[1:]}.",
            *[f"Training uses {used}."] * bool(used),
            *self.notes,
        ]


def choose_protocol(
    graph: Graph,
    objective: str = "one-class",
    *,
    normals: Any = None,
    anomalies: Any = None,
    dismissed: Any = None,
    dates: Mapping[int, float] | None = None,
    departed: Sequence[tuple[str, float, bool]] = (),
    label_use: str = "evaluate",
    normal_class: int | str | None = None,
    label_column: int | None = None,
    reveal_labels: bool = True,
    seed: int = 0,
) -> Protocol:
    """Decide what training is told. `normals`, `anomalies` and `dismissed` are positions or masks.

    With `label_use="train"`, every label is trained on. With "evaluate", some normals are revealed, unless
    `normals` are given, and the other labels are kept for the metrics. Without `reveal_labels`, all are.
    `dates` are the moments at which cases and alerts were judged, by position. A node that has one and is in
    no list was judged later, so its label is not trained on. `locate_lists` gives those and `departed`.
    """
    if label_use not in LABEL_USES:
        raise InputError(f"label_use is {label_use!r}, but must be {' or '.join(LABEL_USES)}")
    labels, lists = _labels(graph, label_column), (normals, anomalies, dismissed)
    if objective != "one-class":
        if any(given is not None for given in (*lists, normal_class)):
            raise InputError(
                f"the {objective} objective takes no normals, anomalies, dismissed alerts or normal class"
            )
        if objective == "classify":
            return _for_classes(graph, labels, seed)
        return Protocol("no labels are used", Roles())

    normals, anomalies, dismissed = (
        _none() if given is None else union(locate(given, graph.num_nodes, None)) for given in lists
    )
    if lists[0] is not None and not len(normals):
        raise InputError("there are no normal nodes; list at least one, or give no list at all")
    if len(both := np.intersect1d(anomalies, normals)):
        raise InputError(f"node {graph.names(both[:1])[0]} is given both as normal and as an anomaly")
    chosen = None if normal_class is None else _class_number(graph, labels, normal_class)
    if labels is not None and reveal_labels and label_use == "train":
        judged = union(anomalies, dismissed, np.fromiter(dates or (), np.int64))
        protocol = _all_labels(graph, labels, chosen, normals, judged)
    elif len(normals):
        protocol = _evaluated("the listed nodes are known to be normal", labels, normals, chosen)
    elif labels is None or not reveal_labels:
        protocol = _evaluated(_MOSTLY_NORMAL, labels, None, chosen)
    elif chosen is None and _is_binary(graph, labels):
        protocol = _reveal_normals(labels, seed)
    else:
        protocol = _one_class(graph, labels, _largest(labels) if chosen is None else chosen, seed)
    protocol = _with_verdicts(graph, protocol, anomalies, dismissed)
    roles = replace(protocol.roles.with_dates(dates or {}), departed=departed_nodes(departed))
    return replace(protocol, roles=roles)


def default_label_use(graph: Graph, settings: Settings) -> str:
    """The labels in a user's tables are trained on, and those of a benchmark graph are kept for the metrics.

    Only the default recipe can learn from cases, and inductive training needs evaluation nodes to hide.
    """
    is_tables = graph.encoding is not None and not has_attributes(graph.encoding)
    learns = is_tables and settings.recipe == "default" and not settings.inductive
    return "train" if learns else "evaluate"


def _is_binary(graph: Graph, labels: NDArray[Any]) -> bool:
    return bool(labels.max() <= 1) and graph.class_names is None


def _all_labels(
    graph: Graph, labels: NDArray[Any], normal: int | None, normals: Nodes, judged: Nodes
) -> Protocol:
    """A list counts as newer than the labels, so those of `normals` and `judged` nodes are not read."""
    if normal is None:
        normal = 0 if _is_binary(graph, labels) else _largest(labels)
    labelled = without(np.flatnonzero(labels >= 0), normals, judged)
    normals = union(normals, labelled[labels[labelled] == normal])
    rule = "every label is trained on"
    if not _is_binary(graph, labels):
        rule += f", with class {_class_name(graph, normal)} as normal and the others as confirmed cases"
    if not len(normals):
        rule += f"; {_MOSTLY_NORMAL}"
    roles = Roles(normals if len(normals) else None, anomalies=labelled[labels[labelled] != normal])
    return Protocol(rule, roles, out_of_fold=True)


def _reveal_normals(labels: NDArray[Any], seed: int) -> Protocol:
    normals = np.flatnonzero(labels == 0)
    if not len(normals):
        raise InputError(
            "there are no normal nodes: every label is 1, which means anomalous; "
            "to train on those as confirmed cases, set --label-use to train"
        )
    known, _ = _split(normals, _random(seed, 0), max(_REVEALED, 1 / len(normals)))
    rule = (
        f"{_REVEALED:.0%} of the nodes labelled normal are revealed, and the other labels are for the metrics"
    )
    return _evaluated(rule, labels, known, 0)


def _one_class(graph: Graph, labels: NDArray[Any], normal: int, seed: int) -> Protocol:
    random, members = _random(seed, 0), np.flatnonzero(labels == normal)
    train, validation, test = _split(members, random, max(_TRAIN, 1 / len(members)), _VALIDATION)
    others = np.flatnonzero((labels != normal) & (labels >= 0))
    wanted = max(len(others), len(validation) + len(test), 1)  # where others are too few, they are shared out
    outside_validation, outside_test, _ = _split(others, random, len(validation) / wanted, len(test) / wanted)
    test = union(test, outside_test)
    name = _class_name(graph, normal)
    rule = f"class {name} is normal, and {len(train):,} of its {len(members):,} nodes are for training"
    roles = Roles(train, validation)
    return Protocol(rule, roles, test, labels[test] != normal, union(validation, outside_validation))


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


def _with_verdicts(graph: Graph, protocol: Protocol, anomalies: Nodes, dismissed: Nodes) -> Protocol:
    """Add the reviewed nodes. A dismissed one that is also a case or a known normal counts as that."""
    roles = protocol.roles
    anomalies = union(roles.anomalies, anomalies)
    normals = None if roles.normals is None else without(roles.normals, anomalies)
    if len(anomalies) == graph.num_nodes or (normals is not None and not len(normals)):
        raise InputError("there are no normal nodes: all are given as anomalies")
    roles = Roles(normals, without(roles.validation, anomalies), anomalies)
    known = roles.known
    roles = replace(roles, dismissed=without(dismissed, known))
    if protocol.out_of_fold:
        test = known
        if len(test) > _MOST_OUT_OF_FOLD:
            test = np.sort(_random(0, 2).choice(test, _MOST_OUT_OF_FOLD, replace=False))
        return replace(protocol, roles=roles, test=test, truth=np.isin(test, anomalies))
    kept = ~np.isin(protocol.test, union(anomalies, dismissed))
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
        f"{source} gives {len(train):,} labelled nodes for training", roles, test, labels[test], validation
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
        raise InputError(
            f"there is no class {name}: the data has no single column of labels; see --label-column"
        )
    present = np.unique(labels[labels >= 0]).tolist()
    numbers = {_class_name(graph, k): k for k in present}
    if str(name) not in numbers:
        listed = ", ".join(list(numbers)[:20]) + (", ..." if len(numbers) > 20 else "")
        raise InputError(f"no node has class {name}; the classes are {listed}")
    return int(numbers[str(name)])


def _class_name(graph: Graph, number: int) -> str:
    return str(number) if graph.class_names is None else graph.class_names[number]


def _largest(labels: NDArray[Any]) -> int:
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    return int(classes[counts.argmax()]) if len(classes) else 0


def _random(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed, 1 << 20, stream])


def _split(nodes: Nodes, random: np.random.Generator, *shares: float) -> list[Nodes]:
    """Random parts of the given shares, and the rest, each sorted."""
    cuts = np.cumsum([round(share * len(nodes)) for share in shares])
    return [np.sort(part) for part in np.split(random.permutation(nodes), cuts)]
