"""Lets PyG 2.8 serve as a peer and an oracle on Python 3.15 and torch 2.16, which it does not support yet.

Neither change touches what a layer computes. `.ci/pyg` runs PyG as it is, on versions that it supports.
"""

import importlib.util
import sys
import typing
from typing import Any

import torch


def adapt_pyg() -> None:
    if importlib.util.find_spec("torch_geometric") is None:
        return
    if not hasattr(torch.jit, "script"):  # PyG scripts two dataclasses as it is imported
        torch.jit.script = lambda unchanged: unchanged
    if sys.version_info >= (3, 15):  # PyG leaves out an argument of this private function, now required
        evaluate = typing._eval_type

        def with_default(
            hint: Any, global_names: Any, local_names: Any, type_params: Any = (), **options: Any
        ) -> Any:
            return evaluate(hint, global_names, local_names, type_params, **options)

        typing._eval_type = with_default
