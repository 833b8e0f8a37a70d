"""Compile, for the GPU generation given (80, 90), every kernel that the Triton back end launches.

Triton's own launch path runs as far as the binary, so each kernel is specialised as it would be on a device.
This is a script because the interpreter, which the other tests use, can be chosen only once in a process.
It prints a JSON line for each binary.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from ocgnn_scale.kernels import gpu
from ocgnn_scale.kernels.neighbors import Aggregation
from ocgnn_scale.kernels.parity import random_rows, random_values, with_factors, with_times

CUOBJDUMP = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"
launch, seen = JITFunction.run, set()


def compile_only(self, *arguments, grid, warmup, **constants):
    kernel = launch(self, *arguments, grid=grid, warmup=True, **constants)
    if kernel.hash in seen:
        return
    seen.add(kernel.hash)
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [CUOBJDUMP, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    ptx = kernel.asm["ptx"]
    facts = {"name": kernel.name, "registers": registers, "stack": stack, "shared": kernel.metadata.shared}
    print(json.dumps(facts | {"tf32": ".tf32" in ptx, "wide_loads": "ld.global.v4" in ptx, **constants}))


def differentiate(op, rows, reduce, dtype, width, out, own):
    x = random_values(rows.num_sources, width, seed=0, dtype=dtype)
    weight = random_values(width, out, seed=0) if out else None
    own_weight = random_values(width, out or width, seed=0) if own else None
    last = True if op is gpu.aggregate else random_values(out or width, seed=0)
    op(Aggregation(x, rows, reduce, weight, x if own else None, own_weight), last).sum().backward()


def launch_everything():
    """The shapes of a default run, then between them every branch of every kernel."""
    plain, rich = random_rows([3] * 20, 30), with_factors(random_rows([3] * 20, 30, torch.int64))
    key, slots = torch.tensor([1]), torch.full((30,), -1, dtype=torch.int32)
    for rows, fanout in ((plain, 15), (rich, 1), (plain, 0)):
        gpu.sample_neighbors(rows, rows.own, fanout, key, 0)
        gpu.sample_before(with_times(rows), rows.own, rows.own.long(), fanout, fanout == 1, key, 0)
    gpu.relabel(plain.own, plain.indices, slots)
    gpu.dropout(torch.ones(20, 256), plain.own, 0.75, key, 1)
    whole = random_rows([3] * 20, 20)
    gpu.shared_neighbors(whole, whole, whole.count > 0, 1)
    gpu.histogram(torch.ones(20), 0x7F80)
    differentiate(gpu.aggregate, plain, "mean", torch.float32, 100, 256, own=True)
    differentiate(gpu.aggregate_distance, plain, "mean", torch.float32, 256, 128, own=True)
    differentiate(gpu.aggregate_distance, rich, "sum", torch.bfloat16, 1, 3, own=False)
    differentiate(gpu.aggregate_distance, plain, "max", torch.float16, 130, None, own=True)
    for x, heads in ((random_values(30, 256, seed=0), 4), (torch.ones(30, 3, dtype=torch.float16), 1)):
        vector = random_values(heads, x.shape[1] // heads, seed=0)
        gpu.attend(x, plain, vector, vector).sum().backward()


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    JITFunction.run = compile_only
    launch_everything()
