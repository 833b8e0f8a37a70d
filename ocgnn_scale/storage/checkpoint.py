"""Checkpoints: all that is needed to go on as if nothing had happened, on any number of ranks.

Batches, samples and dropout are functions of the step, so there is no generator state to keep.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.generations import in_first_generation
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.settings import Settings
from ocgnn_scale.storage import release1
from ocgnn_scale.storage.digest import GENERATION, job_difference
from ocgnn_scale.storage.tensorfile import check_version, read_tensors, write_tensors

FORMAT_VERSION = 2


class Saved(NamedTuple):
    preset: str
    model: dict[str, Tensor]  # the network, and the operators that were fitted before it
    optimizer: dict[str, Tensor]
    history: dict[str, Tensor]


class Checkpoint:
    """The checkpoint file of one job. Only rank 0 touches it, so the machines need share no disk."""

    def __init__(self, path: Path, settings: Settings, data_digest: str, ranks: Ranks) -> None:
        self.path, self.settings, self.ranks = path, settings, ranks
        self.job = settings.values(runtime=False) | {"data": data_digest}  # what must not change on the way
        del self.job["steps"], self.job["epochs"]  # no step depends on how many follow it

    def save(self, saved: Saved) -> None:
        sections = saved._asdict()
        header = {"format_version": FORMAT_VERSION, "job": self.job, "preset": sections.pop("preset")}
        self.ranks.on_rank_zero(lambda: write_tensors(self.path, sections, json.dumps(header)))

    def load(self) -> Saved | None:
        """What was saved, or None where there is no file."""
        return self.ranks.on_rank_zero(self._read)

    def _read(self) -> Saved | None:
        if not self.path.exists():
            return None
        sections, header = read_tensors(self.path)
        check_version(self.path, header, FORMAT_VERSION)
        if header["format_version"] == 1 and header["job"]["precision"] == "fp32":  # then the default
            header["job"]["precision"] = self.job["precision"] and "fp32"
        if cause := job_difference(header["job"], self.job):
            raise InputError(f"{self.path}: was made with {cause}; resume with the same, or start a new run")
        if header["format_version"] == 1:
            header["preset"] = release1.preset_name(self.settings)
            sections["model"] = release1.convert_state(sections, self.settings, finished=False)
        return Saved(header["preset"], sections["model"], sections["optimizer"], sections["history"])


def as_checkpointed(graph: Graph, path: Path, ranks: Ranks) -> Graph:
    """The graph without the columns that its tables did not yet give when the checkpoint was written."""
    job: dict[str, Any] = ranks.on_rank_zero(
        lambda: read_tensors(path)[1].get("job", {}) if path.exists() else {}
    )
    return graph if GENERATION in job.get("data", GENERATION) else in_first_generation(graph)


def is_format_1(path: Path) -> bool:
    return path.exists() and read_tensors(path)[1].get("format_version") == 1
