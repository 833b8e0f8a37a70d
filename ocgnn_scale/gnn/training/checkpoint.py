"""Checkpoints: all that is needed to go on as if nothing had happened, on any number of ranks.

Batches, samples and dropout are functions of the step, so there is no generator state to keep.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ocgnn_scale.errors import InputError
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.storage.digest import job_difference
from ocgnn_scale.storage.tensorfile import Sections, check_version, read_tensors, write_tensors

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """The checkpoint file of one job. Only rank 0 touches it, so the machines need share no disk."""

    path: Path
    job: dict[str, Any]  # the settings and a digest of the data: what must not change on the way
    ranks: Ranks

    def save(self, **sections: dict[str, Tensor]) -> None:
        header = json.dumps({"format_version": FORMAT_VERSION, "job": self.job})
        self.ranks.on_rank_zero(lambda: write_tensors(self.path, sections, header))

    def load(self) -> Sections:
        """What was saved, or nothing where there is no file."""
        return self.ranks.on_rank_zero(self._read)

    def _read(self) -> Sections:
        if not self.path.exists():
            return {}
        sections, header = read_tensors(self.path)
        check_version(self.path, header, FORMAT_VERSION)
        if cause := job_difference(header["job"], self.job):
            raise InputError(f"{self.path}: was made with {cause}; resume with the same, or start a new run")
        return sections
