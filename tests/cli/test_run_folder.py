"""What a command may replace, and what `--resume` takes for the same run."""

import errno
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ocgnn_scale import OCGNN, InputError
from tests.commands import read_metrics, run_here

TRAIN = ["train", "--dataset", "g.npz", "--recipe", "paper", "--steps", 2, "--out", "run"]
RANDOM = np.random.default_rng(0)
GRAPH = {"edge_index": RANDOM.integers(60, size=(2, 200)), "x": RANDOM.normal(size=(60, 3))}
GRAPH["y"] = np.arange(60) < 6
FOREIGN = {
    "config.json": '{"model_type": "other"}',
    "metrics.json": '{"auroc": 0.9}',
    "model.safetensors": "theirs",
    "checkpoint.safetensors": "theirs",
    "scores.csv": "node,score\n1,0.5\n",
    "report.html": "<p>We tried ocgnn-scale.</p>",
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that has a finished `run`."""
    monkeypatch.chdir(tmp_path)
    np.savez("g.npz", **GRAPH)
    assert run_here(capsys, *TRAIN, "--hide-labels").status == 0
    return partial(run_here, capsys)


def contents(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_failed_overwrite_keeps_the_old_run_and_can_be_finished(run):
    def full(path, _):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    Path("run/notes.txt").write_text("mine")
    before = contents()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ocgnn_scale.cli.results.write_report", full)
        failed = run(*TRAIN, "--hide-labels", "--seed", 1, "--overwrite")
    assert failed.err.endswith("error: run/report.html: No space left on device\n")
    assert contents() == before | {"checkpoint.safetensors": contents()["checkpoint.safetensors"]}

    assert run(*TRAIN, "--overwrite", "--normals", "absent.txt").status == 1  # it costs no checkpoint
    assert run(*TRAIN, "--hide-labels", "--seed", 1, "--resume").status == 0
    assert read_metrics(Path("run"))["resumed_from_step"] == 2
    assert [name for name in contents() if contents()[name] == before[name]] == ["notes.txt"]


def test_another_programs_file_is_never_replaced(run):
    detector = OCGNN.load("run")
    for name, text in FOREIGN.items():
        folder = shutil.copytree("run", Path(f"with-{name}"))
        (folder / name).write_text(text)
        before = contents(folder)
        assert f"{name}: was not written by ocgnn-scale" in run(*TRAIN[:-1], folder, "--overwrite").err
        if name in ("config.json", "model.safetensors"):
            with pytest.raises(InputError, match="was not written by ocgnn-scale"):
                detector.save(folder, overwrite=True)
        assert contents(folder) == before


def test_saving_replaces_a_finished_runs_model_only_if_asked(run):
    with pytest.raises(InputError, match="finished run"):
        OCGNN.load("run").save("run")
    OCGNN.load("run").save("run", overwrite=True)
    OCGNN.load("run").save(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "tables-v1", "released"))
    assert OCGNN.load("released").steps == 2


@pytest.mark.parametrize(
    ("command", "name"),
    [("score", "s.csv"), ("score", "s.parquet"), ("embed", "z.npy"), ("embed", "z.parquet")],
)
def test_out_replaces_earlier_results_and_nothing_else(run, command, name):
    arguments = command, "run", "--dataset", "g.npz", "--out", name
    assert run(*arguments).status == run(*arguments).status == 0
    Path("s.csv").write_text("account,balance\n")
    np.save("z.npy", np.arange(3))
    for theirs in ("s.parquet", "z.parquet"):
        parquet.write_table(pa.table({"node": [1], "balance": [2]}), theirs)
    before = Path(name).read_bytes()
    assert "was not written by ocgnn-scale" in run(*arguments).err
    assert Path(name).read_bytes() == before


def test_resume_takes_a_finished_run_only_for_the_same_job(run):
    resume, before = [*TRAIN, "--hide-labels", "--resume"], contents()
    assert "nothing is trained" in run(*resume, "--device", "cpu").err
    assert "made with steps 2, not 3" in run(*(3 if word == 2 else word for word in resume)).err
    for name, array in {
        "edge_index": 59 - GRAPH["edge_index"],
        "x": -GRAPH["x"],
        "y": GRAPH["y"][::-1],
    }.items():
        np.savez("g.npz", **GRAPH | {name: array})
        refused = run(*resume)
        assert refused.status == 1 and "made with other data" in refused.err
    assert contents() == before

    metrics = {name: value for name, value in read_metrics(Path("run")).items() if name != "job"}
    Path("run/metrics.json").write_text(json.dumps(metrics))
    assert "kept no record of its data" in run(*resume).err
    assert run(*resume, "--overwrite").status == 0


def test_resume_notices_other_ids(run):
    arguments = "train", "--edges", "e.csv", *TRAIN[3:-1], "tables", "--resume"
    for prefix, status in [("a", 0), ("a", 0), ("b", 1)]:
        rows = "".join(f"{prefix}{s},{prefix}{t}\n" for s, t in GRAPH["edge_index"].T)
        Path("e.csv").write_text(f"source,target\n{rows}")
        assert run(*arguments).status == status
