"""A saved model: `model.safetensors` for every number, and `config.json` for everything else."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ocgnn_scale.edge_model import EDGE_PRESETS
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.model import Model, Specification
from ocgnn_scale.presets import PRESETS
from ocgnn_scale.settings import CUSTOM_ENCODER, Settings
from ocgnn_scale.storage import release1
from ocgnn_scale.storage.tensorfile import check_version, checksum, read_tensors, write_tensors
from ocgnn_scale.system.files import write_json

FORMAT_VERSION = 2
MODEL, CONFIG, METRICS = "model.safetensors", "config.json", "metrics.json"


def save_model(model: Model, folder: Path) -> None:
    sections = {"model": model.state_dict()}
    config = {
        "format_version": FORMAT_VERSION,
        "written_by": f"ocgnn-scale {version('ocgnn-scale')}",
        "preset": model.specification.preset,
        "settings": model.settings.values(),
        "threshold": model.calibrator.threshold(),
        "notes": model.notes,
        "features": asdict(model.signature),
        "model_checksum": checksum(sections),
    }
    write_tensors(folder / MODEL, sections)
    write_json(folder / CONFIG, config)


def load_model(folder: Path, module: nn.Module | None = None, **runtime: Any) -> Model:
    """Where the model was trained has no bearing on where it runs: `runtime` says that, else the defaults."""
    if missing := [name for name in (CONFIG, MODEL) if not (folder / name).is_file()]:
        raise InputError(
            f"{folder}: holds no model, as {missing[0]} is missing; give the folder that train wrote"
        )
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        check_version(folder / CONFIG, config, FORMAT_VERSION)
        sections, header = read_tensors(folder / MODEL)
        if header["checksum"] != config["model_checksum"]:
            raise InputError(f"{folder}: {MODEL} and {CONFIG} come from different runs")
        settings = Settings(**Settings(**config["settings"]).values(runtime=False), **runtime)
        if module is not None and settings.encoder != CUSTOM_ENCODER:
            raise InputError(f"{folder}: the model has the {settings.encoder} encoder, so give no module")
        if config["format_version"] == 1:
            config = release1.convert_config(config, sections)
            sections["model"] = release1.convert_state(sections, settings, finished=True)
        specification = Specification(config["preset"], settings, Signature(**config["features"]), module)
        model = restore(specification, sections["model"])
        model.notes = config["notes"]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{folder / CONFIG}: is damaged ({type(error).__name__}: {cause})") from None
    return model


def restore(specification: Specification, state: dict[str, Tensor]) -> Model:
    """Build a model, and give it the saved state of as many of its operators as had been fitted."""
    model = (PRESETS | EDGE_PRESETS | release1.PRESETS)[specification.preset](specification)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        if specification.module is None:
            raise
        cause = " ".join(str(error).split()[5:])
        raise InputError(f"the saved weights are not those of this encoder: {cause}") from None
    return model
