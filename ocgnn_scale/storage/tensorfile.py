"""Named tensors in a safetensors file, a format that cannot run code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ocgnn_scale.errors import InputError
from ocgnn_scale.system.files import atomic

Sections = dict[str, dict[str, Tensor]]


def write_tensors(path: Path, sections: Mapping[str, Mapping[str, Tensor]], header: str = "{}") -> None:
    """Write atomically, with a JSON header and a checksum. A tensor is named `section/name`."""
    tensors = {
        f"{section}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
        for section, named in sections.items()
        for name, tensor in named.items()
    }
    # One entry, because safetensors writes several in no fixed order.
    metadata = {"ocgnn-scale": json.dumps(json.loads(header) | {"checksum": checksum(sections)})}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tensors(path: Path) -> tuple[Sections, dict[str, Any]]:
    """The sections and the header."""
    sections: Sections = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["ocgnn-scale"])
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                section, name = key.split("/", 1)
                sections.setdefault(section, {})[name] = file.get_tensor(key).clone()
        if header["checksum"] != checksum(sections):
            raise ValueError("its checksum is wrong")
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is damaged, or was not written by ocgnn-scale ({error})") from None
    return sections, header


def checksum(sections: Mapping[str, Mapping[str, Tensor]]) -> str:
    digest = hashlib.sha256()
    for section in sorted(sections):
        for name, tensor in sorted(sections[section].items()):
            digest.update(f"{section}/{name}{list(tensor.shape)}".encode())
            if tensor.numel():
                digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def check_version(path: Path, header: Any, newest: int) -> None:
    """Refuse a file whose format this release does not know."""
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: has no format version, so it is not the kind of file expected here")
    if version > newest:
        raise InputError(
            f"{path}: has format version {version}, and this ocgnn-scale reads up to {newest}; upgrade it"
        )
