"""The presets: each is a short function that builds an untrained model. docs/method.md explains them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ocgnn_scale.decision import splits
from ocgnn_scale.decision.calibration import Calibrator, FixedThreshold
from ocgnn_scale.decision.heads import MostLikelyClass, OutsideSphere, UnlikeNeighbors, UnlikePeers
from ocgnn_scale.decision.weighted_sum import WeightedSum
from ocgnn_scale.detectors.affinity import Affinity
from ocgnn_scale.detectors.behavior import UnusualBehavior
from ocgnn_scale.detectors.density import StructureDensity
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.detectors.extremes import ExtremeValues
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.detectors.hypersphere import Hypersphere
from ocgnn_scale.detectors.mahalanobis import Mahalanobis
from ocgnn_scale.detectors.novelty import Novelty
from ocgnn_scale.detectors.unseen import UnseenValues
from ocgnn_scale.engine import Operator
from ocgnn_scale.engine.split import SAMPLE
from ocgnn_scale.errors import InputError
from ocgnn_scale.features.peers import WithPeers
from ocgnn_scale.features.projection import COMPONENTS, PrincipalComponents, Residual
from ocgnn_scale.features.ranks import WithRanks
from ocgnn_scale.features.relations import entity_features, signal_columns
from ocgnn_scale.features.scaling import Concatenate, RobustScale, Scale, Selected, Unscaled
from ocgnn_scale.features.structure import STRUCTURE, DegreeFeatures, ScaledStructure, ScaledTotals
from ocgnn_scale.gnn.networks.classify import Classifier
from ocgnn_scale.gnn.networks.similarity import Similarity
from ocgnn_scale.model import Model, Specification
from ocgnn_scale.settings import Settings
from ocgnn_scale.system.limits import MAX_WIDTH

_LARGE = 1 << 26  # prepared values


def default(spec: Specification) -> Model:
    """The one-class network and other base detectors, weighted by the evidence for each."""
    settings, graph = spec.settings, spec.signature
    unscaled, source, labels = entity_features(graph)
    signals = signal_columns(graph)
    projection = PrincipalComponents(len(labels))
    scaled = RobustScale("scaled", source, settings.scaling or "standardize", labels)
    totals = ScaledTotals(settings.directed, graph.weighted, from_tables=bool(graph.encoding))
    # A projection would blur the upper tail of each signal, so the learned detectors get those as well.
    kept = (
        [Selected("signals", scaled.name, signals)]
        if projection.keep and 0 < len(signals) <= COMPONENTS
        else []
    )
    width = projection.width + len(STRUCTURE) + len(kept) * len(signals)
    # Compressed rows lie within ±10, so fp16 keeps three digits of them, and halves every gather.
    dtype = torch.float16 if not settings.precision and graph.num_nodes * width > _LARGE else spec.dtype
    features = [
        *unscaled,
        scaled,
        projection,
        Residual(projection),
        ScaledStructure(estimate=graph.num_nodes > SAMPLE),
        totals,
        *kept,
        Concatenate(
            "x", "reduced", "structure_columns", *(one.name for one in kept), compress=True, dtype=dtype
        ),
        *([WithRanks("ranked", "x", dtype)] if graph.has_cases else []),
    ]
    source = features[-1].name
    learned_from, copies = "x", 1
    partners = {relation.key[0] for relation in graph.relations if relation.key[2] == graph.node_type}
    if partners and graph.node_type not in partners:  # with no neighbours of its own type, its peers stand in
        features.append(WithPeers("x", dtype))
        learned_from, copies = WithPeers.name, 2
    detectors = [
        Hypersphere(spec.encoder(width), settings, spec.loss, source=source, cross_fit=graph.supervised),
        LinearDiscriminant(source if copies == 1 else learned_from),
        *([Forest(learned_from, copies * width, bool(signals))] if graph.supervised else []),
        Mahalanobis(),
        Affinity(),
        StructureDensity(),
        Novelty(safeguarded=not signals),  # among columns of behaviour, the rarest direction is no activity
        *([UnusualBehavior(signals)] if signals else []),
        ExtremeValues(scaled, totals, skipped=signals),
        *([UnseenValues(graph.entity_encoding)] if graph.encoding else []),
    ]
    head = WeightedSum(detectors, graph.supervised, heavy_tails=bool(signals))
    calibrator = Calibrator(settings.false_alarm_rate)
    return Model(spec, [*features, *detectors], head, calibrator, splits.positives_and_negatives)


def paper(spec: Specification) -> Model:
    """The paper's objective and score alone. Its flags come from held-out normals, or else are the top β."""
    features, width = plain_features(spec)
    network = Hypersphere(spec.encoder(width), spec.settings, spec.loss)
    calibrator = Calibrator(spec.settings.false_alarm_rate, budget=spec.settings.beta)
    return Model(spec, [*features, network], OutsideSphere(), calibrator, splits.normals_alone)


def classify(spec: Specification) -> Model:
    """Node classification on the same encoders. Nothing is flagged."""
    (features, width), classes = plain_features(spec), spec.signature.classes
    if len(classes) > MAX_WIDTH:
        raise InputError(f"the labels have {len(classes):,} classes, but the limit is {MAX_WIDTH:,}")
    network = Classifier(spec.encoder(width, len(classes)), spec.settings, spec.signature.num_nodes)
    no_flags = FixedThreshold(spec.settings.false_alarm_rate)
    return Model(spec, [*features, network], MostLikelyClass(classes), no_flags, splits.labelled_nodes)


def similarity(spec: Specification) -> Model:
    """Embeddings learned from the edges alone. Nothing is flagged."""
    features, width = plain_features(spec)
    network = Similarity(spec.encoder(width), spec.settings, spec.signature.num_nodes)
    no_flags = FixedThreshold(spec.settings.false_alarm_rate)
    head = UnlikePeers() if spec.signature.relation_labels(spec.signature.node_type) else UnlikeNeighbors()
    return Model(spec, [*features, network], head, no_flags, splits.normals_alone)


def plain_features(spec: Specification) -> tuple[list[Operator], int]:
    """The operators for a column "x" that holds the features alone, and its width."""
    settings = spec.settings
    if settings.node_vectors:
        return [], settings.hidden
    unscaled, source, labels = entity_features(spec.signature)
    if not labels:
        unscaled, source, labels = [DegreeFeatures()], DegreeFeatures.name, list(DegreeFeatures.NAMES)
    if settings.scaling in ("center", "standardize"):
        return [*unscaled, Scale("x", source, settings.scaling, labels, spec.dtype)], len(labels)
    return [*unscaled, Unscaled("x", source, labels, spec.dtype)], len(labels)


class Preset(NamedTuple):
    build: Callable[[Specification], Model]
    defaults: dict[str, Any]
    """For the settings that the user left unset."""

    def __call__(self, spec: Specification) -> Model:
        return self.build(replace(spec, settings=spec.settings.filled(self.defaults)))


_SETTINGS = ("scaling", "batch_size", "lr", "weight_decay", "dropout")
PRESETS = {
    build.__name__: Preset(build, dict(zip(_SETTINGS, defaults, strict=True)))
    for build, *defaults in [
        (default, None, 256, 3e-3, 1.0, 0.1),
        (paper, "center", 1024, 1e-3, 5e-4, 0.0),
        (classify, "none", 1024, 3e-3, 0.0, 0.5),
        (similarity, "center", 512, 3e-3, 5e-4, 0.2),
    ]
}


def preset_name(settings: Settings) -> str:
    """The one-class objective has a choice of recipes. Each other objective has a preset of its own."""
    return settings.recipe if settings.objective == "one-class" else settings.objective
