"""PyG `Data` saved by `torch.save`, as PyGOD publishes its graphs, bare or zipped. No code is run."""

import io
import pickle
import zipfile
from pathlib import Path

import torch

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.formats.named import from_named
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.system import memory

_CLASSES = ("data.Data", "data.DataEdgeAttr", "data.DataTensorAttr", "storage.GlobalStorage")
_STAND_INS = [(type(name, (), {}), f"torch_geometric.data.{name}") for name in _CLASSES]
_INJECTED = ("inj_", "gen_")  # how the names of PyGOD's graphs with injected anomalies begin


def read(path: Path) -> RawGraph:
    checked = torch.sparse.check_sparse_tensor_invariants()
    with reading(path), torch.serialization.safe_globals(list(_STAND_INS)), checked:
        try:
            saved = torch.load(_unzipped(path), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # torch's own message advises loading the file unsafely
            raise InputError(
                f"{path}: is damaged, or holds objects that could run code; "
                "save a plain PyG Data, or a dict of tensors"
            ) from None
        if isinstance(saved, tuple | list):  # PyG's processed files hold (data, slices)
            saved = saved[0]
        fields = saved if isinstance(saved, dict) else vars(saved)
        fields = vars(fields["_store"])["_mapping"] if "_store" in fields else fields
        arrays = {name: value for name, value in fields.items() if torch.is_tensor(value)}
        injected = path.name.startswith(_INJECTED) and "y" in arrays
        if injected:
            arrays["y"] = arrays["y"] != 0
        raw = from_named(arrays, str(path))
    if injected:
        raw.fields["notes"] += (
            "The labels are PyGOD's bit codes: contextual and structural anomalies are 1.",
        )
    return raw


def _unzipped(path: Path) -> Path | io.BytesIO:
    if path.suffix.lower() != ".zip":
        return path
    with zipfile.ZipFile(path) as archive:
        inside = [member for member in archive.infolist() if member.filename.endswith(".pt")]
        if not inside:
            raise InputError(f"{path}: holds no .pt file; give the archive as PyGOD publishes it")
        if inside[0].file_size > memory.capacity() // 2:
            raise InputError(
                f"{path}: unpacks to more than half of the memory; convert it to .npz, which streams"
            )
        return io.BytesIO(archive.read(inside[0]))
