"""Where the compiled CUDA library is."""

import os
from importlib import metadata
from pathlib import Path

FILE = "libocgnn_cuda.so"


def path() -> Path | None:
    """The file that `OCGNN_CUDA_LIBRARY` names, else the one that the install built, else None."""
    if chosen := os.environ.get("OCGNN_CUDA_LIBRARY"):
        places = [Path(chosen)]
    else:  # an editable install keeps it in site-packages, away from these sources
        installs = metadata.distributions(name="ocgnn-scale")
        places = [Path(str(install.locate_file(f"ocgnn_scale/kernels/{FILE}"))) for install in installs]
    return next((place.absolute() for place in places if place.is_file()), None)
