"""Models and checkpoints of format 1, converted as they are read. Only storage/ knows about that format.

Their default and paper presets differed from today's, so they are built here as they were. A converted model
keeps that preset when it is saved again.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale import presets
from ocgnn_scale.decision import splits
from ocgnn_scale.decision.calibration import Calibrator, FixedThreshold
from ocgnn_scale.detectors.affinity import Affinity
from ocgnn_scale.detectors.density import StructureDensity
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.detectors.hypersphere import Hypersphere
from ocgnn_scale.detectors.mahalanobis import Mahalanobis
from ocgnn_scale.detectors.novelty import Novelty
from ocgnn_scale.engine import Split
from ocgnn_scale.features.projection import PrincipalComponents, Residual
from ocgnn_scale.features.scaling import Concatenate, RobustScale
from ocgnn_scale.features.structure import STRUCTURE, ScaledStructure
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.model import Model, Specification
from ocgnn_scale.settings import Settings
from ocgnn_scale.storage import release1_fitting
from ocgnn_scale.storage.release1_drift import ReferenceFromMeans
from ocgnn_scale.storage.tensorfile import Sections


def _default(spec: Specification) -> Model:
    """Under half precision it rounded each prepared column, and took norms before the rounding."""
    projection = PrincipalComponents(spec.signature.num_features)
    projection.name = "projected"
    residual, structure = Residual(projection), ScaledStructure(estimate=False)
    structure.unscaled.norm.reads = (projection.name,)
    residual.dtype = structure.dtype = structure.unscaled.norm.dtype = spec.dtype
    scaled = RobustScale("scaled", "raw", "standardize", spec.signature.labels)
    features = [
        scaled,
        projection,
        Concatenate("reduced", projection.name, compress=False, dtype=spec.dtype, keep=False),
        residual,
        structure,
        Concatenate("x", "reduced", "structure_columns", compress=False, dtype=spec.dtype),
        Concatenate("compressed", "x", compress=True, keep=False),
    ]
    mahalanobis = Mahalanobis()
    mahalanobis.gaussian.indicator_variance = 0.0
    detectors = [
        Hypersphere(spec.encoder(projection.width + len(STRUCTURE)), spec.settings),
        LinearDiscriminant("compressed"),
        mahalanobis,
        Affinity(),
        StructureDensity(),
        Novelty(),
    ]
    calibrator = Calibrator(spec.settings.false_alarm_rate)
    model = Model(
        spec,
        [*features, *detectors],
        release1_fitting.AddedEvidence(detectors),
        calibrator,
        release1_fitting.split,
    )
    # Inductive training measured the degrees in a part of the graph.
    model.reference = ReferenceFromMeans(calibrator, scaled, None if spec.settings.inductive else structure)
    return model


def _paper(spec: Specification) -> Model:
    """It trained on all the known normals, and flagged what lay outside the sphere."""
    model = presets.paper(spec)
    model.calibrator = FixedThreshold(None, 0.0)
    model.split = lambda run, roles: (
        splits.normals_alone(run, roles) if roles.normals is None else Split(roles.normals)
    )
    return model


def _as_it_ran(build: Callable[[Specification], Model], spec: Specification) -> Model:
    """It trained for up to 2,000 steps, and with half-precision rows it rounded nothing else."""
    model = build(spec)
    encoder, model.network.most_steps = model.network.encoder, 2_000
    assert isinstance(encoder, Encoder)
    encoder.precomputes = encoder.stages[0].bf16_product = False
    return model


_BUILDERS = {"default": _default, "paper": _paper}
PRESETS = {
    f"{name}, format 1": preset._replace(build=partial(_as_it_ran, _BUILDERS.get(name, preset.build)))
    for name, preset in presets.PRESETS.items()
}

_NAMES = {
    "components": "operators.projected.components",
    "structure_mean": "operators.structure_columns.mean",
    "structure_scale": "operators.structure_columns.scale",
    "gaussian.bend": "operators.features.gaussian.compression",
    "gaussian.": "operators.features.gaussian.",
    "landmarks.points": "operators.structure.landmarks",
    "contrast.": "operators.contrast.",
    "weighting.knots": "head.deciles",
    "weighting.surprise": "head.levels",
    "weighting.": "head.",
    "held_out_scores": "calibrator.held_out_scores",
    "budget_scores": "calibrator.budget_scores",
}


def preset_name(settings: Settings) -> str:
    return f"{presets.preset_name(settings)}, format 1"


def convert_config(config: dict[str, Any], sections: Sections) -> dict[str, Any]:
    config, statistics = copy.deepcopy(config), sections.get("statistics", {})
    config["preset"] = preset_name(Settings(**config["settings"]))
    config["features"]["num_nodes"] = config["input_shape"][0]
    config["features"]["classes"] = statistics["classes"].tolist() if "classes" in statistics else []
    return config


def convert_state(sections: Sections, settings: Settings, finished: bool) -> dict[str, Tensor]:
    """The `state_dict` of a model, or as much of it as a checkpoint holds."""
    preset, statistics = presets.preset_name(settings), sections.get("statistics", {})
    network = "sphere" if settings.objective == "one-class" else "embeddings"
    state = {f"operators.{network}.{name}": tensor for name, tensor in sections["objective"].items()}
    names = _NAMES | {"feature_": f"operators.{'scaled' if preset == 'default' else 'x'}."}
    for name, tensor in statistics.items():
        if old := next((start for start in names if name.startswith(start)), None):
            state[names[old] + name.removeprefix(old)] = tensor
    if "components" in statistics:
        state["operators.projected.gain"] = torch.ones(())
    if "operators.x.mean" in state:
        state.setdefault("operators.x.scale", torch.ones_like(state["operators.x.mean"]))
    if preset == "paper" and finished:
        state["head.radius2"] = state["operators.sphere.sphere.radius2"]
    return state
