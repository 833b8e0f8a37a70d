"""PyG `Data` saved by `torch.save`, as PyGOD publishes its graphs, bare or zipped. No code is run."""

import io
import pickle
import zipfile
from pathlib import Path

import torch

from ocgnn_scale.datasets.archives import check_loadable
from ocgnn_scale.datasets.attributes import Encoding, with_edge_attr
from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.formats.named import from_named
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.build import RawGraph

_CLASSES = ("data.Data", "data.DataEdgeAttr", "data.DataTensorAttr", "storage.GlobalStorage")
_STAND_INS = [(type(name, (), {}), f"torch_geometric.data.{name}") for name in _CLASSES]
_INJECTED = ("inj_", "gen_")  # how the names of PyGOD's graphs with injected anomalies begin


def read(path: Path, encoding: Encoding) -> RawGraph:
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
        raw = from_named(arrays, str(path), edge_attr=arrays.get("edge_attr"))
    if injected:
        raw.fields["notes"] += (
            "The labels are PyGOD's bit codes: contextual and structural anomalies are 1.",
        )
    return with_edge_attr(raw, arrays, encoding)


def _unzipped(path: Path) -> Path | io.BytesIO:
    """What `torch.save` writes is itself a zip archive, so its size is checked too."""
    saved: Path | io.BytesIO = path
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            inside = [member for member in archive.infolist() if member.filename.endswith(".pt")]
            if not inside:
                raise InputError(f"{path}: holds no .pt file; give the archive as PyGOD publishes it")
            check_loadable(path, inside[0].file_size)
            saved = io.BytesIO(archive.read(inside[0]))
    if zipfile.is_zipfile(saved):
        with zipfile.ZipFile(saved) as archive:
            check_loadable(path, sum(member.file_size for member in archive.infolist()))
    if isinstance(saved, io.BytesIO):
        saved.seek(0)
    return saved
