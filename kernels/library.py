"""Where the compiled CUDA library is, and whether it runs on a GPU."""

import ctypes
import os
from importlib import metadata
from pathlib import Path

import torch

FILE = "libocgnn_cuda.so"


def path() -> Path | None:
    """The file that `OCGNN_CUDA_LIBRARY` names, else the one that the install built, else None."""
    if chosen := os.environ.get("OCGNN_CUDA_LIBRARY"):
        places = [Path(chosen)]
    else:  # an editable install keeps it in site-packages, away from these sources
        installs = metadata.distributions(name="ocgnn-scale")
        places = [Path(str(install.locate_file(f"ocgnn_scale/kernels/{FILE}"))) for install in installs]
    return next((place.absolute() for place in places if place.is_file()), None)


def obstacle(device: torch.device) -> str | None:
    """Why the library at `path()` cannot run on a GPU, as where it has no code for that generation."""
    try:
        ask = ctypes.CDLL(str(path())).ocgnn_device_obstacle
    except (OSError, AttributeError) as error:
        return f"its library does not load ({error}); install again"
    ask.restype = ctypes.c_char_p
    with torch.cuda.device(device):  # the library selects the device, and this puts torch's own back
        reason = ask(torch.cuda.current_device())
    if reason:
        return (
            f"its library cannot run on this GPU ({reason.decode()}); CUDAARCHS at install lists its targets"
        )
    return None
