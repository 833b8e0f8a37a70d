"""A stand-in for `cuda:0` on a machine without one, which holds code to a real GPU's rules.

Its tensors are CPU tensors whose storage carries a mark. They report `cuda:0`, refuse NumPy, and may not meet
host tensors in an op. Triton's kernels run on them in the interpreter. Its CUDA graph records the ops with
their very tensors and repeats those, with no Python in between; while it records, a wait for the device is an
error. It shows nothing about streams, memory or speed, and does not follow devices into a backward pass.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def marked(result):
    for tensor in tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


class PretendGPU(TorchFunctionMode):
    def __init__(self, patch):
        """`patch` is a `pytest.MonkeyPatch`."""
        super().__init__()
        self.capturing = None
        event = SimpleNamespace(synchronize=lambda: None)
        stream = SimpleNamespace(wait_stream=lambda other: None, record_event=lambda: event, cuda_stream=0)
        functions = {
            "is_available": True, "device_count": 1, "get_device_name": "Pretend", "synchronize": None,
            "mem_get_info": (80 << 30, 80 << 30), "graph_pool_handle": None,
            "memory_reserved": 0, "memory_allocated": 0, "Stream": stream, "current_stream": stream,
            "stream": nullcontext(), "device": nullcontext(), "device_of": nullcontext(),
        }  # fmt: skip
        for name, result in functions.items():
            patch.setattr(torch.cuda, name, lambda *_, result=result: result)
        patch.setattr(torch.cuda, "CUDAGraph", lambda: Recording(self))
        patch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph.capture())
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())

        from triton.runtime.interpreter import InterpretedFunction

        interpret = InterpretedFunction.run

        def launch(kernel, *arguments, **options):
            if torch._C._is_torch_function_mode_enabled():  # it is not in a backward pass
                assert all(map(on_gpu, tensors(arguments))), f"{kernel.__name__} was given a host tensor"
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                interpret(kernel, *arguments, **options)
            if self.capturing:
                self.capturing.ops.append((interpret, (kernel, *arguments), options, None))

        patch.setattr(InterpretedFunction, "run", launch)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            name = function.__self__.__name__
            if name in ("device", "is_cuda", "is_cpu") and on_gpu(args[0]):
                return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
            found = function(*args)
            return marked(found) if name == "grad" and on_gpu(args[0]) else found
        if name in ("__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device"):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__", "pin_memory") and on_gpu(args[0]):
            raise TypeError(f"{name} of a tensor on the GPU")
        if name == "tolist" and self.capturing:
            raise RuntimeError("tolist waits for the device")
        if name == "pin_memory":
            return args[0]
        kwargs.pop("pin_memory", None)

        device = torch.device(kwargs.pop("device")) if kwargs.get("device") is not None else None
        if name == "cpu":
            device = CPU
        elif name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device | Tensor):
            target = args[1]
            device = (GPU if on_gpu(target) else CPU) if isinstance(target, Tensor) else torch.device(target)
            args = (args[0], target if isinstance(target, Tensor) else CPU, *args[2:])
        given = tensors(args, kwargs)
        if device is None:
            self._check_mixing(name, args, given)
            to_gpu = on_gpu(args[0]) if name in ("copy_", "__setitem__") else any(map(on_gpu, given))
            result = function(*args, **kwargs)
        else:
            to_gpu, result = device.type == "cuda", function(*args, **kwargs)
            if name in ("to", "cpu", "as_tensor") and given and on_gpu(given[0]) != to_gpu:
                if self.capturing:
                    raise RuntimeError("a copy between the host and the device is being captured")
                result = result.clone()
        return marked(result) if to_gpu else result

    @staticmethod
    def _check_mixing(name, args, given):
        if name in ("__getitem__", "__setitem__"):  # a host index suits any tensor, and a slice takes a copy
            if not on_gpu(args[0]) and any(map(on_gpu, tensors(args[1]))):
                raise RuntimeError("a host tensor is indexed by one on the GPU")
            if name == "__getitem__" or not tensors(args[1]):
                return
            given = tensors(args[0], args[2])
        on_host = [tensor for tensor in given if not on_gpu(tensor) and tensor.ndim]
        if name != "copy_" and on_host and any(map(on_gpu, given)):
            raise RuntimeError(f"{name} was given tensors on both the host and the GPU")


class Recording(TorchDispatchMode):
    """Stands for `torch.cuda.CUDAGraph`."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.ops, self.overwritten = gpu, [], []

    @contextmanager
    def capture(self):
        """The ops do run, to give their results a shape, so what they overwrite is put back."""
        self.gpu.capturing = self
        try:
            with self:
                yield
        finally:
            self.gpu.capturing = None
            for tensor, before in reversed(self.overwritten):
                with torch._C.DisableTorchFunction():
                    tensor.data.copy_(before)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        waits = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(op.tags)
        if op is torch.ops.aten.index.Tensor:
            waits = any(index.dtype == torch.bool for index in tensors(args[1]))
        if waits or op is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{op} waits for the device, or takes data from the host")
        with torch._C.DisableTorchFunction():
            for argument, value in zip(op._schema.arguments, args, strict=False):
                if argument.alias_info and argument.alias_info.is_write:
                    self.overwritten += [(tensor, tensor.detach().clone()) for tensor in tensors(value)]
            result = op(*args, **kwargs or {})
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            self.ops.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for op, args, kwargs, result in self.ops:
                for place, value in zip(tensors(result), tensors(op(*args, **kwargs)), strict=True):
                    place.data.copy_(value)
