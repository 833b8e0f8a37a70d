"""Running the command: in this process, in another, or under torchrun."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from ocgnn_scale import cli, progress

COMMAND = [sys.executable, "-m", "ocgnn_scale"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def run_here(capsys, *arguments):
    """A traceback would escape as an exception, and fail the test."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["ocgnn-scale", *map(str, arguments)])
        cli.main()
    progress.show(False)
    out, err = capsys.readouterr()
    return SimpleNamespace(status=stop.value.code, out=out, err=err)


def start(*command, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | options.pop("env", {})
    return subprocess.Popen(list(map(str, command)), text=True, env=environment, **pipes, **options)


def finish(process, status=0, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        raise
    assert process.returncode == status, err
    return SimpleNamespace(out=out, err=err)


def torchrun(ranks, *options, port=None):
    address = ["--master-addr", "127.0.0.1", "--master-port", port or free_port()]
    return [*TORCHRUN, "--nproc-per-node", ranks, *address, *options, "-m", "ocgnn_scale"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, process):
    """Returns False if the process ended first."""
    deadline = time.monotonic() + 240
    while not condition():
        if process.poll() is not None:
            return False
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return True


def read_scores(path):
    """In the order of the nodes."""
    with path.open() as file:
        return np.array(
            [score for _, score in sorted((int(r["node"]), float(r["score"])) for r in csv.DictReader(file))]
        )


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())
