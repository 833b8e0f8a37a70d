"""The peers' environments, built from conda-forge under .peers/.

    python -m bench.environments pyg      builds that one if need be, and prints its Python

Their compiled parts are each tied to one version of torch or of Python, so none fits in the project's own.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".peers"

FIRST_RELEASE = "e227303"

CONDA = {
    "pyg": "python=3.12 pyg-lib=0.4.*=cpu* pytorch=2.7.*=cpu_mkl* pytorch_sparse pytorch_scatter "
    "pytorch_geometric scikit-learn numba pyarrow pip",
    "dgl": "dgl=2.2.1=py* pytorch=*=cpu_mkl* numpy<2 torchdata<0.8 pandas pyarrow pydantic pyyaml",
    "snapml": "python=3.12 scikit-learn pip",
}
# Installed without their dependencies, which conda has.
PIP = {"pyg": "pygod==1.1.0", "snapml": "snapml==1.17.2 xgboost-cpu"}


def python(name: str) -> Path:
    """The interpreter of an environment, which is built first if it is missing or out of date."""
    if name == "ours":
        return Path(sys.executable)
    PEERS.mkdir(exist_ok=True)
    with (PEERS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second build would delete the folder under the first
        return _built(name)


def _built(name: str) -> Path:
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
        _install(interpreter, "-m", "pip", "install", "-q", "--no-deps", *PIP[name].split())
    stamp.write_text(recipe)
    return interpreter


def first_release() -> Path:
    """The sources of the first release, from this repository's history. They run on our own interpreter."""
    folder = PEERS / f"ocgnn-scale-{FIRST_RELEASE}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, stdout=subprocess.PIPE)
        if archive.returncode:
            sys.exit(f"error: commit {FIRST_RELEASE} is needed; fetch the repository's whole history")
        draft = folder.with_suffix(".part")
        draft.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
        draft.rename(folder)
    return folder


def _install(*command: str | Path) -> None:
    subprocess.run(["nice", "-n", "19", *command], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    print(python(sys.argv[1]))
