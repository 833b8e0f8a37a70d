"""Drift for models of format 1, which remember no sample of their training graph."""

import math

import numpy as np

from ocgnn_scale.decision.calibration import Calibrator
from ocgnn_scale.decision.reference import Probe, Reference
from ocgnn_scale.features.scaling import Scale
from ocgnn_scale.graph import Graph

_SHIFT = 0.5  # in standard deviations


class ReferenceFromMeans(Reference):
    """Compares a graph's scores with those that the calibrator holds, once a column's mean has moved.

    Held-out normals need not score as the whole graph did, so the scores alone would be no evidence.
    """

    def __init__(self, calibrator: Calibrator, features: Scale, structure: Scale | None) -> None:
        """The first column of `structure` is log(1 + degree)."""
        super().__init__()
        self.sources = (calibrator, features, structure)  # a tuple, so that they are not saved a second time

    def probe(self, graph: Graph) -> Probe:
        if hasattr(self, "positions"):  # a checkpoint of format 1 that this release finished
            return super().probe(graph)
        calibrator, features, structure = self.sources
        [old_scores] = calibrator.buffers()
        probe = Probe.of_strangers(graph, old_scores.numpy())
        if not len(probe.sample):
            return probe
        columns = [(graph.rows(probe.sample), features)]
        if structure is not None:
            columns.append((np.log1p(graph.degrees[probe.sample])[:, None], structure))
        for values, saved in columns:
            mean, scale = (held.cpu().numpy()[: values.shape[1]] for held in (saved.mean, saved.scale))
            deviation = np.maximum(values.std(0, np.float64), 1 / scale)
            if (
                abs(values.mean(0, np.float64) - mean) > (_SHIFT + 4 / math.sqrt(len(values))) * deviation
            ).any():
                return probe
        return Probe.empty()
