"""A saved model: `model.safetensors` for every number, and `config.json` for everything else."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ocgnn_scale.errors import InputError
from ocgnn_scale.recipes import Recipe, Schema, new_recipe
from ocgnn_scale.settings import Settings
from ocgnn_scale.storage.tensorfile import check_version, checksum, read_tensors, write_tensors
from ocgnn_scale.system.files import write_json

FORMAT_VERSION = 1
MODEL, CONFIG, METRICS = "model.safetensors", "config.json", "metrics.json"


def save_model(recipe: Recipe, folder: Path) -> None:
    sections = {"objective": recipe.objective.state_dict(), "statistics": recipe.statistics}
    config = {
        "format_version": FORMAT_VERSION,
        "written_by": f"ocgnn-scale {version('ocgnn-scale')}",
        "settings": recipe.settings.values(),
        "threshold": recipe.threshold(),
        "notes": recipe.notes,
        "features": asdict(recipe.schema),
        "input_shape": recipe.input_shape,
        "model_checksum": checksum(sections),
    }
    write_tensors(folder / MODEL, sections)
    write_json(folder / CONFIG, config)


def load_model(folder: Path, **runtime: Any) -> Recipe:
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
        recipe = new_recipe(settings, Schema(**config["features"]))
        recipe.statistics.update(sections.get("statistics", {}))
        recipe.notes = config["notes"]
        recipe.create_objective(config["input_shape"])
        recipe.objective.load_state_dict(sections["objective"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{folder / CONFIG}: is damaged ({type(error).__name__}: {cause})") from None
    return recipe
