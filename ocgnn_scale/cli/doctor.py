"""`ocgnn-scale doctor`: what this machine has, and whether each kernel gives the right answer on it."""

import platform

import typer


def doctor() -> None:
    """List the devices and back ends, and check each op of each against the reference.

    Exits with status 1 if a check fails. A back end that is merely absent is no failure.
    """
    import torch

    from ocgnn_scale.kernels import backends, parity
    from ocgnn_scale.ranks import gpu_fault

    print(f"Python {platform.python_version()}, torch {torch.__version__}")
    failed = False
    for device in [torch.device("cpu"), *(torch.device("cuda", i) for i in range(torch.cuda.device_count()))]:
        if device.type == "cuda":
            card = torch.cuda.get_device_properties(device)
            print(
                f"\n{device}: {card.name}, {card.total_memory / 2**30:.0f} GiB, sm_{card.major}{card.minor}"
            )
            if reason := gpu_fault(device):
                print(f"  not available: {reason}")
                continue
        else:
            print(f"\ncpu: {platform.machine()}, threads: {torch.get_num_threads()}")
        for name in backends.BACKENDS:
            if reason := backends.obstacle(name, device):
                print(f"  {name:<7}not available: {reason}")
                continue
            faults = {op: backends.examine(name, op, device) for op in parity.OPS}
            if passed := [op for op, fault in faults.items() if not fault]:
                print(f"  {name:<7}ok: {', '.join(passed)}", flush=True)
            for op, fault in faults.items():
                if fault:
                    failed = True
                    print(f"  {name:<7}FAILED {op}: {fault}", flush=True)
        print(f"  auto   uses {backends.resolve_backend('auto', device)}")
    if failed:
        raise typer.Exit(1)
