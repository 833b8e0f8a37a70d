"""The peers' environments, built from conda-forge under .peers/.

    python -m bench.environments pyg      builds that one if need be, and prints its Python

Their compiled parts are each tied to one version of torch, so none of them fits in the project's own.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".peers"

CONDA = {
    "pyg": "python=3.11 pyg-lib=0.4.*=cpu* pytorch=2.7.*=cpu_mkl* pytorch_sparse pytorch_scatter "
    "pytorch_geometric scikit-learn numba pip",
    "dgl": "dgl=2.2.1=py* pytorch=*=cpu_mkl* numpy<2 torchdata<0.8 pandas pydantic pyyaml",
}
PIP = {"pyg": "pygod==1.1.0"}  # without dependencies, which conda has installed


def python(name: str) -> Path:
    """The interpreter of an environment, which is built first if it is missing or out of date."""
    if name == "ours":
        return Path(sys.executable)
    folder, recipe = PEERS / name, f"{CONDA[name]} {PIP.get(name, '')}"
    stamp, interpreter = folder / "built-from", folder / "bin" / "python"
    if stamp.exists() and stamp.read_text() == recipe:
        return interpreter
    if not shutil.which("micromamba"):
        sys.exit(f"error: building {folder} needs micromamba, which is not on the PATH; install it first")
    print(f"Building {folder}", file=sys.stderr, flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    _install("micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", *CONDA[name].split())
    if name in PIP:
        _install(interpreter, "-m", "pip", "install", "-q", "--no-deps", PIP[name])
    stamp.write_text(recipe)
    return interpreter


def _install(*command: str | Path) -> None:
    subprocess.run(["nice", "-n", "19", *command], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    print(python(sys.argv[1]))
